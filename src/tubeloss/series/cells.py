"""Check and parse the time and target columns of a long table."""

import numpy as np
import pandas as pd

from tubeloss.data.date_formats import formats_of
from tubeloss.data.times import as_local_days, parse_times
from tubeloss.maths.checks import Floats, Mask, first_few
from tubeloss.series.frequencies import SHORTEST_MONTH, YEAR
from tubeloss.series.opening import DAY
from tubeloss.wording import shown

_STRAY_SHARE, _MOST_STRAYS_OF_FEW = 0.05, 3
_STRAY_STEPS = 20
# The first quarter of 1900. Below that, five digits are more likely to count something.
_LOWEST_PERIOD = 19_001
# By its length alone, no pause under nearly a year is a typing error, and any of five years is.
_PAUSE_DAYS = (330, 5 * 365)


def as_times(cells: pd.Series) -> pd.Index:
    if cells.dtype.kind in "iuf":
        _refuse_cells(cells, ~(cells == cells.round()).fillna(False), "dates or whole numbers")
        return pd.Index(cells.to_numpy("int64"))
    times = parse_times(cells)
    _refuse_cells(cells, cells.isna(), "a time in every row")
    expected = "whole numbers or dates (as text, in ISO 8601 or like 2023Q1 and Jan 2023)"
    _refuse_cells(cells, times.isna(), expected)
    return pd.DatetimeIndex(as_local_days(times, cells))


def periods_in_digits(times: pd.Index) -> list[str]:
    """Return the formats, with the year first, in which all these whole numbers are periods."""
    distinct = times.unique()
    # A counter starts from a round number, such as 200001, and leaves none out.
    is_counter = distinct.min() % 10_000 == 1 and np.ptp(distinct) < len(distinct)
    if is_counter or distinct.min() < _LOWEST_PERIOD:
        return []
    text = pd.Series(distinct).astype(str)
    forms = [form for form in formats_of(text[0]) if form.startswith("%Y%")]
    return [
        f for f in forms if all(parse_times(part, f).notna().all() for part in (text[:99], text))
    ]


def _refuse_periods_in_digits(times: pd.Index) -> None:
    if forms := periods_in_digits(times):
        text = "df[time].astype(str)"
        week = f"pd.to_datetime({text} + '1', format='%G%V%u') for ISO weeks"
        quarter = f"{text}.str[:4] + 'Q' + {text}.str[-1] for quarters"
        ways = (
            {"%Y%V": week, "%Y%q": quarter}.get(form, f"pd.to_datetime({text}, format={form!r})")
            for form in forms
        )
        raise ValueError(
            f"Times such as {times.max()} look like periods, and as whole numbers they would count "
            f"on past the end of a year. Convert them with {', or '.join(ways)}. If they do count "
            f"steps, subtract {times.min() - 1}."
        )


def holds_time(cells: pd.Series) -> Mask:
    """Say which cells `as_times` would take."""
    if cells.dtype.kind in "iuf":
        return (cells == cells.round()).fillna(False).to_numpy(bool)
    return parse_times(cells).notna().to_numpy()


def refuse_stray_times(times: pd.Index, earlier: pd.Index | None = None) -> None:
    """Refuse a few times that lie further from all others than those span, as a wrong year does.

    Without ``earlier`` times, also refuse whole numbers that spell periods, such as 202312.
    """
    distinct = times.unique()
    if earlier is None and distinct.dtype.kind == "i":
        _refuse_periods_in_digits(distinct)
    new = _numbers(distinct)
    numbers = np.unique(new if earlier is None else np.r_[new, _numbers(earlier)])
    count = len(numbers)
    few = max(min(_MOST_STRAYS_OF_FEW, count // 4), int(_STRAY_SHARE * count))
    if few == 0:
        return
    gaps, span = np.diff(numbers), numbers[-1 - few] - numbers[few]
    longest_pause = np.clip(span, *_PAUSE_DAYS) if isinstance(times, pd.DatetimeIndex) else 3 * span
    far = np.flatnonzero(gaps > max(longest_pause, _STRAY_STEPS * np.median(gaps)))
    first = numbers[far[far < few].max(initial=-1) + 1]
    last = numbers[far[far >= count - 1 - few].min(initial=count - 1)]
    is_stray = (new < first) | (new > last)
    if isinstance(times, pd.DatetimeIndex):
        is_stray |= np.isin(new, _ends_that_fit_a_hole(numbers))
    if is_stray.any():
        raise ValueError(
            f"Some times lie far from all others: {first_few(map(shown, distinct[is_stray]), 3)}. "
            "Correct them if they are mistyped, or leave them out."
        )


def _ends_that_fit_a_hole(days: Floats) -> list[float]:
    """Return a lone first or last time that, in another year, is the only one its series lacks."""
    gaps = np.diff(days)
    step = float(np.median(gaps))
    holes = 1 + np.flatnonzero(gaps[1:-1] > 1.5 * step)
    if len(holes) != 1 or gaps[holes[0]] > 2.5 * step:
        return []
    lacking = days[holes[0]] + gaps[holes[0]] / 2
    ends = days[[0, -1]][gaps[[0, -1]] > max(2.5 * step, SHORTEST_MONTH)]
    years = (ends - lacking) / YEAR
    return ends[(abs(years - years.round()) * YEAR < 3) & (years.round() != 0)].tolist()


def _numbers(times: pd.Index) -> Floats:
    """Return dates as days, and integers as they are."""
    if isinstance(times, pd.DatetimeIndex):
        return times.as_unit("us").asi8 / DAY
    return times.to_numpy(float)


def as_values(cells: pd.Series) -> Floats:
    y = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    _refuse_cells(cells, ~np.isfinite(y) & cells.notna(), "finite numbers")
    return y


def _refuse_cells(cells: pd.Series, is_bad: pd.Series, expected: str) -> None:
    if is_bad.any():
        rows = first_few(f"{row} ({cell})" for row, cell in cells[is_bad].items())
        raise ValueError(f"Column {cells.name!r} must hold {expected}, but see rows {rows}.")
