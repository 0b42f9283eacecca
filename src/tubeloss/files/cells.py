"""A table's cells as they were typed, whatever its format, and the limits on their size."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tubeloss.maths.checks import first_few

MOST_COLUMNS = 16_384
LONGEST_CELL = 131_072
HEAD_ROWS = 50


@dataclass(frozen=True)
class Cells:
    """Rows of a file, and their numbers in it. A text file gives text or null in every cell."""

    table: pa.Table
    rows: pd.Index
    headers: list[str]
    # A sheet's columns that mix types. The table holds them as text.
    mixed: dict[str, list[object]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def is_text(self, name: str) -> bool:
        return is_text(self.table[name])

    def series(self, name: str) -> pd.Series:
        """Return a column for pandas. Text stays in Arrow, where it is small and quick."""
        column = self.table[name]
        if is_text(column):
            return pd.Series(pd.arrays.ArrowExtensionArray(column), self.rows, name=name)
        return column.to_pandas(date_as_object=False).set_axis(self.rows).rename(name)

    def without_blank_rows(self) -> "Cells":
        if not all(column.null_count for column in self.table.columns):
            return self
        filled = np.any([column.is_valid().to_numpy() for column in self.table.columns], axis=0)
        return Cells(self.table.filter(filled), self.rows[filled], self.headers)

    def checked(self) -> "Cells":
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
    close = alike or get_close_matches(name, names, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"It has {first_few(names, 10)}."
    raise ValueError(f"The table has no {what} {name!r}. {hint}")


def fold(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()).casefold())


def _words(name: str) -> str:
    return fold(name.replace("_", " "))


def header_row(label: str, rows: list[list[str]]) -> int:
    """The header is the first row about as full as the table; titles above it are sparser."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise ValueError(f"{label} is empty.")
    usual = Counter(count for count in reversed(filled) if count).most_common(1)[0][0]
    # A header may leave the first column, an index, unnamed.
    return next(
        i for i, row in enumerate(rows) if filled[i] and filled[i] + (not row[0]) > usual / 2
    )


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
