"""Read a table's cells as they were typed, and write tables."""

import csv
import io
import sys
from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tubeloss.maths.checks import first_few
from tubeloss.parts.atomic import replacing

_PARQUET = (".parquet", ".pq")
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".json", ".feather", ".zip", ".gz")
_HEAD_LINES = 50
_HEAD_CHARACTERS = 200_000


@dataclass(frozen=True)
class Cells:
    """A table whose index is the row number in its file. Text files give text in every cell."""

    frame: pd.DataFrame
    headers: list[str]
    delimiter: str | None = None

    def find(self, name: str) -> str:
        """Return the column that ``name`` means, whatever its case, spaces and underscores."""
        names = [str(column) for column in self.frame.columns]
        if name in names:
            return name
        alike = [column for column in names if _words(column) == _words(name)]
        if len(alike) == 1:
            return alike[0]
        close = alike or get_close_matches(name, names, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {first_few(names, 10)}."
        raise ValueError(f"The table has no column {name!r}. {hint}")


def fold(text: str) -> str:
    return " ".join(text.split()).casefold()


def _words(name: str) -> str:
    return fold(name.replace("_", " "))


def read_cells(path: Path, encoding: str | None = None) -> Cells:
    check_format(path)
    if path.suffix.lower() in _PARQUET:
        return _read_parquet(path)
    return _read_delimited(path, _decode(path, encoding))


def check_format(path: Path) -> None:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"{path} is not a format that tubeloss handles. Use CSV, TSV or Parquet.")


def write_table(frame: pd.DataFrame, path: Path | None) -> None:
    """Write Parquet, TSV or CSV by the path's suffix; without a path, CSV to standard output."""
    if path is None:
        _defused(frame).to_csv(sys.stdout.buffer, index=False, lineterminator="\n")
        return
    suffix = path.suffix.lower()
    with replacing(path) as file:
        if suffix in _PARQUET:
            frame.to_parquet(file, index=False)
        else:
            separator = "\t" if suffix == ".tsv" else ","
            _defused(frame).to_csv(file, sep=separator, index=False, lineterminator="\n")


def _read_parquet(path: Path) -> Cells:
    try:
        frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    except pa.ArrowException as error:
        raise ValueError(f"{path} is not a readable Parquet file ({error}).") from error
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    return Cells(frame.set_axis(range(1, len(frame) + 1)), list(frame.columns))


def _decode(path: Path, encoding: str | None) -> str:
    data = path.read_bytes()
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"{path} cannot be read as {encoding}: {error}.") from error
    match = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None:
        raise ValueError(f"{path} is not UTF-8, UTF-16 or cp1252 text. Name its --encoding.")
    return str(match)


def _read_delimited(path: Path, text: str) -> Cells:
    head = list(islice(io.StringIO(text[:_HEAD_CHARACTERS], newline=None), _HEAD_LINES))
    delimiter = _delimiter(head)
    try:
        rows = list(
            islice(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), _HEAD_LINES)
        )
        header_row = _header_row(path, rows)
        headers = rows[header_row]
        positions = [str(position) for position in range(len(headers))]
        table = pyarrow.csv.read_csv(
            pa.BufferReader((text + "\n").encode()),
            pyarrow.csv.ReadOptions(
                column_names=positions, skip_rows_after_names=header_row + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: (
                    "error" if row.text.strip(delimiter + " ") else "skip"
                ),
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
        )
    except (csv.Error, pa.ArrowException) as error:
        raise ValueError(f"{path} is not a well-formed table. {error}") from error
    frame = table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(_names(path, headers), axis=1)
    frame.index += header_row + 2
    filled = frame != ""
    kept = [bool(header.strip() or filled.iloc[:, i].any()) for i, header in enumerate(headers)]
    headers = [header for header, keep in zip(headers, kept, strict=True) if keep]
    return Cells(frame.loc[filled.any(axis=1), kept], headers, delimiter)


def _delimiter(head: list[str]) -> str:
    sniffer = csv.Sniffer()
    # Commas come last because they also stand in numbers.
    sniffer.preferred = ["\t", ";", "|", ","]
    try:
        return sniffer.sniff("".join(line for line in head if line.strip()), "\t;|,").delimiter
    except csv.Error:  # A single column has no delimiter.
        return ","


def _header_row(path: Path, rows: list[list[str]]) -> int:
    """The header is the first row about as full as the table; titles above it are sparser."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise ValueError(f"{path} is empty.")
    usual = Counter(count for count in reversed(filled) if count).most_common(1)[0][0]
    # A header may leave the first column, an index, unnamed.
    return next(
        i for i, row in enumerate(rows) if filled[i] and filled[i] + (not row[0]) > usual / 2
    )


def _names(path: Path, headers: list[str]) -> list[str]:
    # Unnamed columns get the names that pandas gives them, so both routes make the same model.
    names = [header.strip() or f"Unnamed: {i}" for i, header in enumerate(headers)]
    repeated = [repr(name) for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"{path} has more than one column named {first_few(repeated)}.")
    return names


def _defused(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def defuse(cells: pd.Series) -> pd.Series:
        if cells.dtype.kind in "biufmM":
            return cells
        text = cells.astype("string")
        is_formula = text.str.match(r"[\t\r]|\s*[-=+@]") & ~text.str.fullmatch(
            r"\s*[-+]([\d.,\s]*([eE][-+]?\d+)?\s*%?|inf)\s*"
        )
        return text.mask(is_formula.fillna(False), "'" + text)

    columns = [defuse(cells) for _, cells in frame.items()]
    return pd.concat(columns, axis=1).set_axis(defuse(pd.Series(frame.columns)), axis=1)
