"""How a workbook shows a column of numbers or times, and how wide that makes it."""

import datetime as dt
import math
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MOST_DECIMALS = 6
_SMALLEST_PLAIN, _LARGEST_PLAIN = 1e-4, 1e15
_CLOCKS = {"day": "", "minute": " hh:mm", "second": " hh:mm:ss", "millisecond": " hh:mm:ss.000"}


class Shown(NamedTuple):
    """Excel's format code for a cell, and the number of characters that it then shows."""

    code: str
    width: int


_SCIENTIFIC = Shown("0.00E+00", 10)


class NumberStyle(NamedTuple):
    decimals: int = 0
    has_thousands: bool = False
    # Elsewhere, a tiny number among larger ones is as good as zero, and is shown so.
    is_tiny: bool = False

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> "NumberStyle":
        """Show short numbers in full, and computed ones to two decimals or three digits."""
        sizes = np.abs(column.cast(pa.float64(), safe=False).to_numpy())
        sizes = sizes[(sizes > 0) & (sizes < _LARGEST_PLAIN)]
        if len(sizes) == 0:
            return cls()
        precision = 2e-7 if column.type == pa.float32() else 1e-15
        has_thousands = pa.types.is_floating(column.type) and bool(sizes.max() >= 1e4)
        for decimals in range(_MOST_DECIMALS + 1):
            if np.allclose(sizes.round(decimals), sizes, rtol=precision, atol=0):
                return cls(decimals, has_thousands)
        typical = float(np.median(sizes))
        decimals = min(max(2, _decimals_for(typical, 3)), _MOST_DECIMALS)
        return cls(decimals, has_thousands, typical < _SMALLEST_PLAIN)

    def shown(self, value: float) -> Shown:
        if (self.is_tiny and 0 < abs(value) < _SMALLEST_PLAIN) or abs(value) >= _LARGEST_PLAIN:
            return _SCIENTIFIC
        decimals = self.decimals
        if _SMALLEST_PLAIN <= abs(value) < 10.0**-decimals:  # It would pass for zero.
            decimals = _decimals_for(abs(value), 2)
        whole, comma = ("#,##0", ",") if self.has_thousands else ("0", "")
        return Shown(f"{whole}.{'0' * decimals}".rstrip("."), len(f"{value:{comma}.{decimals}f}"))


def _decimals_for(size: float, digits: int) -> int:
    return digits - 1 - math.floor(math.log10(size))


def clock_of(column: pa.ChunkedArray) -> str:
    """Return the shortest format for the time of day that shows all of a column's timestamps."""
    local = pc.local_timestamp(column)
    for unit, code in _CLOCKS.items():
        if pc.all(pc.equal(pc.floor_temporal(local, unit=unit), local), min_count=0).as_py():
            return code
    return _CLOCKS["millisecond"]


def shown_time(value: dt.date | dt.time | dt.timedelta, clock: str | None) -> Shown:
    """A cell has no time zone, so it holds the local time, and its format shows the offset."""
    if isinstance(value, dt.timedelta):
        return Shown("[h]:mm:ss", len(f"{value.total_seconds() / 3600:.0f}:mm:ss"))
    if isinstance(value, dt.time):
        return Shown("hh:mm:ss", 8)
    code = "yyyy-mm-dd"
    if isinstance(value, dt.datetime):
        code += _CLOCKS["second"] if clock is None else clock
        if value.tzinfo and clock:
            code += f' "{value:%z}"'
    return Shown(code, len(code))


def text_width(text: str) -> int:
    """Capitals and East Asian characters are wider than the digits in which Excel counts."""
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide + sum(map(str.isupper, text)) // 3
