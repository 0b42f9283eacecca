"""A table's time where it stands in several columns, or is a year as a number.

The models still learn from those columns as they are. The time that they spell is worked out from
the encoded rows, where it is needed to tell earlier rows from later ones.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tubeloss.data.columns import DAY, Column
from tubeloss.data.date_parts import LAYOUTS, named_parts, part_numbers
from tubeloss.data.periods import in_century, last_year_for, starts_of
from tubeloss.data.schema import Schema
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import require, stored

# The ranges in which columns that nobody named are taken for what their names say.
_RANGES = {"year": (1800, 2100), "quarter": (1, 4), "month": (1, 12), "week": (0, 53)}
_RANGES |= {"day": (1, 31), "day of year": (1, 366)}
# A year alone must spread the rows about evenly over several years, as a panel does. The years of
# used cars and of films pile up near the present.
_FEWEST_PERIODS, _EVEN = 4, 0.75
_ANY_LEAP_YEAR = 2000


@stored("calendar")
@dataclass(frozen=True)
class Calendar:
    """The ``columns`` that make up the time, with their ``units`` and their encoded ``places``.

    The largest unit comes first. Two-digit years lie in the century that ends with ``last_year``.
    """

    columns: list[Column]
    units: list[str]
    places: Ints
    last_year: int

    @classmethod
    def of(cls, schema: Schema, names: Mapping[str, str], X: Floats) -> "Calendar":
        """``names`` has a column's name for each unit, and ``X`` holds the training rows."""
        layout = next(layout for layout in LAYOUTS if set(names) <= set(layout))
        units = [unit for unit in layout if unit in names]
        columns = [schema.columns[schema.names.index(names[unit])] for unit in units]
        places = np.array([schema.positions[column.name] for column in columns])
        first = _decoded(columns[0], units[0], X[:, places[0]])
        return cls(columns, units, places, last_year_for(first))

    def check(self) -> None:
        is_time = any(set(self.units) <= set(layout) for layout in LAYOUTS)
        require(is_time and 0 < len(self.columns) == len(self.units) == len(self.places), "a time")

    @property
    def column(self) -> Column:
        """A column of dates that is encoded as `days` gives them."""
        return Column(", ".join(column.name for column in self.columns), "date", spread=DAY)

    def days(self, encoded: Floats) -> Floats:
        """Return the days since 1970, in single precision as any encoded column is."""
        parts = zip(self.columns, self.units, self.places, strict=True)
        starts = self._starts([_decoded(c, unit, encoded[:, place]) for c, unit, place in parts])
        return ((starts - np.datetime64(0, "s")) / np.timedelta64(1, "D")).astype(np.float32)

    def dates(self, frame: pd.DataFrame) -> pd.Series:
        parts = zip(self.columns, self.units, strict=True)
        return pd.Series(self._starts([part_numbers(frame[c.name], unit) for c, unit in parts]))

    def _starts(self, numbers: list[Floats]) -> np.ndarray:
        parts = dict(zip(self.units, numbers, strict=True))
        years = parts.get("year", np.full(len(numbers[0]), _ANY_LEAP_YEAR))
        parts["year"] = in_century(years.round(), self.last_year)
        return starts_of(parts, is_strict=False)


def times_of(encoded: Floats, place: int, calendar: Calendar | None) -> Floats:
    """Return the rows' times: those of the calendar, or else the encoded column at ``place``."""
    return calendar.days(encoded) if calendar else encoded[:, place]


def _decoded(column: Column, unit: str, encoded: Floats) -> Floats:
    if column.kind == "category":
        numbers = np.r_[part_numbers(pd.Series(column.levels), unit), np.nan]
        return numbers[np.nan_to_num(encoded, nan=-1).astype(int).clip(-1, len(column.levels))]
    return np.round(encoded.astype(float) * column.spread + column.centre, 2)


def find_calendars(schema: Schema, X: Floats) -> Iterator[Calendar]:
    """Yield the sets of columns whose names and values say that they are the rows' time."""
    columns = {c.name: c for c in schema.used if c.kind in ("number", "category")}
    for names in named_parts(columns):
        values = {}
        for unit in names.keys() & _RANGES:
            column = columns[names[unit]]
            numbers = _decoded(column, unit, X[:, schema.positions[column.name]])
            if _could_be(unit, column, pd.unique(numbers)):
                values[unit] = numbers[~np.isnan(numbers)]
        units = _finest_units(values) if "year" in values or "year" not in names else []
        if units and columns[names[units[0]]].kind == "number":
            yield Calendar.of(schema, {unit: names[unit] for unit in units}, X)


def _could_be(unit: str, column: Column, distinct: Floats) -> bool:
    (low, high), numbers = _RANGES[unit], distinct[~np.isnan(distinct)]
    if column.kind == "category":  # A label that training lacked would tell no time.
        return unit in ("month", "quarter") and set(numbers) == set(range(low, high + 1))
    is_weekday = unit == "day" and numbers.max(initial=0) <= 7
    return len(numbers) > 0 and set(numbers) <= set(range(low, high + 1)) and not is_weekday


def _finest_units(values: Mapping[str, Floats]) -> list[str]:
    if "year" not in values:
        # Without a year, only the rest of this one can be told to be later.
        months = np.unique(values.get("month", [12]))
        is_enough = "day" in values or len(months) >= _FEWEST_PERIODS
        return [u for u in ("month", "day") if u in values] if is_enough and months[-1] < 12 else []
    for finer in (["month", "day"], ["day of year"], ["month"], ["week"], ["quarter"]):
        if set(finer) <= set(values):
            return ["year", *finer]
    shares = np.unique(values["year"], return_counts=True)[1] / len(values["year"])
    is_even = len(shares) >= _FEWEST_PERIODS and 1 / (shares @ shares) > _EVEN * len(shares)
    return ["year"] if is_even else []
