"""The forecaster's warning, and how a worker holds it back."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tubeloss.data.caller import warn_caller

_HELD: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)


class ForecastWarning(UserWarning):
    """The forecast runs, but something about the data weakens it."""


def warn(message: str) -> None:
    """Give a `ForecastWarning`, unless this thread holds them back."""
    if (held := _HELD.get()) is not None:
        held.append(message)
        return
    warn_caller(message, ForecastWarning)


@contextmanager
def held_warnings() -> Iterator[list[str]]:
    """List this thread's `ForecastWarning`s instead of giving them. Filters would affect all."""
    messages: list[str] = []
    token = _HELD.set(messages)
    try:
        yield messages
    finally:
        _HELD.reset(token)
