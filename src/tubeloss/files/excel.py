"""One sheet of an Excel or OpenDocument workbook."""

import datetime as dt
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from tubeloss.files.cells import HEAD_ROWS, MISSING, Cells, column_names, find_name, header_row
from tubeloss.maths.checks import first_few

_MOST_UNPACKED_BYTES = 2**31
_EXACT_INTEGERS = 2**53


class Sheet:
    """A sheet is held whole: workbooks have no way to be read in parts, and are never long."""

    delimiter = None

    def __init__(self, path: Path, label: str, name: str | None) -> None:
        rows, first_row = _read(path, label, name)
        position = header_row(label, [list(map(_as_text, row)) for row in rows[:HEAD_ROWS]])
        headers = list(map(_as_text, rows[position]))
        body = {
            number: row
            for number, row in enumerate(rows[position + 1 :], first_row + position + 1)
            if any(cell != "" for cell in row)
        }
        columns, mixed, self.headers = {}, {}, []
        for i, name in enumerate(column_names(label, headers)):
            cells = [None if row[i] == "" else row[i] for row in body.values()]
            if headers[i].strip() or any(cell is not None for cell in cells):
                self.headers.append(headers[i])
                columns[name] = _as_array(name, cells)
                if len(_types(cells)) > 1:
                    mixed[name] = cells
        self.names = list(columns)
        self._cells = Cells(pa.table(columns), pd.Index(body, dtype=int), self.headers, mixed)

    def batches(self) -> Iterator[Cells]:
        yield self._cells


def _read(path: Path, label: str, name: str | None) -> tuple[list[list[Any]], int]:
    """Return the named sheet's rows, or the first filled sheet's, and the first one's number."""
    with path.open("rb") as file, _reading(label):
        if zipfile.is_zipfile(file):
            size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            if size > _MOST_UNPACKED_BYTES:
                raise OverflowError(f"it unpacks to {size:,} bytes; the limit is 2 GiB")
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
    shown = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    candidates = shown if name is None else [find_name(name, book.sheet_names, "sheet")]
    for i, candidate in enumerate(candidates):
        with _reading(label):
            sheet = book.get_sheet_by_name(candidate, load_merged_cells=False)
            rows = sheet.to_python()
        if sheet.start is not None:
            if others := candidates[i + 1 :]:
                message = f"Read the sheet {candidate!r}. --sheet chooses {first_few(others)}."
                warnings.warn(message, stacklevel=1)
            return rows, sheet.start[0] + 1
    return [], 1


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # A panic in calamine is not an Exception.
        raise ValueError(f"{label} is not a readable Excel workbook ({error}).") from error


def _types(cells: list[Any]) -> set[type]:
    return set(map(type, cells)) - {type(None)}


def _as_array(name: str, cells: list[Any]) -> pa.Array:
    if len(_types(cells)) > 1:  # A word for missing does not make a column text.
        cells = [
            None if isinstance(cell, str) and cell.strip() in MISSING else cell for cell in cells
        ]
    types = _types(cells)
    if float in types and (text := next((c for c in cells if _is_percentage(c)), None)):
        raise ValueError(
            f"Column {name!r} has numbers, and also the text {text!r}, whose scale may differ: a "
            "sheet stores 18% as 0.18. Make all of its cells numbers."
        )
    if types and types <= {float, int}:
        is_whole = all(cell is None or _is_whole(cell) for cell in cells)
        numbers = pa.array([cell and float(cell) for cell in cells], pa.float64())
        return numbers.cast(pa.int64()) if is_whole else numbers
    if types == {dt.date, dt.datetime}:
        return pa.array([cell and pd.Timestamp(cell) for cell in cells], pa.timestamp("us"))
    if len(types) == 1:
        return pa.array(cells)
    return pa.array([cell if cell is None else _as_text(cell) for cell in cells], pa.string())


def _is_percentage(cell: Any) -> bool:
    return isinstance(cell, str) and re.fullmatch(r"[-\d.,\s]+%\s*", cell) is not None


def _is_whole(number: float) -> bool:
    return abs(number) < _EXACT_INTEGERS and number == int(number)


def _as_text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    if _is_whole(cell):
        return str(int(cell))
    # Beside text with decimal commas, 1.234 would pass for a thousands separator.
    return f"{cell}0" if str(cell)[-4:-3] == "." and "e" not in str(cell) else str(cell)
