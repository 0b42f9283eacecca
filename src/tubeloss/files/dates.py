"""Dates as people type them."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tubeloss.parts.columns import ISO_DATE
from tubeloss.series.clock import Clock

Cost = Callable[[pd.Series], float]

ISO = "ISO8601"
_FEWEST_IN_A_SERIES = 13
_NEARLY_WHOLE = 1.2
LIKE_A_DATE = r"(?:\d{1,4}(?:[-/.]\d\d?[-/.]|[- ][A-Za-z]{3,9}[- ])\d{2}|\d{4}/\d\d?/\d).*"


def likely_formats(example: str) -> list[str]:
    if ISO_DATE.fullmatch(example):
        return [ISO]
    orders = [False] if example[:4].isdigit() else [True, False]
    with warnings.catch_warnings(action="ignore"):  # pandas warns when only one order fits.
        guesses = [guess_datetime_format(example[:100], dayfirst=order) for order in orders]
    return list(dict.fromkeys(guess for guess in guesses if guess)) or [ISO]


def is_day_first(form: str) -> bool | None:
    return form.index("%d") < form.index("%m") if "%d" in form and "%m" in form else None


def parse_dates(text: pd.Series, form: str) -> pd.Series:
    """Return times in UTC without a zone, and NaT where a cell does not fit the format."""
    codes, distinct = pd.factorize(text)
    times = pd.to_datetime(distinct.to_numpy(object), format=form, errors="coerce", utc=True)
    values = np.append(times.tz_localize(None).to_numpy(), np.datetime64("NaT"))
    return pd.Series(values[codes], text.index, name=text.name)


def gappiness(dates: pd.Series) -> float:
    """Return the steps that the dates span for each one of them: about 1 in a regular series."""
    times = pd.DatetimeIndex(dates.dropna().unique()).sort_values()
    try:
        clock = Clock.infer(times, np.zeros(len(times), int))
        return float(np.ptp(clock.ticks(times)) / len(times))
    except ValueError:
        return np.inf


def unless_regular(dates: pd.Series) -> float:
    """A table's dates need not be a series, so only a long and nearly whole one is evidence."""
    is_series = dates.nunique() >= _FEWEST_IN_A_SERIES and gappiness(dates) < _NEARLY_WHOLE
    return 1.0 if is_series else np.inf
