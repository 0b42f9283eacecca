"""The calendar as regressors: seasons, holidays with the days around them, and single dates."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.caching import cached_property
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.series.clock import Clock
from tubeloss.series.frequencies import YEAR
from tubeloss.series.holiday_calendar import Holidays, day_numbers, is_weekend
from tubeloss.storage.records import require, stored

LONGEST_SHARED_SEASON = 60
_HARMONICS = 8
_WEEKS = 52
# Dates are numbered in this order: the days of the year, such as 25 December; a month's weekdays,
# such as November's fourth Thursday or May's last Monday; the days of the month; its last day.
_FIRST_WEEKDAY, _FIRST_MONTHLY = 12 * 31, 12 * 31 + 12 * 6 * 7
_MOST_DATES = 32
# In standard errors.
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
        for flags in span.around_holidays():  # Those days have their own terms.
            is_known &= ~flags.any(axis=0)
        if is_known.sum() < 20:
            return self
        _, first, day = np.unique(span.days[is_known], return_index=True, return_inverse=True)
        left = np.bincount(day, surprise[is_known]) / np.bincount(day)
        left -= pd.Series(left).rolling(15, 1, center=True).median().to_numpy()
        dates, noise = span.dates[is_known][first], np.quantile(np.abs(left), 0.68) + 1e-12
        rows, columns = np.nonzero(dates >= (0 if self.has_year else _FIRST_MONTHLY))
        date, chosen = dates[rows, columns], []
        kinds, count = np.unique(date, return_counts=True)
        ends, doubted = np.cumsum(count), (count - 1) // 3
        for _ in range(_MOST_DATES * bool(len(date))):
            # Two thirds of a date's surprises must agree, so that a storm or two make no season.
            ranked = left[rows][np.lexsort((left[rows], date))]
            agreed = np.maximum(ranked[ends - count + doubted], 0) + np.minimum(
                ranked[ends - 1 - doubted], 0
            )
            is_clear = np.abs(agreed) * np.sqrt(count - 1) > _CLEAR_DATE * noise
            if not is_clear.any():
                break
            gains = is_clear * np.add.reduceat(ranked, ends - count) ** 2 / count
            best = int(np.argmax(gains))
            # Where the fourth Monday has always been the last, the two share the effect.
            chosen += list(kinds[gains == gains[best]][:2])
            left[rows[date == kinds[best]]] = 0
        return replace(self, dates=np.array(chosen[:_MOST_DATES], int))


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
        weekday = _FIRST_WEEKDAY + (month * 7 + times.day_of_week.to_numpy()) * 6
        kinds = [
            month * 31 + day,
            weekday + day // 7,
            np.where(day + 7 >= times.days_in_month, weekday + 5, -1),
            _FIRST_MONTHLY + day,
            np.where(times.is_month_end, _FIRST_MONTHLY + 31, -1),
        ]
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
