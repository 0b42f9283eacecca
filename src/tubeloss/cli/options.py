"""Options that several commands share."""

from pathlib import Path
from typing import NamedTuple


class Source(NamedTuple):
    """A table file, and how to read what is ambiguous in it."""

    path: Path
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None


def check_output(output: Path, *inputs: Path) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Name a file to write.")
    if not output.parent.is_dir():
        raise ValueError(f"Cannot write {output}: its folder does not exist.")
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is also an input, and would be lost. Choose another name.")
