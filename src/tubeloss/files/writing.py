"""Write a table, batch by batch, whole or not at all."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tubeloss.files.cells import Cells
from tubeloss.files.tables import PARQUET_SUFFIXES, STANDARD_STREAM, UNSUPPORTED_SUFFIXES, Table
from tubeloss.storage.atomic import new_folder, replacing

Write = Callable[[Cells], None]

_REFUSED_SUFFIXES = (".xls", ".xlsm", ".xlsb", ".ods", *UNSUPPORTED_SUFFIXES)
_FORMULA = r"^(?:[\t\r]|\s*[-=+@])"
_SIGNED_NUMBER = r"^\s*[-+](?:[$€£¥]?[\d.,\s]*(?:[eE][-+]?\d+)?\s*[%$€£¥]?|inf)\s*$"


def check_format(path: Path) -> None:
    if path.suffix.lower() in _REFUSED_SUFFIXES:
        raise ValueError(f"tubeloss cannot write {path}. Use .csv, .tsv, .xlsx or .parquet.")


def check_room(path: Path | None, rows: int | Table) -> None:
    """Refuse, before the work, more rows than ``path`` can hold. Only a workbook has a limit."""
    if path and path.suffix.lower() == ".xlsx":
        from tubeloss.files.excel_writing import check_sheet_size

        check_sheet_size(rows if isinstance(rows, int) else sum(map(len, rows.batches())))


@contextmanager
def table_writer(
    path: Path | None, decimal: Callable[[], str] | None = None, may_be_folder: bool = False
) -> Iterator[Write]:
    """Write the format of the path's suffix; without a path, CSV to standard output.

    For cells from a text file, ``decimal`` returns its decimal mark, so that a workbook gets
    numbers and not text.
    """
    if path is None or path == STANDARD_STREAM:
        yield _delimited(sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
        return
    suffix = path.suffix.lower()
    if may_be_folder and not suffix and not path.exists():
        with new_folder(path) as folder:
            yield _parquet_parts(folder)
        return
    with replacing(path) as file, ExitStack() as stack:
        if suffix in PARQUET_SUFFIXES:
            yield _parquet(file, stack)
        elif suffix == ".xlsx":
            from tubeloss.files.excel_writing import sheet_writer

            yield stack.enter_context(sheet_writer(file, decimal))
        else:
            yield _delimited(file, "\t" if suffix == ".tsv" else ",")


def write_frame(frame: pd.DataFrame, path: Path | None) -> None:
    with table_writer(path) as write:
        write(Cells.of(frame))


def _parquet(file: BinaryIO, stack: ExitStack) -> Write:
    import pyarrow.parquet as pq

    writers: list[pq.ParquetWriter] = []

    def write(cells: Cells) -> None:
        if not writers:
            writers.append(stack.enter_context(pq.ParquetWriter(file, cells.table.schema)))
        writers[0].write_table(cells.table)

    return write


def _parquet_parts(folder: Path) -> Write:
    import pyarrow.parquet as pq

    numbers = count()
    return lambda cells: pq.write_table(cells.table, folder / f"part-{next(numbers):06}.parquet")


def _delimited(file: BinaryIO, delimiter: str) -> Write:
    """Arrow's own writer quotes all text or none, and pandas' takes ten times as long."""
    has_header = False

    def write(cells: Cells) -> None:
        nonlocal has_header
        if not has_header:
            headers = _safe(pa.chunked_array([cells.headers], pa.string()), delimiter)
            file.write(f"{delimiter.join(headers.to_pylist())}\n".encode())
            has_header = True
        if len(cells):
            columns = [_safe(cells.printed(name), delimiter) for name in cells.table.column_names]
            lines = pc.binary_join_element_wise(*columns, delimiter, null_handling="replace")
            for chunk in lines.chunks:
                joined = pc.binary_join(pa.ListArray.from_arrays([0, len(chunk)], chunk), "\n")
                file.writelines([joined[0].as_buffer(), b"\n"] if len(chunk) else [])

    return write


def _safe(text: pa.ChunkedArray, delimiter: str) -> pa.ChunkedArray:
    """Put an apostrophe before what a spreadsheet would run as a formula, and quote as needed."""
    try:
        text[:64].cast(pa.float64())
        text.cast(pa.float64())
    except pa.ArrowInvalid:
        pass
    else:  # Numbers need neither, and are far quicker to parse than to search.
        return text
    is_formula = pc.match_substring_regex(text, _FORMULA)
    if pc.any(is_formula).as_py():
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(text, _SIGNED_NUMBER))
        text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    needs_quotes = pc.match_substring_regex(text, f'[{delimiter}"\r\n]')
    if pc.any(needs_quotes).as_py():
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(needs_quotes, quoted, text)
    return text
