"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {error.name}, from the extra tubeloss[{extra}]. In your clone of "
            f'tubeloss, run: pip install ".[{extra}]"'
        ) from error
