"""Open a table in any format, from a file, a folder or standard input."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import pyarrow as pa

from tubeloss.files.cells import Cells, Format

STANDARD_STREAM = Path("-")
PARQUET_SUFFIXES = (".parquet", ".pq")
UNSUPPORTED_SUFFIXES = (".json", ".feather", ".zip", ".gz")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Table(Protocol):
    """``names`` are distinct and trimmed; ``headers`` are as typed. Only text has a delimiter."""

    names: list[str]
    headers: list[str]

    @property
    def delimiter(self) -> str | None: ...

    def batches(self) -> Iterator[Cells]:
        """Yield the rows in at least one batch, from the start at each call."""


@contextmanager
def open_table(path: Path, usual: Format | None = None, **given: str | None) -> Iterator[Table]:
    """``given`` are fields of `Format`. The ``usual`` ones serve where they fit the file."""
    label = "Standard input" if path == STANDARD_STREAM else str(path)
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise ValueError(f"tubeloss reads CSV, TSV, Excel and Parquet, and {path} is none of them.")
    with TemporaryDirectory(prefix="tubeloss-") as scratch:
        if path == STANDARD_STREAM or not (path.is_file() or path.is_dir()):
            path = _spooled(path, Path(scratch) / "input")
        yield _by_content(path, label, Format(**given), usual or Format(), Path(scratch))


def read_whole(table: Table) -> Cells:
    first, *rest = (cells.checked() for cells in table.batches())
    if not rest:
        return first
    whole = pa.concat_tables([first.table, *(cells.table for cells in rest)])
    return replace(first, table=whole, rows=first.rows.append([cells.rows for cells in rest]))


def _spooled(path: Path, copy: Path) -> Path:
    """Copy a pipe to a file: it can be read only once, and every format needs a look ahead."""
    with ExitStack() as stack, copy.open("wb") as target:
        is_standard = path == STANDARD_STREAM
        source = sys.stdin.buffer if is_standard else stack.enter_context(path.open("rb"))
        shutil.copyfileobj(source, target)
    return copy


def _by_content(path: Path, label: str, given: Format, usual: Format, scratch: Path) -> Table:
    """Go by the first bytes: standard input has no name, and many an .xls file is text."""
    signature = b""
    if path.is_file():
        with path.open("rb") as file:
            signature = file.read(5)
    # Each format's library is imported only when it is needed, to start sooner.
    if signature[:4] in _WORKBOOK_SIGNATURES or path.suffix.lower() == ".xlsx":
        from tubeloss.files.excel import Sheet

        return Sheet(path, label, given.sheet, usual.sheet)
    if given.sheet is not None:
        raise ValueError(f"--sheet is for Excel workbooks, and {label} is not one.")
    is_parquet = signature[:4] == b"PAR1" and signature[4:] in (b"\x15", b"\x00")
    if is_parquet or path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES:
        from tubeloss.files.parquet import Parquet

        return Parquet(path, label)
    from tubeloss.files.delimited import Delimited

    return Delimited(path, label, given, usual, scratch)
