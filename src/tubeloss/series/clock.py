"""The regular grid of times that a table's series lie on. Its points are numbered as ticks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from tubeloss.data.times import zone_name
from tubeloss.maths.checks import Floats, Ints, check_count, first_few
from tubeloss.storage.records import stored

_MOST_TICKS = 20_000_000
_DAY = pd.Timedelta(days=1)
# Whole months from a day that is neither first nor last; pandas has no name for that.
_MONTHS = "months"
_INTEGER = "integer"
_LONGEST_SEASON = 700


@stored("clock")
@dataclass(frozen=True)
class Clock:
    """Tick 0 is ``origin``, and a tick is ``step`` times the pandas frequency ``unit``.

    On the wall clock, ticks keep their local time when daylight saving changes.
    """

    origin: str
    unit: str
    step: int
    zone: str | None = None
    on_wall_clock: bool = True

    @classmethod
    def infer(cls, times: pd.Index, series: Ints) -> "Clock":
        """Find the coarsest grid through ``times``, which are sorted within each series."""
        same_series = series[1:] == series[:-1]
        if not isinstance(times, pd.DatetimeIndex):
            return cls(str(times.min()), _INTEGER, _step(times.to_numpy(), same_series, times))
        zone, local = zone_name(times), times.tz_localize(None)
        codes, distinct = pd.factorize(local)
        days = distinct.normalize()
        if (distinct - days).nunique() > 1:
            # Hours follow real time; coarser steps, such as six hours, often follow the wall.
            on_wall = zone is None or _is_regular_on_wall(local, times, same_series)
            seconds = (local if on_wall else times).as_unit("us").asi8
            origin = local.min() if on_wall else times.min().tz_convert("UTC").tz_localize(None)
            return cls(origin.isoformat(), "us", _step(seconds, same_series, times), zone, on_wall)
        unit, counts = _calendar_unit(days)
        return cls(local.min().isoformat(), unit, _step(counts[codes], same_series, times), zone)

    @classmethod
    def at(cls, freq: Any, times: pd.Index) -> "Clock":
        """Return the grid of a given frequency, beginning with the bin of the first time."""
        if not isinstance(times, pd.DatetimeIndex):
            return cls(str(times.min()), _INTEGER, check_count("With integer times, freq", freq))
        try:
            offset = to_offset(freq)
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"freq must be a pandas frequency such as 'h', 'D', 'W' or 'MS'; got {freq!r}."
            ) from error
        first = pd.DatetimeIndex([times.min()])
        on_wall = times.tz is None or offset.rule_code not in ("h", "min", "s", "ms", "us", "ns")
        label = _bin_labels(first.tz_localize(None) if on_wall else first, offset)
        origin = label[0] if on_wall else label.tz_convert("UTC").tz_localize(None)[0]
        return cls(origin.isoformat(), offset.rule_code, offset.n, zone_name(times), on_wall)

    @property
    def is_calendar(self) -> bool:
        return self.unit != _INTEGER

    def ticks(self, times: pd.Index, resample: bool = False) -> Ints:
        """Number the times. With ``resample``, a time between ticks goes to its bin's."""
        if isinstance(times, pd.DatetimeIndex) != self.is_calendar:
            kind = "dates" if self.is_calendar else "integers"
            raise ValueError(f"The times must be {kind}, as they were in the fit.")
        if not self.is_calendar:
            ticks, rest = np.divmod(times.to_numpy() - int(self.origin), self.step)
            _refuse_off_grid(times, (rest != 0) & (not resample))
            return ticks
        codes, distinct = pd.factorize(times, sort=True)
        plain = self._plain(distinct)
        if resample:
            plain = _bin_labels(plain, self._offset, pd.Timestamp(self.origin))
        # A rough length of a tick bounds the stretch of the grid to look in.
        days = (plain[[plain.argmin(), plain.argmax()]] - pd.Timestamp(self.origin)) / _DAY
        first, last = np.asarray(days) / self._days_per_tick()
        first, last = int(min(first, 0) * 1.02) - 3, int(max(last, 0) * 1.02) + 3
        found = self._grid(first, last).get_indexer(plain)
        _refuse_off_grid(distinct, found < 0)
        return (found + first)[codes]

    def times(self, ticks: Ints) -> pd.Index:
        if not self.is_calendar:
            return pd.Index(ticks * self.step + int(self.origin))
        first = int(ticks.min(initial=0))
        plain = self._grid(first, int(ticks.max(initial=0)))[ticks - first]
        if self.zone is None:
            return plain
        if not self.on_wall_clock:
            return plain.tz_localize("UTC").tz_convert(self.zone)
        is_summer = np.ones(len(plain), bool)
        return plain.tz_localize(self.zone, ambiguous=is_summer, nonexistent="shift_forward")

    def calendar(self, first: int, last: int) -> Floats:
        """Return the hour, weekday, day of the month and day of the year of a run of ticks."""
        if not self.is_calendar:
            return np.empty((last - first + 1, 0), np.float32)
        times = self.times(np.arange(first, last + 1))
        fields = [times.hour + times.minute / 60, times.day_of_week, times.day, times.day_of_year]
        # What moves faster than the ticks is noise to them.
        is_telling = self._days_per_tick() < np.array([0.9, 6, 27, 360])
        return np.column_stack(fields)[:, is_telling].astype(np.float32)

    def usual_seasons(self) -> list[int]:
        """Return the ticks in a day, a week and a year, the two shortest that make a season."""
        if not self.is_calendar:
            return []
        ticks = np.array([1, 7, 365.25]) / self._days_per_tick()
        is_season = (ticks > 1.9) & (ticks < _LONGEST_SEASON)
        is_season[:2] &= np.abs(ticks - ticks.round())[:2] < 0.05
        return [round(length) for length in ticks[is_season]][:2]

    @property
    def _offset(self) -> Any:
        return (
            pd.DateOffset(months=self.step)
            if self.unit == _MONTHS
            else to_offset(self.unit) * self.step
        )

    def _days_per_tick(self) -> float:
        start = pd.Timestamp(self.origin)
        ticks = 60 if start + self._offset - start < 400 * _DAY else 1
        return float((start + self._offset * ticks - start) / _DAY / ticks)

    def _grid(self, first: int, last: int) -> pd.DatetimeIndex:
        if last - first > _MOST_TICKS:
            raise ValueError(f"The times span more than {_MOST_TICKS:,} steps. Set a coarser freq.")
        start = pd.Timestamp(self.origin).as_unit("us") + self._offset * first
        return pd.date_range(start, periods=last - first + 1, freq=self._offset, unit="us")

    def _plain(self, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
        if (times.tz is None) != (self.zone is None):
            raise ValueError(
                f"The times must have {'a' if self.zone else 'no'} time zone, as in the fit."
            )
        if self.zone:
            times = times.tz_convert(self.zone if self.on_wall_clock else "UTC").tz_localize(None)
        return times.as_unit("us")


def _is_regular_on_wall(local: pd.DatetimeIndex, times: pd.DatetimeIndex, same_series: Any) -> bool:
    wall, real = (len(np.unique(np.diff(index.asi8)[same_series])) for index in (local, times))
    return wall <= real and bool(np.median(np.diff(local.as_unit("s").asi8)) > 3600)


def _calendar_unit(days: pd.DatetimeIndex) -> tuple[str, Ints]:
    """Return the coarsest unit that the distinct days fit, and their numbers in it."""
    months = np.asarray(days.year * 12 + days.month)
    if len(np.unique(months)) == len(days):
        for unit in ("MS", "ME", "BMS", "BME"):
            if all(map(to_offset(unit).is_on_offset, days)):
                return unit, months
        if days.day.nunique() == 1 and days.day[0] <= 28:
            return _MONTHS, months
    numbers = days.to_numpy().astype("datetime64[D]")
    weekdays = set(days.day_of_week)
    if len(weekdays) >= 4 and max(weekdays) < 5 and np.ptp(numbers).astype(int) > 6:
        return "B", np.busday_count(numbers.min(), numbers)
    return "D", numbers.astype(int)


def _step(counts: Ints, same_series: Any, times: pd.Index) -> int:
    gaps = np.diff(counts)[same_series]
    sizes, frequency = np.unique(gaps[gaps > 0], return_counts=True)
    if len(sizes) == 0:
        raise ValueError("No series has two different times.")
    step = int(np.gcd.reduce(sizes))
    if frequency[sizes == step].sum() < 0.05 * frequency.sum():
        usual = sizes[frequency.argmax()]
        phase = counts % usual
        _refuse_off_grid(times, phase != pd.Series(phase).mode()[0])
    return step


def _bin_labels(times: pd.DatetimeIndex, offset: Any, origin: Any = None) -> pd.DatetimeIndex:
    """Label each time with its bin as pandas resamples, counting bins from ``origin``."""
    anchored = times if origin is None else times.insert(0, origin)
    order = np.argsort(anchored, kind="stable")
    is_fixed = origin is not None and isinstance(offset, pd.offsets.Tick)
    counts = (
        pd.Series(0, anchored[order])
        .resample(offset, **({"origin": origin} if is_fixed else {}))
        .size()
    )
    return counts.index.repeat(counts.to_numpy())[np.argsort(order)][len(anchored) - len(times) :]


def _refuse_off_grid(times: pd.Index, is_off: Any) -> None:
    if is_off.any():
        raise ValueError(
            f"Some times are not on the series' regular grid: {first_few(times[is_off], 3)}. "
            "Set freq= (--freq) to resample them."
        )
