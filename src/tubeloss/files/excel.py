"""One sheet of an Excel or OpenDocument workbook."""

import datetime as dt
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from python_calamine import (
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from tubeloss.files.cells import HEAD_ROWS, MISSING, Cells, column_names, find_name, header_row
from tubeloss.files.merged_cells import (
    Corners,
    fill_merged,
    header_rows,
    joined_headers,
    merged_in_ods,
)
from tubeloss.maths.checks import first_few

_MOST_UNPACKED_BYTES = 2**31
_EXACT_INTEGERS = 2**53
# How far rounding errors may have moved times that are meant to be whole minutes or seconds.
_DRIFT = {"min": pd.Timedelta("500ms"), "s": pd.Timedelta("10ms")}
# OpenDocument's durations of 24 hours or more reach us in this form.
_ISO_DURATION = re.compile(r"-?PT\d+H\d+M[\d.]+S")


class Sheet:
    """A sheet is held whole: workbooks have no way to be read in parts, and are never long."""

    delimiter = None

    def __init__(self, path: Path, label: str, name: str | None, usual: str | None) -> None:
        rows, start, merged = _read(path, label, name, usual)
        found = header_row(label, [list(map(_as_text, row)) for row in rows[:HEAD_ROWS]])
        head = header_rows(rows, found, fill_merged(rows, start, merged))
        headers = joined_headers([list(map(_as_text, _without_drift(rows[i]))) for i in head])
        body = {
            number: row
            for number, row in enumerate(rows[head.stop :], start[0] + head.stop + 1)
            if any(cell != "" for cell in row)
        }
        columns, mixed, self.headers = {}, {}, []
        for i, name in enumerate(column_names(label, headers)):
            cells = [None if row[i] == "" else row[i] for row in body.values()]
            cells = _without_drift(_with_durations(cells))
            if headers[i].strip() or any(cell is not None for cell in cells):
                self.headers.append(headers[i])
                columns[name] = _as_array(name, cells)
                if len(_types(cells)) > 1:
                    mixed[name] = cells
        self.names = list(columns)
        self._cells = Cells(pa.table(columns), pd.Index(body, dtype=int), self.headers, mixed)

    def batches(self) -> Iterator[Cells]:
        yield self._cells


def _read(
    path: Path, label: str, name: str | None, usual: str | None
) -> tuple[list[list[Any]], tuple[int, int], list[Corners]]:
    """Return the rows, their place and the merged areas of the named, usual or first sheet."""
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
    if name is None and usual:
        with suppress(ValueError):
            name = find_name(usual, book.sheet_names, "sheet")
    candidates = shown if name is None else [find_name(name, book.sheet_names, "sheet")]
    for i, candidate in enumerate(candidates):
        with _reading(label):
            try:
                sheet = book.get_sheet_by_name(candidate, load_merged_cells=True)
                merged = sheet.merged_cell_ranges
            except MergedCellsNotSupported:
                sheet = book.get_sheet_by_name(candidate, load_merged_cells=False)
                merged = list(merged_in_ods(path, candidate))
            rows = sheet.to_python()
        if sheet.start is not None:
            if others := candidates[i + 1 :]:
                message = f"Read the sheet {candidate!r}. --sheet chooses {first_few(others)}."
                warnings.warn(message, stacklevel=1)
            return rows, sheet.start, merged
    return [], (0, 0), []


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in calamine is not an Exception.
        raise ValueError(f"{label} is not a readable Excel workbook ({error}).") from error


def _types(cells: list[Any]) -> set[type]:
    return set(map(type, cells)) - {type(None)}


def _without_drift(cells: list[Any]) -> list[Any]:
    """Round times that were made by adding, say, 1/24 to the cell above again and again."""
    if dt.datetime not in _types(cells):
        return cells
    times = pd.Series([c for c in cells if type(c) is dt.datetime], dtype="datetime64[us]")
    for unit, drift in _DRIFT.items():
        rounded = times.dt.round(unit)
        if (rounded - times).abs().max() <= drift and rounded.max().year <= dt.MAXYEAR:
            exact = iter(rounded.to_numpy().tolist())
            return [next(exact) if type(cell) is dt.datetime else cell for cell in cells]
    return cells


def _with_durations(cells: list[Any]) -> list[Any]:
    """Most formats show 6 hours as a time of day, but 30 hours as a date in the year 1900."""
    types = _types([cell for cell in cells if not _is_missing(cell)])
    if float in types or types in ({dt.time}, {dt.date}):
        return cells
    durations = []
    for cell in cells:
        duration = _duration(cell, has_times=dt.time in types)
        if duration is None and not _is_missing(cell):
            return cells
        durations.append(cell if duration is None else duration)
    return durations


def _duration(cell: Any, has_times: bool) -> dt.timedelta | None:
    match cell:
        case dt.timedelta():
            return cell
        case dt.time():
            return dt.datetime.combine(dt.date.min, cell) - dt.datetime.min
        case dt.date(year=1900):  # Excel counts a 29 February 1900.
            day_zero = pd.Timestamp("1899-12-31" if cell.month < 3 else "1899-12-30")
            return (pd.Timestamp(cell) - day_zero).to_pytimedelta()
        case dt.date(year=1904) if has_times:  # Some workbooks count from this year.
            return (pd.Timestamp(cell) - pd.Timestamp("1904-01-01")).to_pytimedelta()
        case str() if _ISO_DURATION.fullmatch(cell):
            return pd.Timedelta(cell).to_pytimedelta()
    return None


def _as_array(name: str, cells: list[Any]) -> pa.Array:
    if len(_types(cells)) > 1:  # A word for missing does not make a column text.
        cells = [None if _is_missing(cell) else cell for cell in cells]
    types = _types(cells)
    if float in types and (text := next((c for c in cells if _is_percentage(c)), None)):
        raise ValueError(
            f"Column {name!r} mixes numbers with the text {text!r}. A sheet stores 18% as 0.18, so "
            "they may be on different scales. Make all of its cells numbers."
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


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and cell.strip() in MISSING)


def _is_percentage(cell: Any) -> bool:
    return isinstance(cell, str) and re.fullmatch(r"[-\d.,\s]+%\s*", cell) is not None


def _is_whole(number: float) -> bool:
    return abs(number) < _EXACT_INTEGERS and number == int(number)


def _as_text(cell: Any) -> str:
    if isinstance(cell, dt.datetime):
        return str(cell).removesuffix(" 00:00:00")
    if not isinstance(cell, float):
        return str(cell)
    if _is_whole(cell):
        return str(int(cell))
    # Beside text with decimal commas, 1.234 would pass for a thousands separator.
    return f"{cell}0" if str(cell)[-4:-3] == "." and "e" not in str(cell) else str(cell)
