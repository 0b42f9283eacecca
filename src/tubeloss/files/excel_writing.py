"""Write an .xlsx workbook of one sheet, in which text is never a formula or a link."""

import datetime as dt
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import pyarrow as pa
import xlsxwriter

from tubeloss.files.cells import Cells

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT, _DIGITS = 1_048_576, 16_384, 32_767, 15
_FIRST_SAFE_YEAR = 1901
_LEADING_ZERO = re.compile(r"0\d+")
_FORMATS = {
    dt.datetime: "yyyy-mm-dd hh:mm:ss",
    dt.date: "yyyy-mm-dd",
    dt.time: "hh:mm:ss",
    dt.timedelta: "[h]:mm:ss",
}


@contextmanager
def sheet_writer(
    file: BinaryIO, decimal: Callable[[], str] | None
) -> Iterator[Callable[[Cells], None]]:
    with (
        TemporaryDirectory(prefix="tubeloss-") as scratch,
        xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": scratch}) as book,
    ):
        yield _Sheet(book, decimal).write


class _Sheet:
    def __init__(self, book: Any, decimal: Callable[[], str] | None) -> None:
        self.sheet, self.decimal, self.row = book.add_worksheet(), decimal, 0
        self.bold = book.add_format({"bold": True})
        self.format = cache(lambda code: book.add_format({"num_format": code}))

    def write(self, cells: Cells) -> None:
        if max(self.row, 1) + len(cells) > _MOST_ROWS or len(cells.headers) > _MOST_COLUMNS:
            raise ValueError(
                f"A sheet holds {_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns, and this "
                "table has more. Write CSV or Parquet."
            )
        columns = [self._column(cells, name) for name in cells.table.column_names]
        if self.row == 0:
            self._write_header(cells.headers, columns)
        for values in zip(*columns, strict=True):
            for position, value in enumerate(values):
                self._write_cell(position, value)
            self.row += 1

    def _write_header(self, headers: list[str], columns: list[list[Any]]) -> None:
        for position, header in enumerate(headers):
            self._write_text(position, header, self.bold)
            # A date in too narrow a column shows as ####.
            longest = max(len(str(value)) for value in [header, *columns[position][:50]])
            self.sheet.set_column(position, position, min(max(longest + 2, 9), 22))
        self.sheet.freeze_panes(1, 0)
        self.row = 1

    def _column(self, cells: Cells, name: str) -> list[Any]:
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

    def _write_cell(self, position: int, value: Any) -> None:
        place = self.row, position
        match value:
            case None:
                pass
            case bool():
                self.sheet.write_boolean(*place, value)
            case Decimal() if len(value.as_tuple().digits) <= _DIGITS:
                places = "0" * -int(value.as_tuple().exponent)
                self.sheet.write_number(
                    *place, float(value), self.format(f"0.{places}".rstrip("."))
                )
            case float() if math.isnan(value):
                pass
            case float() if math.isfinite(value):
                self.sheet.write_number(*place, value)
            case int() if abs(value) < 10**_DIGITS:
                self.sheet.write_number(*place, value)
            case dt.date() | dt.time() | dt.timedelta() if _excel_can_hold(value):
                code = next(code for kind, code in _FORMATS.items() if isinstance(value, kind))
                self.sheet.write_datetime(*place, value, self.format(code))
            case _:
                self._write_text(position, str(value), None)

    def _write_text(self, position: int, text: str, style: Any) -> None:
        if len(text) > _LONGEST_TEXT:
            raise ValueError(
                f"Row {self.row + 1} has a text over Excel's limit of {_LONGEST_TEXT:,} "
                "characters. Write CSV or Parquet."
            )
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter takes this for markup.
            self.sheet.write_rich_string(self.row, position, text[:1], text[1:2], text[2:])
        else:
            self.sheet.write_string(self.row, position, text, style)


def _excel_can_hold(value: Any) -> bool:
    is_early = getattr(value, "year", _FIRST_SAFE_YEAR) < _FIRST_SAFE_YEAR
    return not is_early and getattr(value, "tzinfo", None) is None
