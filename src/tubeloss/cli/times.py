"""A series' times, from one column of a file or from several."""

import pandas as pd

from tubeloss.cli.roles import listed_names
from tubeloss.data.date_parts import part_numbers, unit_in_name
from tubeloss.data.periods import in_century, last_year_for, starts_of
from tubeloss.data.times import ISO_DATE, parse_times
from tubeloss.files.date_columns import WHOLE_NUMBER, is_named_as_time
from tubeloss.files.numbers import matches
from tubeloss.files.values import Reader, refuse_cells
from tubeloss.maths.checks import first_few

# From 1982 to 2064.
_EXCEL_DAY, _EXCEL_EPOCH = r"[345]\d{4}(\.\d+)?", pd.Timestamp("1899-12-30")
_CLOCK = r"^(\d\d?)(?::([0-5]\d)(?::([0-5]\d))?)?$"


def time_columns(reader: Reader, name: str) -> list[str]:
    """Return the file's columns that make up the time: one, or several such as "year,month"."""
    return listed_names(name, reader.names)


def times_in(reader: Reader, name: str, after: pd.Series | None = None) -> pd.Series:
    """Return whole numbers or dates, in the reading that gives a regular series.

    ``after`` holds the times of the history that this file goes on from.
    """
    names = time_columns(reader, name)
    if len(reader.cells) == 0:
        raise ValueError("The table has a header but no rows.")
    counts_steps = after is not None and after.dtype.kind in "iuf"
    history = None if after is None or counts_steps else parse_times(pd.Series(after)).dropna()
    if len(names) == 1:
        return _from_column(reader, names[0], history, counts_steps)
    days = [each for each in names if reader.has_stored_dates(each) or reader.shows_dates(each)]
    if len(names) == 2 and len(days) == 1:
        clock = next(each for each in names if each not in days)
        day = reader.dates(
            days[0], is_series=True, after=None if history is None else history.dt.normalize()
        )
        return (day + _time_of_day(reader, clock)).rename(name)
    return _from_parts(reader, names, history).rename(name)


def _from_column(
    reader: Reader, name: str, history: pd.Series | None, counts_steps: bool
) -> pd.Series:
    if reader.has_stored_dates(name):
        return reader.dates(name)
    text = reader.text(name)
    if not reader.conventions.given_date_format and matches(text, ISO_DATE.pattern).all():
        return text.astype(object)  # The forecaster parses these itself, with their offsets.
    if not counts_steps and (days := _excel_days(reader, name, text, history)) is not None:
        return days
    are_whole = matches(text, WHOLE_NUMBER).sum() > text.count() / 2
    if are_whole and history is None and (counts_steps or not reader.holds_times(name)):
        return reader.numbers(name)
    return reader.dates(name, is_series=True, after=history)


def _excel_days(
    reader: Reader, name: str, text: pd.Series, history: pd.Series | None
) -> pd.Series | None:
    """Return dates if the cells are plainly Excel's day numbers, as a lost format leaves them."""
    if reader.conventions.given_date_format or not matches(text.dropna(), _EXCEL_DAY).all():
        return None
    days = (_EXCEL_EPOCH + pd.to_timedelta(reader.numbers(name), unit="D")).dt.round("s")
    if history is not None:  # 42023 may also be April 2023, if the history was written so.
        trained = reader.conventions.in_training.get("date_formats", {}).get(name)
        return None if trained and parse_times(text, trained).notna().all() else days
    are_months = days.nunique() > 2 and (days.dt.is_month_start | days.dt.is_month_end).all()
    return days if (are_months or is_named_as_time(name)) and not reader.holds_times(name) else None


def _time_of_day(reader: Reader, name: str) -> pd.Series:
    text = reader.text(name)
    is_hour = unit_in_name(name) == "hour"
    pattern = _CLOCK if is_hour else f"(?=.*:){_CLOCK}"
    fields = text.astype(object).str.extract(pattern).astype(float)
    expected = "times of day such as 14:30, or be named hour"
    refuse_cells(name, text, text.notna() & ~(fields[0] <= 24), expected)
    return pd.to_timedelta(fields[0] * 3600 + fields[[1, 2]].fillna(0) @ [60, 1], unit="s")


def _from_parts(reader: Reader, names: list[str], history: pd.Series | None) -> pd.Series:
    cells = pd.DataFrame({name: reader.text(name) for name in names})
    units = reader.conventions.time_units(cells)
    if "year" not in units:
        raise ValueError(f"--time {','.join(names)} lacks a column with the year.")
    numbers = pd.DataFrame(index=cells.index)
    for unit, (name, text) in zip(units, cells.items(), strict=True):
        numbers[unit] = part_numbers(text, unit)
        refuse_cells(name, text, text.notna() & numbers[unit].isna(), f"the {unit}")
    parts = {unit: numbers[unit].to_numpy() for unit in units}
    parts["year"] = in_century(parts["year"], last_year_for(parts["year"], history))
    times = pd.Series(starts_of(parts), numbers.index)
    if len(bad := numbers[times.isna() & numbers.notna().all(axis=1)]):
        rows = (
            f"{row} ({', '.join(f'{unit} {number:g}' for unit, number in cells.items())})"
            for row, cells in bad[:10].iterrows()
        )
        weeks = " Weeks are ISO weeks, and most years have 52." * ("week" in units)
        raise ValueError(
            f"Some times in {' and '.join(map(repr, names))} do not exist: see rows "
            f"{first_few(rows, 3)}.{weeks}"
        )
    return times
