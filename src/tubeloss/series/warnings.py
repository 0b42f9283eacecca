"""The forecaster's warning, and how a worker holds it back."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_HELD: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)


class ForecastWarning(UserWarning):
    """The forecast runs, but something about the data weakens it."""


def warn(message: str) -> None:
    """Give a `ForecastWarning` at the line that called into the package."""
    if (held := _HELD.get()) is not None:
        held.append(message)
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("tubeloss."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ForecastWarning, stacklevel=level)


@contextmanager
def held_warnings() -> Iterator[list[str]]:
    """List this thread's `ForecastWarning`s instead of giving them. Filters would affect all."""
    messages: list[str] = []
    token = _HELD.set(messages)
    try:
        yield messages
    finally:
        _HELD.reset(token)
