"""Notes and progress on standard error, and text that any console can show."""

import io
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


def note(message: str) -> None:
    print(message, file=sys.stderr)


def escape_unprintable() -> None:
    """Print a character that the console's encoding lacks as an escape, as standard error does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def note_warnings_once() -> None:
    """Show a warning's first line, and only once though every batch of a file gives it."""
    seen = set()

    def show(message: object, *_: object, **__: object) -> None:
        gist = str(message).partition(":")[0]
        if gist not in seen:
            seen.add(gist)
            note(f"Warning: {str(message).splitlines()[0]}")

    warnings.showwarning = show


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
