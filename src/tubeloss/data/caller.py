"""Warnings that point at the user's own line."""

import inspect
import warnings


def warn_caller(message: str, category: type[Warning]) -> None:
    """Give a warning at the line that called into the package, however deep it arose."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("tubeloss."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
