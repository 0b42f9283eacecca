"""Tell a column of dates or periods from one of steps, codes or amounts."""

import re

import numpy as np
import pandas as pd

from tubeloss.data.date_formats import has_word, is_plain, name_words
from tubeloss.data.periods import DECIMAL, units_of
from tubeloss.data.times import ISO, parse_times
from tubeloss.files.dates import (
    MOSTLY,
    NEARLY_REGULAR,
    REGULAR,
    Reading,
    distinct,
    fitting_formats,
    gappiness,
    is_a_series,
    is_digits,
    likely_formats,
    may_lack_its_year,
)
from tubeloss.series.cells import periods_in_digits

WHOLE_NUMBER = r"-?\d+(\.0*)?"
_RECORDED_YEARS = (1800, 2100)
# A quick test that most amounts and labels fail. A decimal number needs a year on one side.
_MAY_BE_A_DATE = (
    r"\d{5,14}|\d{4}[.,]\d\d?|\d{1,3}[.,](2|19\d\d?|20\d\d?)"
    r"|.*[^\d.,].*\d.*|.*\d[^\d.,].*|\d+\.\d+\..*"
)
_TIME_WORDS = {"date", "datum", "fecha", "dt", "ds", "time", "period", "periode", "ym", "yearmonth"}
_TIME_WORDS |= {"yearweek", "yyyymm", "yyyyww", "yyyymmdd", "calmonth", "calweek", "calday"}
_TIME_WORDS |= {"month", "week", "quarter", "day", "monat", "woche", "kw"}
_CODE_WORDS = {"id", "no", "nr", "number", "code", "zip", "postcode", "sku", "version", "ref"}


def are_step_numbers(text: pd.Series) -> bool:
    """Say whether these distinct whole numbers count steps or years, and spell no periods."""
    numbers = pd.to_numeric(text[text.str.fullmatch(WHOLE_NUMBER)]).astype(float)
    if numbers.abs().max() < 1e15 and periods_in_digits(pd.Index(numbers.astype("int64"))):
        return False
    as_numbers = gappiness(numbers.clip(-1e18, 1e18).astype("int64"))
    if as_numbers < REGULAR:
        return True
    # Many short numbers spell some period by chance, so those must make a nearly whole series.
    most = NEARLY_REGULAR if numbers.max() < 10_000 else np.inf
    for form in fitting_formats(text, likely_formats(text)):
        times = Reading.of(text, form).times
        fits = times.count() > MOSTLY * len(text) and len(units_of(form)) > 1
        if (
            fits
            and form not in DECIMAL
            and gappiness(times) < min(most, as_numbers / NEARLY_REGULAR)
        ):
            return False
    return True


def are_plainly_dates(name: str, sample: pd.Series) -> bool:
    """Say whether a column that no option names holds dates, going by a sample of its texts."""
    if len(sample) == 0 or sample.str.fullmatch(_MAY_BE_A_DATE).mean() < MOSTLY:
        return False
    words = set(name_words(name))
    is_code = bool(words & _CODE_WORDS) and "date" not in words
    forms, texts = likely_formats(sample), distinct(sample)
    # Cells in several of these are dates all the same, and the misfits are refused by row.
    clear = [f for f in forms if _is_day(f) or (is_plain(f) and units_of(f)[1:] and not is_code)]
    if clear and np.any([parse_times(sample, f).notna() for f in clear], axis=0).mean() >= MOSTLY:
        return True
    is_named_so = is_named_as_time(name)
    return not is_code and any(_are_periods(texts, f, is_named_so) for f in forms if f not in clear)


def is_named_as_time(name: str) -> bool:
    return not _TIME_WORDS.isdisjoint(name_words(name))


def _is_day(form: str) -> bool:
    return form == ISO or ("%d" in form and not _is_number(form))


def _are_periods(text: pd.Series, form: str, is_named_so: bool) -> bool:
    """Codes and amounts can look like periods. A vague spelling needs telling values."""
    if form in DECIMAL or not units_of(form)[1:] or (_is_number(form) and "%Y" not in form):
        return False
    if any(parse_times(part, form).hasnans for part in (text[:10], text)):
        return False
    reading = Reading.of(text, form)
    times, is_month = reading.times, "month" in units_of(form)
    if may_lack_its_year(reading) or not times.dt.year.between(*_RECORDED_YEARS).all():
        return False
    if not _is_number(form):
        has_month_names = has_word(form) and times.dt.month.nunique() > 2
        says_month = is_month and ("%Y" in form or has_month_names)
        return is_named_so or says_month or is_a_series(times, NEARLY_REGULAR)
    if is_named_so:
        return "%d" in form or gappiness(times) < 2
    if form.startswith("%Y%m%d") and times.dt.month.nunique() > 2 and times.dt.day.nunique() > 20:
        return True
    runs_past_new_year = times.dt.year.nunique() > 1 and times.dt.month.nunique() > 2
    return is_digits(form) and runs_past_new_year and is_a_series(times, REGULAR)


def _is_number(form: str) -> bool:
    return re.fullmatch(r"(%.)+|%.[.,]%-?.", form) is not None
