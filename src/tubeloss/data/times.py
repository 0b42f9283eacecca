"""The one parser of dates and times, for tables, series and files."""

import re
from datetime import tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from tubeloss.data.date_formats import formats_of, is_plain
from tubeloss.data.periods import (
    USUAL_LAST_YEAR,
    has_short_year,
    in_century,
    is_period_format,
    parse_periods,
)

ISO = "ISO8601"
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_ISO_MONTH = re.compile(r"(19|20)\d\d-\d\d")
# A time of day, and then its offset from UTC.
_WITH_OFFSET = r"^(.*:[\d.]+(?: ?[AP]M)?) ?(Z|UTC|[-+]\d\d(?::?\d\d)?)$"
_MOST_SPELLINGS = 4


def parse_times(cells: pd.Series, form: str = ISO, last_year: int = USUAL_LAST_YEAR) -> pd.Series:
    """Return timestamps, with NaT where a cell is empty or does not fit the format.

    `ISO` also takes periods that have only one reading, such as 2023Q1 and Jan 2023. Two-digit
    years fall in the century that ends with ``last_year``. Times keep their zone or offset. Text
    with several offsets names no zone, and goes to UTC.
    """
    if isinstance(cells.dtype, pd.PeriodDtype):
        return cells.dt.to_timestamp()
    if cells.dtype.kind == "M":
        return pd.Series(pd.DatetimeIndex(cells), cells.index, name=cells.name)
    codes, distinct = pd.factorize(cells)
    text = pd.Series(list(map(str, distinct.to_numpy(object))), dtype=object)
    if is_period_format(form):
        times = parse_periods(text, form, last_year)
    else:
        is_mixed = text.str.extract(_WITH_OFFSET)[1].nunique(dropna=False) > 1
        times = pd.to_datetime(text, format=form, errors="coerce", utc=is_mixed)
        if has_short_year(form):
            times = _in_century(times, last_year)
        elif form == ISO and times.hasnans and times.dt.tz is None:
            times = _with_plain_periods(times, text)
    return pd.Series(times.array.take(codes, allow_fill=True), cells.index, name=cells.name)


def are_times(text: pd.Series) -> bool:
    """Say whether all these texts are dates or periods that need no format to be given."""
    first = text.iloc[0]
    is_like_one = ISO_DATE.fullmatch(first) or _ISO_MONTH.fullmatch(first) or _plain_formats(first)
    return bool(is_like_one) and not parse_times(text).hasnans and not are_seasons(text)


def are_seasons(text: pd.Series) -> bool:
    """Say whether several texts each name a year and the next, as 2009-10 and 2010-11 do."""
    matches = map(re.compile(r"\d\d(\d\d)[-/](\d\d)").fullmatch, text)
    return len(text) > 1 and all(
        match and (int(match[1]) + 1) % 100 == int(match[2]) for match in matches
    )


def as_local_days(times: pd.Series, cells: pd.Series) -> pd.Series:
    """Drop the offsets of days at one local time, if they change with the season.

    Such days are regular only locally. ``cells`` are the texts that ``times`` were read from.
    """
    if cells.dtype.kind == "M" or str(times.dt.tz) != "UTC":
        return times
    offsets = cells.astype(str).str.extract(_WITH_OFFSET)[1].str.replace("UTC", "Z")
    if offsets.hasnans or offsets.nunique() < 2:
        return times
    ahead = {text: pd.Timestamp(f"2000-01-01 00:00{text}").utcoffset() for text in set(offsets)}
    local = times.dt.tz_localize(None) + pd.to_timedelta(offsets.astype(object).map(ahead))
    return local if (local - local.dt.normalize()).nunique() == 1 else times


def _plain_formats(text: str) -> list[str]:
    return [form for form in formats_of(text) if is_plain(form) and is_period_format(form)]


def _with_plain_periods(times: pd.Series, text: pd.Series) -> pd.Series:
    left = text[times.isna()].str.strip()
    for _ in range(_MOST_SPELLINGS):
        for form in _plain_formats(left.iloc[0]) if len(left) else []:
            found = parse_periods(left, form).dropna()
            times, left = times.dt.as_unit("us").fillna(found), left.drop(found.index)
        left = left[1:] if len(left) and not _plain_formats(left.iloc[0]) else left
    return times


def _in_century(times: pd.Series, last_year: int) -> pd.Series:
    years = times.dt.year.to_numpy(float)
    shifts = np.nan_to_num(in_century(years % 100, last_year) - years)
    for shift in np.unique(shifts[shifts != 0]):
        times = times.mask(shifts == shift, times + pd.DateOffset(years=int(shift)))
    return times


def zone_name(times: pd.DatetimeIndex) -> str | None:
    """Return the zone's name or, if it has none, the first time's offset."""
    if times.tz is None:
        return None
    offset = times.dropna()[0].strftime("%z")
    return zone_key(times.tz) or ("UTC" if offset == "+0000" else f"{offset[:3]}:{offset[3:]}")


def zone_key(zone: tzinfo) -> str | None:
    """Return a name such as "Europe/Berlin" for a zone of zoneinfo, pytz or dateutil."""
    if key := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(key)
    # dateutil keeps only the path of the zone's file.
    key = str(getattr(zone, "_filename", "")).replace("\\", "/").rpartition("zoneinfo/")[2]
    try:
        return ZoneInfo(key).key
    except (ValueError, KeyError, OSError):
        return None


def on_wall_clock(times: pd.Series, zone: str | None) -> pd.Series:
    """Return what a clock in ``zone`` showed. Times without a zone stay as they are."""
    return times if times.dt.tz is None else times.dt.tz_convert(zone).dt.tz_localize(None)
