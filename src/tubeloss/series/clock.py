"""The regular grid of times that a table's series lie on. Its points are numbered as ticks."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from tubeloss.caching import cached_property
from tubeloss.data.times import zone_key, zone_name
from tubeloss.maths.checks import Floats, Ints, Mask, check_count, first_few
from tubeloss.series.frequencies import (
    MONTHS,
    YEAR,
    business_hours,
    checked_offset,
    first_label,
    fixed_length,
    is_labelled_by_end,
    unit_and_step,
)
from tubeloss.series.opening import DAY, WEEK, find_open_slots
from tubeloss.storage.records import require, stored

_MOST_TICKS = 20_000_000
_DAY = pd.Timedelta(days=1)
_INTEGER = "integer"
_LONGEST_SEASON = 700


@stored("clock")
@dataclass(frozen=True)
class Clock:
    """Tick 0 is ``origin``, and a tick is ``step`` times the pandas frequency ``unit``.

    On the wall clock, ticks keep their local time when daylight saving changes. With
    ``open_slots``, only those steps of each week from the origin are ticks.
    """

    origin: str
    unit: str
    step: int
    zone: str | None = None
    on_wall_clock: bool = True
    open_slots: list[int] = field(default_factory=list)
    # A frequency that its name does not describe, such as business days with holidays.
    custom_offset: Any = None

    @classmethod
    def infer(cls, times: pd.Index, series: Ints, find_closed_times: bool = False) -> "Clock":
        """Find the coarsest grid through ``times``, which are sorted within each series."""
        same_series = series[1:] == series[:-1]
        if not isinstance(times, pd.DatetimeIndex):
            return cls(str(times.min()), _INTEGER, _step(times.to_numpy(), same_series, times))
        zone, local = _zone(times), times.tz_localize(None)
        codes, distinct = pd.factorize(local)
        days = distinct.normalize()
        unit, counts = _calendar_unit(days) if (distinct - days).nunique() == 1 else ("us", None)
        # An hour that a clock change repeats has no slot of its own.
        if find_closed_times and unit in ("us", "D", "B") and len(distinct) == times.nunique():
            step = int(np.gcd.reduce(np.diff(local.as_unit("us").asi8)[same_series]))
            slots = find_open_slots(np.sort(distinct.as_unit("us").asi8), step) if step else []
            if slots:
                return cls(local.min().isoformat(), "us", step, zone, open_slots=slots)
        if counts is None:
            # Hours follow real time; coarser steps, such as six hours, often follow the wall.
            on_wall = zone is None or _is_regular_on_wall(local, times, same_series)
            seconds = (local if on_wall else times).as_unit("us").asi8
            origin = local.min() if on_wall else times.min().tz_convert("UTC").tz_localize(None)
            return cls(origin.isoformat(), "us", _step(seconds, same_series, times), zone, on_wall)
        return cls(local.min().isoformat(), unit, _step(counts[codes], same_series, times), zone)

    @classmethod
    def at(cls, freq: Any, times: pd.Index) -> "Clock":
        """Return the grid of a given frequency, beginning with the bin of the first time."""
        if not isinstance(times, pd.DatetimeIndex):
            return cls(str(times.min()), _INTEGER, check_count("With integer times, freq", freq))
        zone, local = _zone(times), times.tz_localize(None)
        offset, first = checked_offset(freq, local), local.min()
        if isinstance(offset, pd.offsets.BusinessHour):
            origin, step, slots = business_hours(offset, first)
            return cls(origin.isoformat(), "us", step, zone, open_slots=slots)
        origin, (unit, step, custom) = first_label(offset, first), unit_and_step(offset)
        on_wall = zone is None or unit not in ("h", "min", "s", "ms", "us")
        if not on_wall:
            origin -= times[local.argmin()].utcoffset()
        return cls(origin.isoformat(), unit, step, zone, on_wall, custom_offset=custom)

    def check(self) -> None:
        slots = self.open_slots
        require(self.step >= 1, "the step of a clock")
        is_week = slots[:1] == [0] and (np.diff([*slots, WEEK / self.step]) > 0).all()
        require(is_week or not slots, "the open slots of a clock")
        require(isinstance(self.custom_offset, pd.offsets.BaseOffset | None), "a frequency")

    @property
    def is_calendar(self) -> bool:
        return self.unit != _INTEGER

    def ticks(self, times: pd.Index, resample: bool = False) -> Ints:
        """Number the times. With ``resample``, a time between ticks goes to its bin's."""
        ticks, rest = self._locate(times, resample)
        if not resample:
            if (is_closed := self._is_past_closing(rest)).any():
                raise ValueError(
                    "Some times are on days or at hours that had no rows in the fit: "
                    f"{first_few(times[is_closed].unique(), 3)}. Leave them out, or fit again."
                )
            _refuse_off_grid(times, rest != 0)
        return ticks

    def is_on_grid(self, times: pd.Index) -> Mask:
        return self._locate(times)[1] == 0

    def is_closed(self, times: pd.Index) -> Mask:
        """Say which times lie outside the opening hours or the business days."""
        return self._is_past_closing(self._locate(times)[1])

    def times(self, ticks: Ints) -> pd.Index:
        if not self.is_calendar:
            return pd.Index(ticks * self.step + int(self.origin))
        plain = self._plain_times(ticks)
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
        days = self.step / DAY if self.open_slots else self.days_per_tick()
        is_telling = days < np.array([0.9, 6, 27, 360])
        return np.column_stack(fields)[:, is_telling].astype(np.float32)

    def usual_seasons(self) -> list[int]:
        """Return the ticks in a day, a week and a year, the two shortest that make a season."""
        if not self.is_calendar:
            return []
        ticks = np.array([1, 7, YEAR]) / self.days_per_tick()
        if self.open_slots:
            week = self._plain_times(np.arange(len(self.open_slots)))
            per_day = week.day_of_week.value_counts()
            # Days of different lengths repeat only with the week.
            ticks[0] = per_day.iloc[0] if len(per_day) > 1 and per_day.nunique() == 1 else 0
        is_season = (ticks > 1.9) & (ticks < _LONGEST_SEASON)
        is_season[:2] &= np.abs(ticks - ticks.round())[:2] < 0.05
        return [round(length) for length in ticks[is_season]][:2]

    @cached_property
    def _offset(self) -> Any:
        if self.custom_offset is not None:
            return self.custom_offset
        if self.unit == MONTHS:
            return pd.DateOffset(months=self.step)
        return to_offset(self.unit) * self.step

    @cached_property
    def _start(self) -> pd.Timestamp:
        return pd.Timestamp(self.origin).as_unit("us")

    @cached_property
    def _cycle(self) -> tuple[int, Ints] | None:
        """The microseconds after which the grid repeats, if it does, and its ticks within them."""
        if self.open_slots:
            return WEEK, np.array(self.open_slots) * self.step
        length = fixed_length(self._offset)
        return (length, np.zeros(1, int)) if length else None

    def days_per_tick(self) -> float:
        if self._cycle:
            return self._cycle[0] / DAY / len(self._cycle[1])
        start = self._start
        ticks = 60 if start + self._offset - start < 400 * _DAY else 1
        return float((start + self._offset * ticks - start) / _DAY / ticks)

    def _locate(self, times: pd.Index, resample: bool = False) -> tuple[Ints, Ints]:
        """Return the tick at or before each time, or its bin's, and how far past that it is."""
        if isinstance(times, pd.DatetimeIndex) != self.is_calendar:
            kind = "dates" if self.is_calendar else "integers"
            raise ValueError(f"The times must be {kind}, as they were in the fit.")
        if not self.is_calendar:
            return np.divmod(times.to_numpy() - int(self.origin), self.step)
        codes, distinct = pd.factorize(times)
        plain = self._plain(distinct)
        rough = np.asarray((plain - self._start) / _DAY) / self.days_per_tick()
        _refuse_long(np.ptp(np.r_[0, rough]))
        if self._cycle:
            length, within = self._cycle
            cycles, rest = np.divmod((plain - self._start).asi8, length)
            places = np.searchsorted(within, rest, "right") - 1
            return (cycles * len(within) + places)[codes], (rest - within[places])[codes]
        # A rough length of a tick bounds the stretch of the grid to look in.
        margin = 0.02 if self.custom_offset is None else 0.5
        ends = (rough.min(), rough.max()) if len(rough) else (0, 0)
        first = int(ends[0] - margin * abs(ends[0])) - 3
        grid = self._grid(first, int(ends[1] + margin * abs(ends[1])) + 3)
        if resample and is_labelled_by_end(self._offset):
            places = grid.normalize().searchsorted(plain.normalize())
        else:
            places = grid.searchsorted(plain, "right") - 1
        return (places + first)[codes], (plain - grid[places]).asi8[codes]

    def _is_past_closing(self, rest: Ints) -> Mask:
        if self.open_slots:
            return rest >= self.step
        return (rest >= DAY) & (self.unit in ("B", "C") and self.step == 1)

    def _plain_times(self, ticks: Ints) -> pd.DatetimeIndex:
        if self._cycle:
            length, within = self._cycle
            cycles, places = np.divmod(ticks.astype("int64"), len(within))
            return self._start + pd.TimedeltaIndex(
                (cycles * length + within[places]).view("m8[us]")
            )
        first, last = (int(ticks.min()), int(ticks.max())) if len(ticks) else (0, 0)
        return self._grid(first, last)[ticks - first]

    def _grid(self, first: int, last: int) -> pd.DatetimeIndex:
        _refuse_long(last - first)
        start = self._start + self._offset * first
        return pd.date_range(start, periods=last - first + 1, freq=self._offset, unit="us")

    def _plain(self, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
        if (times.tz is None) != (self.zone is None):
            raise ValueError(
                f"The times must have {'a' if self.zone else 'no'} time zone, as in the fit."
            )
        if self.zone:
            times = times.tz_convert(self.zone if self.on_wall_clock else "UTC").tz_localize(None)
        return times.as_unit("us")


def _zone(times: pd.DatetimeIndex) -> str | None:
    if times.tz is not None and not zone_key(times.tz) and times.tz.utcoffset(None) is None:
        raise ValueError(
            f"The time zone {times.tz} has no name to look up its clock changes by. Convert the "
            "times to a named one, as in .dt.tz_convert('Europe/Berlin')."
        )
    return zone_name(times)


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
            return MONTHS, months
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


def _refuse_long(steps: float) -> None:
    if steps > _MOST_TICKS:
        raise ValueError(f"The times span more than {_MOST_TICKS:,} steps. Set a coarser freq.")


def _refuse_off_grid(times: pd.Index, is_off: Any) -> None:
    if is_off.any():
        found = first_few(times[is_off].unique(), 3)
        raise ValueError(
            f"Some times are not on the series' regular grid: {found}. "
            "Set freq= (--freq) to resample them."
        )
