"""Dates as people type them."""

import re
import warnings
from collections.abc import Callable
from datetime import datetime

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tubeloss.data.times import ISO, ISO_DATE
from tubeloss.series.clock import Clock

Cost = Callable[[pd.Series], float]

_FEWEST_IN_A_SERIES = 13
_NEARLY_WHOLE = 1.2
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*"
LIKE_A_DATE = (
    rf"(?:\d{{1,4}}(?:[-/.]\d\d?[-/.]|[- ]{_MONTH}[- ])\d\d|\d{{4}}/\d\d?/\d"
    rf"|{_MONTH} \d\d?, \d{{4}}).*"
)
# pandas guesses neither two-digit years nor a twelve-hour clock.
_DAYS = ["%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d/%b/%y", "%d/%m/%Y", "%m/%d/%Y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]


def like_a_period(text: pd.Series) -> pd.Series:
    """Say which texts could be a date or a period, in any spelling. A year is one too."""
    pattern = rf"{LIKE_A_DATE}|(?:{_MONTH}|[QWM]|CW|KW|FY|[-/. ]|\d)*\d\d(?:{_MONTH}|[QWM\d/. -])*"
    return text.astype(str).str.strip().str.fullmatch(pattern).fillna(False).astype(bool)


def likely_formats(example: str) -> list[str]:
    if ISO_DATE.fullmatch(example):
        return [ISO]
    spelled = (day.replace("/", mark) + time for day in _DAYS for mark in "/.-" for time in _TIMES)
    if common := [form for form in spelled if _fits(example, form)]:
        return common
    orders = [False] if example[:4].isdigit() else [True, False]
    with warnings.catch_warnings(action="ignore"):  # pandas warns when only one order fits.
        guesses = [guess_datetime_format(example[:100], dayfirst=order) for order in orders]
    return list(dict.fromkeys(guess for guess in guesses if guess)) or [ISO]


def _fits(example: str, form: str) -> bool:
    try:
        datetime.strptime(example, form)
    except ValueError:
        return False
    return True


def order_of(form: str) -> str:
    """Return the order of day, month and year in a format, such as "dmy"."""
    return "".join(re.findall("%([dmbyY])", form)).lower().replace("b", "m")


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
