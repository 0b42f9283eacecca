"""A table's cells as they were typed, whatever its format, and the limits on their size."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tubeloss.data.labels import fold
from tubeloss.maths.checks import first_few

MOST_COLUMNS = 16_384
LONGEST_CELL = 131_072
HEAD_ROWS = 50
_TITLE_ROWS = 6
_NUMBER = re.compile(r"\W*\d[\d\W]*")
# A formula's error is missing in a workbook, and so also in a text file that was saved from one.
_FORMULA_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]
MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "Null", "null", "<NA>", *_FORMULA_ERRORS]


class Format(NamedTuple):
    """What it takes to find a file's cells. None leaves it to the file."""

    encoding: str | None = None
    sheet: str | None = None
    delimiter: str | None = None


@dataclass(frozen=True)
class Cells:
    """Rows of a file, and their numbers in it. A text file gives text or null in every cell."""

    table: pa.Table
    rows: pd.Index
    headers: list[str]
    # The original values of a sheet's columns that mix numbers, dates and text.
    mixed: dict[str, list[object]] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Cells":
        table = pa.Table.from_pandas(frame, preserve_index=False)
        return cls(table, frame.index, table.column_names)

    def __len__(self) -> int:
        return len(self.rows)

    def is_text(self, name: str) -> bool:
        return is_text(self.table[name])

    def series(self, name: str) -> pd.Series:
        """Return a column for pandas. Text stays in Arrow, where it is small and quick."""
        column = self.table[name]
        if is_text(column):
            return pd.Series(pd.arrays.ArrowExtensionArray(column), self.rows, name=name)
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        return column.to_pandas(date_as_object=False).set_axis(self.rows).rename(name)

    def printed(self, name: str) -> pa.ChunkedArray:
        """Return a column as text."""
        column = self.table[name]
        if name in self.mixed:
            typed = (
                int(c) if isinstance(c, float) and c.is_integer() else c for c in self.mixed[name]
            )
            return pa.chunked_array([[c if c is None else str(c) for c in typed]], pa.string())
        if is_text(column) or pa.types.is_integer(column.type) or pa.types.is_decimal(column.type):
            return column.cast(pa.string())
        if column.type in (pa.float32(), pa.float64()):
            text = pc.if_else(pc.is_nan(column), None, column).cast(pa.string())
            has_whole = pc.any(pc.equal(pc.floor(column), column)).as_py()
            # Arrow writes 3.0 as 3, and readers would then take the column for integers.
            return pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0") if has_whole else text
        values = self.series(name)
        values = values.map(str, na_action="ignore") if values.dtype == object else values
        return pa.chunked_array([pa.array(values.astype("string"))]).cast(pa.string())

    def without_last_row(self) -> "Cells":
        mixed = {name: cells[:-1] for name, cells in self.mixed.items()}
        return Cells(self.table[:-1], self.rows[:-1], self.headers, mixed)

    def without_blank_rows(self) -> "Cells":
        if not all(column.null_count for column in self.table.columns):
            return self
        filled = np.any([column.is_valid().to_numpy() for column in self.table.columns], axis=0)
        return Cells(self.table.filter(filled), self.rows[filled], self.headers)

    def checked(self) -> "Cells":
        """Refuse a cell that is over the limit."""
        for name, column in zip(self.table.column_names, self.table.columns, strict=True):
            if is_text(column) and (pc.max(pc.binary_length(column)).as_py() or 0) > LONGEST_CELL:
                first = pc.index(pc.greater(pc.utf8_length(column), LONGEST_CELL), True).as_py()
                if first >= 0:
                    raise ValueError(
                        f"Row {self.rows[first]} of column {name!r} is over the limit of "
                        f"{LONGEST_CELL:,} characters a cell. Is a quotation mark left open?"
                    )
        return self


def is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def find_name(name: str, names: Sequence[str], what: str = "column") -> str:
    """Return the one of ``names`` that is meant, whatever its case, spaces and underscores."""
    if name in names:
        return name
    alike = [other for other in names if _words(other) == _words(name)]
    if len(alike) == 1:
        return alike[0]
    longer = [other for other in names if _words(name) in _words(other)]
    close = alike or get_close_matches(name, names, n=1) or (longer if len(longer) == 1 else [])
    listed = first_few(map(repr, names), 10)
    hint = f"Did you mean {close[0]!r}?" if close else f"It has {listed}."
    if what == "column" and len(names) == 1:
        hint = f"Its only column is {listed}. If it is a text file, try --delimiter."
    raise ValueError(f"The table has no {what} {name!r}. {hint}")


def _words(name: str) -> str:
    return fold(name.replace("_", " "))


def header_row(label: str, rows: list[list[str]]) -> int:
    """The header is the first row about as full as the table; titles above it are sparser."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise ValueError(f"{label} is empty.")
    usual = Counter(count for count in reversed(filled) if count).most_common(1)[0][0]
    # A header may leave the first column, an index, unnamed.
    fullness = [
        count + (not row[0]) if count else 0 for count, row in zip(filled, rows, strict=True)
    ]
    # Where most rows are sparse, only the header itself shows how wide the table is.
    first = next(
        i
        for i, count in enumerate(fullness)
        if 2 * count > usual and 2 * count >= max(filled[i : i + _TITLE_ROWS])
    )
    # A long title, or a band of headings, stands over a fuller row of words and then numbers.
    below = [i for i in range(first + 1, len(rows)) if filled[i]]
    is_title = (
        len(below) > 1
        and fullness[below[0]] >= usual
        and fullness[first] < usual
        and not any(map(_NUMBER.fullmatch, rows[below[0]]))
        and all(any(map(_NUMBER.fullmatch, rows[i])) for i in below[1:4])
    )
    return below[0] if is_title else first


def check_width(label: str, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(f"{label} has {columns:,} columns; the limit is {MOST_COLUMNS:,}.")


def column_names(label: str, headers: list[str]) -> list[str]:
    check_width(label, len(headers))
    # Unnamed columns get the names that pandas gives them, so both routes make the same model.
    names = [header.strip() or f"Unnamed: {i}" for i, header in enumerate(headers)]
    repeated = [repr(name) for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"{label} has more than one column named {first_few(repeated)}.")
    return names
