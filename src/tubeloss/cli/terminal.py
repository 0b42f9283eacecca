"""Notes and progress, on standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


def note(message: str) -> None:
    print(message, file=sys.stderr)


def amount(value: float) -> str:
    """Show about four significant digits, without an exponent for large values."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def percent(level: float) -> str:
    return f"{level * 100:g}%"


class _Stages(logging.Handler):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self.show = show

    def emit(self, record: logging.LogRecord) -> None:
        self.show(f"{record.getMessage()} ...")


@contextmanager
def progress() -> Iterator[None]:
    """Show the library's stages: beside a spinner on a terminal, and a line each elsewhere."""
    logger = logging.getLogger("tubeloss")
    with ExitStack() as stack:
        handler = _Stages(note)
        if sys.stderr.isatty():
            from rich.console import Console

            handler = _Stages(stack.enter_context(Console(stderr=True).status("")).update)
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, handler)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        yield
