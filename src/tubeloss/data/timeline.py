"""The time that a table runs along, and folds that run forward in it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from pandas.api.types import is_list_like

from tubeloss.data.calendar import Calendar, find_calendars, times_of
from tubeloss.data.columns import DAY, Column
from tubeloss.data.date_parts import part_numbers, unit_in_name, units_of_parts
from tubeloss.data.sample import Sample
from tubeloss.data.schema import Schema, require_columns
from tubeloss.maths.checks import Floats, Ints, is_auto

TimeColumn = str | Sequence[str] | None

_IN_ORDER = 0.9
_YEARS = (1500, 2200)
# By so many days, a time in several columns must be later than a column of dates to be preferred.
_CALENDAR_LEAD = 366
_SAMPLE_ROWS = 5000
# Each fold trains on this share of the rows, and is tested on up to `_REACH` of them after that.
_ORIGINS = (0.4, 0.55, 0.7, 0.85)
_REACH = 0.25
# The correlations with the date from which another date, and any other column, tells it too.
_RELATED_DATE, _SAME_CLOCK = 0.7, 0.98


class Timeline(NamedTuple):
    """A column of dates at the encoded ``place``, or else a ``calendar`` that begins there."""

    column: Column
    place: int
    calendar: Calendar | None = None

    @classmethod
    def along(cls, calendar: Calendar) -> "Timeline":
        return cls(calendar.column, int(calendar.places[0]), calendar)

    @classmethod
    def of(cls, schema: Schema, name: str, calendar: Calendar | None = None) -> "Timeline":
        if calendar:
            return cls.along(calendar)
        return cls(schema.columns[schema.names.index(name)], schema.positions[name])

    def times(self, encoded: Floats) -> Floats:
        return times_of(encoded, self.place, self.calendar)

    def dates(self, frame: pd.DataFrame) -> pd.Series:
        return self.calendar.dates(frame) if self.calendar else frame[self.column.name]


def time_parts(frame: pd.DataFrame, time_col: TimeColumn) -> dict[str, str]:
    """Return the name of each unit's column, if ``time_col`` names several or a year's."""
    if time_col is None or is_auto(time_col):
        return {}
    names = _names(time_col)
    if len(names) > 1:
        require_columns(names, frame.columns)
        return dict(zip(units_of_parts(frame[names]), names, strict=True))
    is_year = names and names[0] in frame and _holds_years(frame[names[0]])
    return {"year": names[0]} if is_year else {}


def _holds_years(cells: pd.Series) -> bool:
    name, sample = str(cells.name), cells.dropna().iloc[:_SAMPLE_ROWS]
    if len(sample) == 0 or Column.infer(name, sample).kind == "date":
        return False
    years, may_be_short = part_numbers(sample, "year"), unit_in_name(name) == "year"
    return bool(((years >= (0 if may_be_short else _YEARS[0])) & (years <= _YEARS[1])).all())


def _names(time_col: str | Sequence[str]) -> list[str]:
    return [str(name) for name in time_col] if is_list_like(time_col) else [str(time_col)]


def with_time_parts(schema: Schema, rows: pd.DataFrame, parts: dict[str, str]) -> Schema:
    """Read the parts of the time as numbers: as a label, a later year or month would tell none."""
    units = {name: unit for unit, name in parts.items()}
    columns = [
        Column.infer(column.name, rows[column.name], units[column.name])
        if column.name in units
        else column
        for column in schema.columns
    ]
    return replace(schema, columns=columns)


def timelines(sample: Sample, time_col: TimeColumn, parts: dict[str, str]) -> list[Timeline]:
    """Return the times that ``time_col`` allows, the likeliest first."""
    schema, X = sample.schema, sample.rows.X
    if time_col is None:
        return []
    if parts:
        return [Timeline.along(Calendar.of(schema, parts, X))]
    dates = [Timeline.of(schema, c.name) for c in schema.used if c.kind == "date"]
    if is_auto(time_col):
        found = [*dates, *map(Timeline.along, find_calendars(schema, X))]
        return sorted(found, key=lambda timeline: _unlikeliness(timeline, X))
    name = ", ".join(_names(time_col))
    if not (named := [timeline for timeline in dates if timeline.column.name == name]):
        others = ", ".join(repr(timeline.column.name) for timeline in dates) or "none"
        raise ValueError(
            f"{name!r} is not a column of dates or of years. The table's dates: {others}. In "
            "Python, convert periods such as 202312 with pd.to_datetime(..., format='%Y%m')."
        )
    return named


def _unlikeliness(timeline: Timeline, X: Floats) -> tuple[float, float]:
    """First a column that the table is sorted by, then the latest: a sale's and not a birth's."""
    times = timeline.times(X[:: 1 + len(X) // _SAMPLE_ROWS])
    times = times[~np.isnan(times)]
    varies = len(times) > 2 and np.ptp(times) > 0
    if timeline.calendar:  # It yields to a column of dates, from which it may well be taken.
        return 0, (_CALENDAR_LEAD - float(np.median(times))) * DAY if varies else np.inf
    order = abs(scipy.stats.spearmanr(times, np.arange(len(times))).statistic) if varies else 0
    return -round(order, 3) if order > _IN_ORDER else 0, -timeline.column.centre


def find_timeline(candidates: list[Timeline], sample: Sample, fewest: int) -> Timeline | None:
    """Return the first that has room for a forward fold."""
    X, groups = sample.rows.X, sample.fold_groups
    return next((each for each in candidates if forward_folds(each.times(X), groups, fewest)), None)


def forward_folds(times: Floats, fold_groups: Ints, fewest: int) -> list[tuple[Ints, Ints]]:
    """Return pairs of earlier and later rows, with ``fewest`` in each. A date is never divided."""
    distinct, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    total = np.cumsum(counts)
    folds: list[tuple[Ints, Ints]] = []
    if len(distinct) < 2:
        return []
    for last in np.unique([np.abs(total[:-1] - share * total[-1]).argmin() for share in _ORIGINS]):
        end = np.searchsorted(total[:-1], total[last] + max(_REACH * total[-1], fewest))
        early = np.flatnonzero(times <= distinct[last])
        late = np.flatnonzero((times > distinct[last]) & (times <= distinct[end]))
        if min(len(early), len(late)) >= fewest and len(np.unique(fold_groups[early])) >= 3:
            folds.append((early, late))
    return folds


def find_clocks(schema: Schema, X: Floats, timeline: Timeline) -> tuple[Ints, Ints]:
    """Return the places of the columns that tell the date, and of those that tell only the season.

    A model would take a trend for the effect of a year, a row number or a shipping date.
    """
    X = X[:: 1 + len(X) // _SAMPLE_ROWS]
    X = X[np.argsort(timeline.times(X), kind="stable")]
    times, dates, calendar = timeline.times(X).astype(float), timeline.column, timeline.calendar
    # Ten minutes on, since single precision may have moved a midnight into the day before.
    seconds = (times * dates.spread + dates.centre + 600).astype("datetime64[s]")
    year, month = np.divmod(seconds.astype("datetime64[M]").astype(int), 12)
    day_of_year = (seconds - seconds.astype("datetime64[Y]")).astype(int) // DAY
    units = dict(zip(calendar.places, calendar.units, strict=True)) if calendar else {}
    clocks, seasons = [], []
    for column, place in zip(schema.used, schema.places, strict=True):
        values = X[:, place]
        count, is_label = len(pd.unique(values)), column.kind == "category"
        with np.errstate(all="ignore"):
            like_time, like_season = (
                abs(pd.Series(values).corr(pd.Series(v))) for v in (times, day_of_year)
            )
        if place in units:  # With the month, the day of the month would pick out single days.
            if place == timeline.place or units[place] == "day":
                clocks.append(place)
            elif units[place] in ("quarter", "month", "week", "day of year"):
                seasons.append(place)
        elif column.kind == "date":
            if place == timeline.place or like_time > _RELATED_DATE:
                clocks.append(place)
                seasons.append(schema.places_of(column)[-1])
        elif _is_function(values, year, count):
            clocks.append(place)
        elif _is_function(values, month, count) or (
            not is_label and like_time < like_season > _SAME_CLOCK
        ):
            seasons.append(place)
        elif count > 3 and (like_time > _SAME_CLOCK or _comes_in_runs(values, count, is_label)):
            clocks.append(place)
    return np.array(clocks, int), np.array(seasons, int)


def _is_function(values: Floats, key: Ints, count: int) -> bool:
    return (
        1 < count <= len(np.unique(key)) == len(set(zip(key, np.nan_to_num(values), strict=True)))
    )


def _comes_in_runs(values: Floats, count: int, is_label: bool) -> bool:
    """Say whether each value has a stretch of time to itself. Numbers must also be in order."""
    steps = np.diff(values)
    return np.count_nonzero(steps) == count - 1 if is_label else bool((steps >= 0).all())
