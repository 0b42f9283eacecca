"""What a user's ``freq`` means: its pandas offset, and how that divides time into bins."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from tubeloss.series.opening import DAY, WEEK

# Whole months from a day that is neither first nor last; pandas has no name for that.
MONTHS = "months"
# In days.
SHORTEST_MONTH, YEAR = 28, 365.25
# Days in a tick, from which a season of 12 or 4 ticks stands for the year, and dates for nothing.
MONTHLY_TICK = 20
_MONTHS_IN = {"years": 12, "months": 1}
_NAMES = {"weeks": "7D", "days": "D", "hours": "h", "minutes": "min", "seconds": "s"}
_LABELLED_BY_END = ("W", "ME", "QE", "YE", "BME", "BQE", "BYE")


def checked_offset(freq: Any, times: pd.DatetimeIndex) -> Any:
    """Return ``freq`` as an offset that steps forward regularly from the first of ``times``."""
    offset = None
    with suppress(ValueError, TypeError, NotImplementedError):
        given = to_offset(freq)
        named = _named(given) if type(given) is pd.DateOffset else given
        if named.n > 0 and (type(named) is pd.DateOffset or named.rule_code != "ns"):
            offset = named
    if offset is None:
        raise ValueError(
            "freq must be a pandas frequency that steps forward, such as 'h', 'D', 'W' or 'MS'; "
            f"got {freq!r}."
        )
    if type(offset) is not pd.DateOffset or times.min().day <= SHORTEST_MONTH:
        return offset
    if times.is_month_end.all():
        return pd.offsets.MonthEnd(offset.months)
    raise ValueError(
        f"freq={freq!r} cannot count months from {times.min():%Y-%m-%d}, as some months lack that "
        "day. Use 'MS' or 'ME'."
    )


def unit_and_step(offset: Any) -> tuple[str, int, Any]:
    """Return an offset's name and multiple, and the offset itself if those do not describe it."""
    if type(offset) is pd.DateOffset:
        return MONTHS, offset.months, None
    with suppress(ValueError):
        if offset.rule_code != "C" and to_offset(offset.rule_code) * offset.n == offset:
            return offset.rule_code, offset.n, None
    return offset.rule_code, offset.n, offset


def fixed_length(offset: Any) -> int | None:
    """Return the microseconds in an offset that always has the same."""
    return offset.nanos // 1000 if isinstance(offset, pd.offsets.Tick | pd.offsets.Day) else None


def is_labelled_by_end(offset: Any) -> bool:
    """Say whether pandas names a bin after its last day, as it does weeks and month ends."""
    return type(offset) is not pd.DateOffset and offset.rule_code.split("-")[0] in _LABELLED_BY_END


def first_label(offset: Any, first: pd.Timestamp) -> pd.Timestamp:
    """Return the label of the bin that pandas would begin with."""
    midnight = first.normalize()
    if length := fixed_length(offset):
        return first - (first - midnight) % pd.Timedelta(microseconds=length)
    return offset.rollforward(midnight) if is_labelled_by_end(offset) else offset.rollback(midnight)


def business_hours(offset: Any, first: pd.Timestamp) -> tuple[pd.Timestamp, int, list[int]]:
    """Return the business hour that ``first`` falls to, a step, and the week's open slots."""
    week = pd.Timedelta(microseconds=WEEK)
    hours = pd.date_range(first.normalize() - 2 * week, first + week, freq=offset, unit="us")
    origin = hours[hours <= first][-1]
    places = (hours[(hours >= origin) & (hours < origin + week)] - origin).asi8
    hour = DAY // 24
    if offset.n != 1 or getattr(offset, "holidays", None) or np.any(places % hour):
        raise ValueError(
            f"freq must be single, whole business hours without holidays; got {offset!r}. "
            "Without freq, opening hours are inferred from the rows."
        )
    return origin, hour, (places // hour).tolist()


def _named(offset: Any) -> Any:
    """Return a plain ``DateOffset`` of one unit as a named frequency, or as whole months."""
    ((unit, count),) = (offset.kwds or {"days": 1}).items()
    count *= offset.n
    if unit in _MONTHS_IN and count > 0:
        return pd.DateOffset(months=count * _MONTHS_IN[unit])
    if unit not in _NAMES:
        raise ValueError(f"{offset} is not a step.")
    return to_offset(_NAMES[unit]) * count
