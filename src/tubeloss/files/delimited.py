"""CSV, TSV and their kin."""

import codecs
import csv
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tubeloss.files.cells import (
    HEAD_ROWS,
    LONGEST_CELL,
    MOST_COLUMNS,
    Cells,
    column_names,
    header_row,
)

_SAMPLE_BYTES = 2**17
_LONGEST_ROW = 2**20
_BLOCKS_IN_A_BATCH = 8
_SNIFFED_CHARACTERS = 20_000


class Delimited:
    """A text file's layout, from its first rows. ``scratch`` is a folder for a copy in UTF-8."""

    def __init__(self, path: Path, label: str, encoding: str | None, scratch: Path) -> None:
        self.label, self._has_sound_quotes = label, False
        self.path = _as_utf8(path, label, encoding or _encoding(path, label), scratch)
        try:
            self._read_head()
        except UnicodeError as error:
            raise _undecodable(label, "UTF-8", error) from error
        except csv.Error as error:
            raise ValueError(
                f"{label} is not a well-formed table, or has a cell over the limit of "
                f"{LONGEST_CELL:,} characters ({error})."
            ) from error
        self._drop_unnamed_empty_columns()

    def batches(self) -> Iterator[Cells]:
        row = self._first_row
        for table in self._tables():
            if not self._has_sound_quotes and _has_line_breaks(table):
                self._check_quotes()
            rows = pd.RangeIndex(row, row + len(table))
            row += len(table)
            yield Cells(table.select(self.names), rows, self.headers).without_blank_rows()

    def _read_head(self) -> None:
        with self.path.open(encoding="utf-8", newline="") as file:
            lines = list(islice(iter(lambda: self._line(file), ""), HEAD_ROWS))
            lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
            self.delimiter = _delimiter(lines)
            more = iter(lambda: self._line(file), "")
            reader = csv.reader(chain(lines, more), delimiter=self.delimiter)
            head = [(row, reader.line_num) for row in islice(reader, HEAD_ROWS)]
            position = header_row(self.label, [row for row, _ in head])
            self.headers, line_count = head[position]
            file.seek(0)
            self._offset = len("".join(islice(file, line_count)).encode())
        self._first_row = position + 2
        self._all_names = self.names = column_names(self.label, self.headers)

    def _check_quotes(self) -> None:
        """Arrow lets a quotation mark that is left open swallow the rows after it."""
        with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            reader = csv.reader(file, delimiter=self.delimiter, strict=True)
            for row in count(1):
                first_line = reader.line_num + 1
                try:
                    if next(reader, None) is None:
                        break
                except csv.Error as error:
                    if reader.line_num > first_line:
                        raise ValueError(
                            f"Row {row} of {self.label} opens a quotation mark that is not closed "
                            "at the end of a cell, and would swallow the rows after it."
                        ) from error
        self._has_sound_quotes = True

    def _line(self, file: Any) -> str:
        line: str = file.readline(_LONGEST_ROW)
        if len(line) == _LONGEST_ROW:
            raise self._too_long()
        return line

    def _too_long(self) -> ValueError:
        return ValueError(
            f"{self.label} has a row over the limit of 1 MiB (and of {MOST_COLUMNS:,} columns, "
            f"and {LONGEST_CELL:,} characters a cell). Is a quotation mark left open?"
        )

    def _drop_unnamed_empty_columns(self) -> None:
        """Spreadsheets leave such columns behind, as delimiters at the ends of the lines."""
        headers = dict(zip(self.names, self.headers, strict=True))
        empty = {name for name, header in headers.items() if not header.strip()}
        for table in self._tables() if empty else []:
            empty = {name for name in empty if table[name].null_count == len(table)}
            if not empty:
                return
        self.names = [name for name in headers if name not in empty]
        self.headers = [headers[name] for name in self.names]

    def _tables(self) -> Iterator[pa.Table]:
        """Yield at least one table, each of a bounded size."""
        schema = pa.schema(dict.fromkeys(self._all_names, pa.string()))
        blocks: list[pa.RecordBatch] = []
        for block in self._blocks(schema) if self._offset < self.path.stat().st_size else []:
            if len(blocks) == _BLOCKS_IN_A_BATCH:
                yield pa.Table.from_batches(blocks)
                blocks = []
            blocks.append(block)
        yield pa.Table.from_batches(blocks, schema)

    def _blocks(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        ragged = []

        def on_ragged_row(row: Any) -> str:
            if not row.text.strip(self.delimiter + " "):
                return "skip"
            ragged.append(row)
            return "error"

        file = pa.OSFile(str(self.path))
        file.seek(self._offset)
        try:
            yield from pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(
                    column_names=schema.names, use_threads=False, block_size=_LONGEST_ROW
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_ragged_row,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=schema, null_values=[""], strings_can_be_null=True
                ),
            )
        except pa.ArrowException as error:
            raise self._explained(error, ragged) from error

    def _explained(self, error: Exception, ragged: list[Any]) -> ValueError:
        if ragged:
            row = ragged[0]
            return ValueError(
                f"Row {row.number + self._first_row - 1} of {self.label} has {row.actual_columns} "
                f"cells, but the header has {row.expected_columns}: {row.text[:80]!r}"
            )
        if "straddl" in str(error):
            return self._too_long()
        if "UTF8" in str(error):
            return _undecodable(self.label, "UTF-8", error)
        return ValueError(f"{self.label} is not a well-formed table. {error}")


def _has_line_breaks(table: pa.Table) -> bool:
    texts = (chunk.buffers()[2] for column in table.columns for chunk in column.chunks)
    return any(b"\n" in (data := text.to_pybytes()) or b"\r" in data for text in texts if text)


def _encoding(path: Path, label: str) -> str:
    """Judge by the first block that is not plain ASCII, as only that tells encodings apart."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(_SAMPLE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
        # Do not stop within a character.
        while sample[-1:] >= b"\x80" and len(sample) < 2 * _SAMPLE_BYTES and (end := file.read(2)):
            sample += end
    match = charset_normalizer.from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None:
        raise ValueError(f"{label} is not UTF-8, UTF-16 or cp1252 text. Name its --encoding.")
    return match.encoding


def _as_utf8(path: Path, label: str, encoding: str, scratch: Path) -> Path:
    copy = scratch / "utf-8.txt"
    try:
        if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
            return path
        with (
            path.open(encoding=encoding, newline="") as source,
            copy.open("w", encoding="utf-8", newline="") as target,
        ):
            shutil.copyfileobj(source, target)
    except (LookupError, UnicodeError) as error:
        raise _undecodable(label, encoding, error) from error
    return copy


def _undecodable(label: str, encoding: str, error: Exception) -> ValueError:
    return ValueError(f"{label} cannot be read as {encoding} ({error}). Name its --encoding.")


def _delimiter(lines: list[str]) -> str:
    sniffer = csv.Sniffer()
    # Commas come last because they also stand in numbers.
    sniffer.preferred = ["\t", ";", "|", ","]
    filled = [line.rstrip("\r\n") for line in lines if line.strip()]
    # The sniffer's time grows with the square of a sample that holds quotation marks.
    size = max(2, _SNIFFED_CHARACTERS // max(map(len, filled), default=1))
    # Titles spoil the pattern, so the lines under them get a try of their own.
    for start in (0, len(filled) // 2):
        with suppress(csv.Error):
            return sniffer.sniff("\n".join(filled[start:][:size]), "\t;|,").delimiter
    return ","  # A single column has no delimiter.
