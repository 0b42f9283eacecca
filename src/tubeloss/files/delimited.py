"""CSV, TSV and other delimited text, parsed by Arrow."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tubeloss.files.cells import HEAD_ROWS, Cells, Format, check_width, column_names, header_row
from tubeloss.files.decoding import as_utf8, encoding_of

_LONGEST_ROW = 2**20
_BLOCKS_IN_A_BATCH = 8
# The first wins a tie. Commas come last because they also stand in numbers.
_USUAL_DELIMITERS = "\t;|,"
# Arrow splits only at ASCII characters, so this control character replaces any other delimiter.
_STAND_IN = "\x1f"
_WITH_DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+")


class Delimited:
    """A text file's layout, from its first rows. ``scratch`` is a folder for a copy in UTF-8."""

    def __init__(self, path: Path, label: str, given: Format, usual: Format, scratch: Path) -> None:
        encoding, delimiter = given.encoding or encoding_of(path, usual.encoding), given.delimiter
        self.label, self._has_sound_quotes = label, False
        swaps = {ord(delimiter): _STAND_IN} if delimiter and not delimiter.isascii() else {}
        self.path = as_utf8(path, label, encoding, scratch / "utf-8", swaps)
        head = self._head()
        self.delimiter = delimiter or _likeliest_delimiter(head, usual.delimiter)
        self._splits_at = _STAND_IN if swaps else self.delimiter
        rows = _ragged_rows(head, self._splits_at, label)
        self._header_number = header_row(label, rows[:HEAD_ROWS]) + 1
        # Arrow cannot skip a header that has not even a line break after it.
        self._has_body = len(rows) > self._header_number
        self.headers = rows[self._header_number - 1]
        self._all_names = self.names = column_names(label, self.headers)
        self._drop_unnamed_empty_columns()

    def batches(self) -> Iterator[Cells]:
        for rows, table in self._tables():
            if not self._has_sound_quotes and _has_line_breaks(table):
                self._check_quotes()
            columns = table.select(self.names).columns
            if self._splits_at != self.delimiter:  # It may also have stood inside quotation marks.
                columns = [pc.replace_substring(c, _STAND_IN, self.delimiter) for c in columns]
            yield Cells(pa.table(columns, self.names), rows, self.headers).without_blank_rows()

    def _head(self) -> str:
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            lines = list(islice(iter(partial(file.readline, _LONGEST_ROW), ""), 2 * HEAD_ROWS))
        if _LONGEST_ROW in map(len, lines):
            raise self._too_long()
        if lines and "\0" in lines[0]:
            raise ValueError(
                f"{self.label} does not look like text. If it is, name its encoding, such as "
                "--encoding utf-16-le."
            )
        return "".join(lines)

    def _drop_unnamed_empty_columns(self) -> None:
        """Spreadsheets leave such columns behind, as delimiters at the ends of the lines."""
        headers = dict(zip(self.names, self.headers, strict=True))
        empty = {name for name, header in headers.items() if not header.strip()}
        for _, table in self._tables() if empty else []:
            empty = {name for name in empty if table[name].null_count == len(table)}
            if not empty:
                return
        self.names = [name for name in headers if name not in empty]
        self.headers = [headers[name] for name in self.names]

    def _check_quotes(self) -> None:
        """Arrow lets a quotation mark that is left open swallow the rows after it.

        A true cell of several lines stands in the file between two quotation marks.
        """
        with self.path.open(encoding="utf-8", newline="") as file:
            text, start = "", 0
            for row, cell in self._cells_of_several_lines():
                quoted = '"' + cell.replace('"', '""') + '"'
                while (start := text.find(quoted, start)) < 0:
                    if not (more := file.read(_LONGEST_ROW)):
                        raise ValueError(
                            f"Row {row} of {self.label} opens a quotation mark that is not closed "
                            "at the end of a cell, and would swallow the rows after it."
                        )
                    text, start = text[-len(quoted) :] + more, 0
                start += len(quoted)
        self._has_sound_quotes = True

    def _cells_of_several_lines(self) -> Iterator[tuple[int, str]]:
        for rows, table in self._tables():
            found: list[tuple[int, str]] = []
            for column in table.columns:
                places = pc.indices_nonzero(pc.match_substring_regex(column, "[\r\n]"))
                found += zip(rows[places.to_numpy()], column.take(places).to_pylist(), strict=True)
            yield from sorted(found, key=lambda pair: pair[0])

    def _tables(self) -> Iterator[tuple[pd.RangeIndex, pa.Table]]:
        """Yield at least one table, each of a bounded size, with the numbers of its rows."""
        row, blocks = self._header_number + 1, self._blocks() if self._has_body else iter(())
        schema = pa.schema(dict.fromkeys(self._all_names, pa.string()))
        batch = list(islice(blocks, _BLOCKS_IN_A_BATCH))
        while True:
            table = pa.Table.from_batches(batch, schema)
            yield pd.RangeIndex(row, row + len(table)), table
            row += len(table)
            if not (batch := list(islice(blocks, _BLOCKS_IN_A_BATCH))):
                return

    def _blocks(self) -> Iterator[pa.RecordBatch]:
        ragged = []

        def on_ragged_row(row: Any) -> str:
            if not row.text.strip(self._splits_at + " "):
                return "skip"
            ragged.append(row)
            return "error"

        options = _options(self._all_names, self._splits_at, on_ragged_row, self._header_number)
        try:
            yield from pyarrow.csv.open_csv(pa.OSFile(str(self.path)), *options)
        except pa.ArrowInvalid as error:
            # All cells are read as text, so a row can fail only by its width or its length.
            raise self._ragged(ragged[0]) if ragged else self._too_long() from error

    def _ragged(self, row: Any) -> ValueError:
        return ValueError(
            f"Row {row.number} of {self.label} has {row.actual_columns} cells, but the header has "
            f"{row.expected_columns}: {row.text[:80]!r}. Correct it or, if {self.delimiter!r} is "
            "not what separates the cells, give --delimiter."
        )

    def _too_long(self) -> ValueError:
        return ValueError(
            f"{self.label} has a row over the limit of 1 MiB. Is a quotation mark left open?"
        )


def _options(
    names: list[str],
    delimiter: str,
    on_ragged_row: Callable[[Any], str] | None,
    skipped_rows: int = 0,
    block_size: int | None = None,
) -> tuple[Any, Any, Any]:
    """Return Arrow's settings to read every cell as text, and an empty one as null."""
    return (
        pyarrow.csv.ReadOptions(
            column_names=names,
            skip_rows_after_names=skipped_rows,
            use_threads=False,
            block_size=block_size or _LONGEST_ROW,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged_row,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )


def _split(text: str, delimiter: str, width: int) -> tuple[list[list[str]], list[Any]]:
    """Return the rows that have ``width`` cells, and Arrow's record of each of the others."""
    others, data = [], f"{text}\n".encode()

    def set_aside(row: Any) -> str:
        others.append(row)
        return "skip"

    options = _options(list(map(str, range(width))), delimiter, set_aside, block_size=len(data))
    columns = pyarrow.csv.read_csv(pa.BufferReader(data), *options).to_pydict().values()
    return [[cell or "" for cell in row] for row in zip(*columns, strict=True)], others


def _ragged_rows(head: str, delimiter: str, label: str) -> list[list[str]]:
    """Return the first rows. Titles differ in width, and Arrow reads one width at a time."""
    rows, wider = _split(head, delimiter, 1)
    of_width = {}
    for width in {row.actual_columns for row in wider}:
        check_width(label, width)
        text = "\n".join(row.text for row in wider if row.actual_columns == width)
        of_width[width] = iter(_split(text, delimiter, width)[0])
    for row in wider:
        rows.insert(row.number - 1, next(of_width[row.actual_columns]))
    return rows


def _likeliest_delimiter(head: str, usual: str | None) -> str:
    """Return the one that gives the most rows the same width. One column has no delimiter."""
    shares = {}
    for delimiter in _USUAL_DELIMITERS + (usual if usual and usual.isascii() else ""):
        single, wider = _split(head, delimiter, 1)
        if (
            any(map(any, single))
            and wider
            and all(_WITH_DECIMAL_COMMA.fullmatch(row.text) for row in wider)
        ):
            return ";"  # One column of such numbers, under a header that has no comma.
        for _, count in Counter(row.actual_columns for row in wider).most_common(1):
            shares[delimiter] = count / (len(wider) + sum(map(any, single)))
    return max(shares, key=shares.__getitem__, default=",")


def _has_line_breaks(table: pa.Table) -> bool:
    texts = (chunk.buffers()[2] for column in table.columns for chunk in column.chunks)
    return any(b"\n" in (data := text.to_pybytes()) or b"\r" in data for text in texts if text)
