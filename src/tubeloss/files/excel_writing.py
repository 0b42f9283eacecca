"""Write an .xlsx workbook of one sheet, in which text is never a formula or a link."""

import datetime as dt
import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import pyarrow as pa
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from tubeloss.files.cells import MOST_COLUMNS, Cells
from tubeloss.files.excel_formats import NumberStyle, Shown, clock_of, shown_time, text_width

_MOST_ROWS, _LONGEST_TEXT, _DIGITS = 1_048_576, 32_767, 15
_NARROWEST, _WIDEST, _MARGIN = 9, 100, 2
_FIRST_SAFE_YEAR = 1901
_LEADING_ZERO = re.compile(r"0\d+")


def check_sheet_size(rows: int, columns: int = 1) -> None:
    for count, most, what in [(rows, _MOST_ROWS - 1, "rows"), (columns, MOST_COLUMNS, "columns")]:
        if count > most:
            raise ValueError(
                f"The output has at least {count:,} {what}, and a workbook holds {most:,}. "
                "Write .csv or .parquet instead."
            )


class _ZipBuffer(io.BytesIO):
    """After an error XlsxWriter leaves its zip open, and Python finishes it at some later time.

    On a closed file or a full disk that would print a traceback, so the zip is made in memory.
    """

    def close(self) -> None:
        pass


@contextmanager
def sheet_writer(
    file: BinaryIO, decimal: Callable[[], str] | None
) -> Iterator[Callable[[Cells], None]]:
    zipped = _ZipBuffer()
    with TemporaryDirectory(prefix="tubeloss-") as scratch:
        options = dict.fromkeys(["constant_memory", "remove_timezone", "use_zip64"], True)
        book = xlsxwriter.Workbook(zipped, {**options, "tmpdir": scratch})
        sheet = _Sheet(book, decimal)
        try:
            yield sheet.write
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
        finally:
            with suppress(OSError):
                sheet.sheet.row_data_fh.close()
    file.write(zipped.getbuffer())


@dataclass
class _Column:
    """A column's formats and width. A later batch can add digits, but not take them away."""

    width: int
    numbers: NumberStyle | None = None
    clock: str | None = None

    def adapt_to(self, values: pa.ChunkedArray) -> None:
        if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
            self.numbers = max(NumberStyle.of(values), self.numbers or NumberStyle())
        elif pa.types.is_timestamp(values.type):
            self.clock = max(clock_of(values), self.clock or "", key=len)


class _Sheet:
    def __init__(self, book: Any, decimal: Callable[[], str] | None) -> None:
        self.sheet, self.decimal, self.row = book.add_worksheet(), decimal, 0
        self.format = cache(lambda **settings: book.add_format(settings))
        self.columns: list[_Column] = []

    def write(self, cells: Cells) -> None:
        check_sheet_size(max(self.row - 1, 0) + len(cells), len(cells.headers))
        values = [self._values(cells, name) for name in cells.table.column_names]
        if self.row == 0:
            self._write_header(cells.headers, values)
        for column, stored in zip(self.columns, cells.table.columns, strict=True):
            column.adapt_to(stored)
        for row in zip(*values, strict=True):
            for position, (column, value) in enumerate(zip(self.columns, row, strict=True)):
                column.width = max(column.width, self._write_cell(position, value, column))
            self.row += 1
        for position, column in enumerate(self.columns):
            width = min(max(column.width + _MARGIN, _NARROWEST), _WIDEST)
            self.sheet.set_column(position, position, width)

    def _write_header(self, headers: list[str], values: list[list[Any]]) -> None:
        for position, (header, below) in enumerate(zip(headers, values, strict=True)):
            first = next((value for value in below if value is not None), "")
            align = "left" if isinstance(first, str) else "right"
            width = self._write_text(
                position, header, self.format(bold=True, bottom=1, align=align)
            )
            self.columns.append(_Column(round(1.1 * width)))  # Bold letters are wider.
        self.sheet.freeze_panes(1, 0)
        self.sheet.repeat_rows(0)
        self.row = 1

    def _values(self, cells: Cells, name: str) -> list[Any]:
        """A text file's numbers become numbers, if Excel can show them just as they were typed."""
        if isinstance(cells.table[name].type, pa.ExtensionType):  # Such as pandas' periods.
            return cells.printed(name).to_pylist()
        values: list[Any] = cells.mixed.get(name) or cells.table[name].to_pylist()
        if not (self.decimal and cells.is_text(name)):
            return values
        if any(_LEADING_ZERO.fullmatch(text) for text in values if text):
            return values
        number = re.compile(rf"-?(0|[1-9][0-9]*)([{self.decimal()}][0-9]+)?")
        return [
            Decimal(text.replace(",", "."))
            if text and number.fullmatch(text) and sum(map(str.isdigit, text)) <= _DIGITS
            else text
            for text in values
        ]

    def _write_cell(self, position: int, value: Any, column: _Column) -> int:
        """Return the number of characters that the cell shows."""
        match value:
            case None:
                return 0
            case bool():
                self.sheet.write_boolean(self.row, position, value)
                return text_width("FALSE")
            case float() if math.isnan(value):
                return 0
            case float() | int() | Decimal() if _is_excel_number(value):
                write, shown = self.sheet.write_number, _shown_number(value, column.numbers)
                value = float(value)
            case dt.date() | dt.time() | dt.timedelta() if _is_excel_time(value):
                write, shown = self.sheet.write_datetime, shown_time(value, column.clock)
            case _:
                return self._write_text(position, str(value), None)
        write(self.row, position, value, self.format(num_format=shown.code))
        return shown.width

    def _write_text(self, position: int, text: str, style: Any) -> int:
        if len(text) > _LONGEST_TEXT:
            raise ValueError(
                f"Row {self.row + 1} has a text over Excel's limit of {_LONGEST_TEXT:,} "
                "characters. Write .csv or .parquet instead."
            )
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter takes this for markup.
            self.sheet.write_rich_string(self.row, position, text[:1], text[1:2], text[2:])
        else:
            self.sheet.write_string(self.row, position, text, style)
        return text_width(text[:_WIDEST])


def _shown_number(value: float | Decimal, style: NumberStyle | None) -> Shown:
    """Without a style for its column, a number keeps the decimals that it was typed with."""
    if style is None:
        typed = Decimal(f"{value:.10g}") if isinstance(value, float) else Decimal(value)
        style = NumberStyle(max(-int(typed.as_tuple().exponent), 0))
    return style.shown(float(value))


def _is_excel_number(value: float | Decimal) -> bool:
    """Excel would round a longer whole number, which is probably an ID."""
    return math.isfinite(value) if isinstance(value, float) else abs(value) < 10**_DIGITS


def _is_excel_time(value: dt.date | dt.time | dt.timedelta) -> bool:
    """Excel shows early dates wrongly, and negative durations as ####."""
    if isinstance(value, dt.timedelta):
        return value >= dt.timedelta(0)
    return isinstance(value, dt.time) or value.year >= _FIRST_SAFE_YEAR
