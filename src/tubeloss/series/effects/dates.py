"""The calendar as regressors: seasons, holidays with the days around them, and single dates."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.series.clock import Clock
from tubeloss.series.holiday_calendar import Holidays, day_numbers, is_weekend
from tubeloss.storage.records import require, stored

YEAR = 365.25
LONGEST_SHARED_SEASON = 60
_HARMONICS = 8
_WEEKS = 52
# The days of the year come first among the dates, then those of the month, then its last day.
_YEAR_DATES, _DATES = 12 * 31, 12 * 31 + 32
_MOST_DATES = 24
# In standard errors, without the date's largest surprise, so that one storm makes no season.
_CLEAR_DATE = 2.7


@stored("date_terms")
@dataclass(frozen=True)
class DateTerms:
    """Which parts of the calendar to regress on. Lengths are in ticks, and 1 means none.

    ``season`` gets a flag for each phase, and ``week`` one for each season in it. Effects may vary
    along the ``day``. The year gets waves, and with a ``week_shift`` a flag for each week too.
    """

    season: int = 1
    week: int = 1
    day: int = 1
    has_year: bool = False
    week_shift: float | None = None
    dates: Ints = field(default_factory=lambda: np.empty(0, int))

    def check(self) -> None:
        fits = 1 <= self.season <= LONGEST_SHARED_SEASON and 1 <= self.week <= 20 * self.season
        require(fits and self.day >= 1 and len(self.dates) <= _MOST_DATES, "a calendar")

    def regressors(self, span: "Span") -> tuple[Floats, Ints, Mask]:
        """Return (regressors, ticks), each one's group, and whether it may vary along the day."""
        steady: list[Any] = []
        varying: list[Any] = []
        if self.season > 1:
            steady += [_flags(span.ticks % self.season, self.season)]
            steady += _waves(span.ticks / self.season, min(self.season // 4, 3))
        if self.week > 1:
            varying += [_flags(span.ticks % self.week // self.season, self.week // self.season)]
        if self.has_year:
            waves, shaping = _waves(span.days / YEAR, _HARMONICS), 2 * (self.season > 1)
            varying += waves[:shaping]
            steady += waves[shaping:]
        if self.week_shift is not None:
            week = (span.days / YEAR * _WEEKS + self.week_shift) // 1 % _WEEKS
            steady += [_flags(week, _WEEKS)]
        steady += [(span.dates == date).any(axis=1)[None] for date in self.dates]
        around = span.around_holidays()
        varying, steady = varying + around[:1], steady + around[1:]
        groups = varying + steady
        table = np.vstack([np.empty((0, len(span.ticks))), *groups], dtype=np.float32)
        group = np.repeat(np.arange(len(groups)), [len(each) for each in groups])
        return table, group, group < len(varying)

    def daily_waves(self, ticks: Ints) -> Floats:
        """Return a row of ones and, if effects vary along the day, its two longest waves."""
        waves = _waves(ticks / self.day, 2 * (self.day > 1))
        return np.vstack([np.ones(len(ticks)), *waves], dtype=np.float32)

    def with_weeks(self, last_day: int) -> "DateTerms":
        """Weeks come 1.25 days earlier each year. Place their edges so that late years agree."""
        return replace(self, has_year=True, week_shift=float(0.3 - last_day / YEAR * _WEEKS) % 1)

    def with_dates(self, span: "Span", surprise: Floats) -> "DateTerms":
        """Add the dates on which the series surprise again and again. ``surprise`` is by tick."""
        is_known = ~np.isnan(surprise)
        if is_known.sum() < 20:
            return self
        _, first, day = np.unique(span.days[is_known], return_index=True, return_inverse=True)
        left = np.bincount(day, surprise[is_known]) / np.bincount(day)
        left -= pd.Series(left).rolling(15, 1, center=True).median().to_numpy()
        dates, noise = span.dates[is_known][first], np.quantile(np.abs(left), 0.68) + 1e-12
        rows, columns = np.nonzero(dates >= (0 if self.has_year else _YEAR_DATES))
        date, chosen = dates[rows, columns], []
        count = np.bincount(date, minlength=_DATES)
        for _ in range(_MOST_DATES):
            total = np.bincount(date, left[rows], _DATES)
            largest = np.zeros(_DATES)
            np.maximum.at(largest, date, left[rows] * np.sign(total[date]))
            clarity = (np.abs(total) - largest) / np.sqrt(np.maximum(count - 1, 1)) / noise
            best = int(np.argmax(clarity))
            if clarity[best] < _CLEAR_DATE:
                break
            chosen.append(best)
            left[rows[date == best]] -= total[best] / count[best]
        return replace(self, dates=np.array(chosen, int))


@dataclass(frozen=True)
class Span:
    """The ticks from ``first`` to ``last``. Each stands for the days since the tick before it."""

    clock: Clock
    holidays: Holidays
    first: int
    last: int

    @property
    def ticks(self) -> Ints:
        return np.arange(self.first, self.last + 1)

    @cached_property
    def days(self) -> Ints:
        return day_numbers(self.clock.times(self.ticks))

    @cached_property
    def dates(self) -> Ints:
        """The dates that each tick stands for, with -1 to fill."""
        days, is_covered = self._covered(0)
        times = pd.DatetimeIndex(days.ravel().astype("datetime64[D]"))
        month, day = times.month.to_numpy() - 1, times.day.to_numpy() - 1
        kinds = [month * 31 + day, _YEAR_DATES + day, np.where(times.is_month_end, _DATES - 1, -1)]
        return np.hstack([np.where(is_covered, kind.reshape(days.shape), -1) for kind in kinds])

    def around_holidays(self) -> list[Mask]:
        """Return flags for any holiday and for each, in a group for each distance from it."""
        length = self.clock.days_per_tick() if self.holidays.names else np.inf
        if length > 100:
            return []
        if length > 5:  # A label may be its period's first day or its last, so both are tried.
            shifts = (1, 0, -1, 2) if length < 10 else (1, 0)
            return [self._holidays(*self._covered(shift)) for shift in shifts]
        on_weekend, groups = is_weekend(self.days), []
        for distance in (0, -1, 1, -2, 2, -3, 3):
            named = self._holidays(self.days[:, None] - distance, True)
            groups += [named.any(axis=0) & np.array([~on_weekend, on_weekend]), named]
            if distance == 0:
                groups.append(named & on_weekend)
        return groups

    def _holidays(self, days: Ints, is_covered: Mask | bool) -> Mask:
        holidays, first = self.holidays, days.min()
        table = np.zeros((len(holidays.names), days.max() - first + 1), bool)
        inside = (holidays.days >= first) & (holidays.days <= days.max())
        table[holidays.codes[inside], holidays.days[inside] - first] = True
        return np.asarray((table[:, days - first] & is_covered).any(axis=2))

    def _covered(self, shift: int) -> tuple[Ints, Mask]:
        days = day_numbers(self.clock.times(np.arange(self.first - 1, self.last + 1) + shift))
        lengths = np.maximum(np.diff(days), 1)
        back = np.arange(lengths.max())
        return days[1:, None] - back, back < lengths[:, None]


def _flags(codes: Ints | Floats, count: int) -> Mask:
    return codes == np.arange(count)[:, None]


def _waves(phase: Floats, count: int) -> list[Floats]:
    angles = 2 * np.pi * np.arange(1, count + 1)[:, None] * (phase % 1)
    return list(np.stack([np.sin(angles), np.cos(angles)], axis=1))
