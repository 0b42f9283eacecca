"""The one parser of dates and times, for tables, series and files."""

import re
from datetime import tzinfo
from zoneinfo import ZoneInfo

import pandas as pd

ISO = "ISO8601"
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
# A time of day, and then its offset from UTC.
WITH_OFFSET = r"^(.*:[\d.]+) ?(Z|UTC|[-+]\d\d(?::?\d\d)?)$"


def parse_times(cells: pd.Series, form: str = ISO) -> pd.Series:
    """Return timestamps, with NaT where a cell is empty or does not fit the format.

    Times keep their zone or offset. Text with several offsets names no zone, and goes to UTC.
    """
    if isinstance(cells.dtype, pd.PeriodDtype):
        return cells.dt.to_timestamp()
    if cells.dtype.kind == "M":
        return pd.Series(pd.DatetimeIndex(cells), cells.index, name=cells.name)
    codes, distinct = pd.factorize(cells)
    text = pd.Series(distinct.to_numpy(object)).map(str).astype(object)
    is_mixed = text.str.extract(WITH_OFFSET)[1].nunique(dropna=False) > 1
    times = pd.to_datetime(text, format=form, errors="coerce", utc=is_mixed)
    return pd.Series(times.array.take(codes, allow_fill=True), cells.index, name=cells.name)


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
