"""Read days, weeks, months and quarters by a format, each as the time at which it starts.

A format is strftime's, with ``%q`` for the quarter. ``%V`` is the ISO week, whichever directive
gives its year. Three further formats, `DECIMAL`, read years with a fraction, such as 2023.083.
"""

import re
import unicodedata
from collections.abc import Mapping
from datetime import date
from functools import cache, lru_cache

import numpy as np
import pandas as pd

from tubeloss.maths.checks import Floats

# The unit that each directive gives.
UNITS = {
    **dict.fromkeys("YyGg", "year"),
    **dict.fromkeys(["m", "-m", "b", "B"], "month"),
    **dict.fromkeys(["V", "-V"], "week"),
    **dict.fromkeys(["d", "-d"], "day"),
    **{"q": "quarter", "j": "day of year", "u": "weekday"},
    **{"H": "hour", "M": "minute", "S": "second"},
}
DECIMAL = {f"decimal-{unit.split()[0]}": unit for unit in ("month", "week", "day of year")}
DIRECTIVE = re.compile("%(-?.)")
ORDINAL = "(?:st|nd|rd|th)"
# With strftime, a two-digit year lies in the century that ends here.
USUAL_LAST_YEAR = 2068

# In English, German, French, Spanish, Italian, Dutch and Portuguese.
_MONTH_NAMES = [
    "january januar janner janvier enero gennaio januari janeiro",
    "february februar fevrier febrero febbraio februari fevereiro",
    "march marz maerz mrz mars marzo maart mrt marco",
    "april avril abril aprile",
    "may mai mayo maggio mei maio",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
]
_YEAR = r"(?:1[5-9]|2[01])\d\d"
_SECONDS = {"hour": 3600, "minute": 60, "second": 1}
_HIGHEST = {"year": 9999, "quarter": 4, "month": 12, "week": 53, "day": 31, "weekday": 7}
_HIGHEST |= {"day of year": 366, "hour": 24, "minute": 59, "second": 59}
# What a year in the future, and a year in the past, counts against a century.
_FUTURE_COST, _PAST_COST = 2.0, 0.4


def without_accents(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.casefold()))


@lru_cache(maxsize=1024)
def month_number(word: str) -> float:
    """Return the month that a name or its first letters stand for, or else NaN."""
    plain = without_accents(word)
    found = [
        number
        for number, names in enumerate(_MONTH_NAMES, 1)
        if len(plain) >= 3 and any(name.startswith(plain) for name in names.split())
    ]
    return found[0] if len(found) == 1 else np.nan


def units_of(form: str) -> list[str]:
    """Return the units that a format gives, in its order, such as day, month and year."""
    if form in DECIMAL:
        return ["year", DECIMAL[form]]
    return list(dict.fromkeys(UNITS[key] for key in DIRECTIVE.findall(form) if key in UNITS))


def has_short_year(form: str) -> bool:
    return "%y" in form or "%g" in form


def last_year_for(years: Floats, history: pd.Series | None = None) -> int:
    """Return the last year of the century in which these two-digit years most likely lie.

    That keeps them close together, and near today or the end of their ``history``, but not far
    after it. The years of that century that they leave free go to earlier and later files.
    """
    now = (date.today() if history is None else history.max()).year
    short = np.unique(years[~np.isnan(years)] % 100)
    if len(short) == 0:
        return USUAL_LAST_YEAR
    full = in_century(short, now + np.arange(100)[:, None])
    first, last = full.min(axis=1), full.max(axis=1)
    best = np.argmin(
        last - first + np.maximum(_FUTURE_COST * (last - now), _PAST_COST * (now - last))
    )
    return int(last[best] + min((100 - last[best] + first[best]) // 2, 25))


def in_century(years: Floats, last_year: int | np.ndarray) -> Floats:
    """Return two-digit years in full. Others stay as they are."""
    return np.where(years < 100, last_year - (last_year - years) % 100, years)


def starts_of(parts: Mapping[str, Floats], is_strict: bool = True) -> np.ndarray:
    """Return when each period starts, given its numbers by unit.

    One that does not exist, such as 30 February, gives NaT if ``is_strict``, and otherwise runs on
    into the next month or year. A blank always gives NaT.
    """
    is_valid, whole = np.ones(len(parts["year"]), bool), {}
    for unit, values in parts.items():
        whole[unit] = np.nan_to_num(values).round().clip(unit not in _SECONDS, _HIGHEST[unit])
        is_valid &= whole[unit] == values if is_strict else ~np.isnan(values)

    def steps(unit: str) -> np.ndarray:
        """Return how many of the unit have passed."""
        return np.asarray(whole.get(unit, 1) - 1).astype(int)

    year = (whole["year"].astype(int) - 1970).astype("datetime64[Y]")
    month = year.astype("datetime64[M]") + (
        steps("month") if "month" in whole else 3 * steps("quarter")
    )
    day = month.astype("datetime64[D]") + steps("day") + steps("day of year")
    exists = day.astype("datetime64[M]") == month if "day" in whole else day < year + 1
    if "week" in whole:  # An ISO week belongs to the year of its Thursday.
        thursday = np.busday_offset(year, steps("week"), roll="forward", weekmask="Thu")
        day, exists = thursday - 3 + steps("weekday"), thursday < year + 1
    seconds = sum(whole.get(unit, 0) * length for unit, length in _SECONDS.items())
    starts = day.astype("datetime64[us]") + np.asarray(seconds).astype("timedelta64[s]")
    return np.where(is_valid & (exists | (not is_strict)), starts, np.datetime64("NaT", "us"))


def is_period_format(form: str) -> bool:
    """Say whether `parse_periods` reads it. pandas is quicker where there is a time of day."""
    keys = set(DIRECTIVE.findall(form))
    return form in DECIMAL or (keys <= set(UNITS) and "year" in units_of(form) and ":" not in form)


def parse_periods(text: pd.Series, form: str, last_year: int = USUAL_LAST_YEAR) -> pd.Series:
    """Return timestamps, with NaT where a text does not fit the format."""
    if form in DECIMAL:
        return pd.Series(starts_of(_decimal_parts(text, DECIMAL[form])), text.index)
    # In a sheet these are numbers, where 2023.10 becomes 2023.1 and 01.2020 becomes 1.202.
    is_fraction = re.fullmatch(r"%[YyGgmV][.,]%[YyGgmV]", form) is not None
    keys, parts = DIRECTIVE.findall(form), dict[str, Floats]()
    matches = list(map(_pattern(form, is_fraction).fullmatch, text.tolist()))
    for place, key in enumerate(keys, 1):
        width = (4 if key in "YG" else 2) if is_fraction and place == 2 else 0
        number = month_number if key in "bB" else float
        values = np.array([number(m[place].ljust(width, "0")) if m else np.nan for m in matches])
        # A range such as 2023-01-02/2023-01-08 counts by its start.
        parts.setdefault(UNITS[key], in_century(values, last_year) if key in "yg" else values)
    return pd.Series(starts_of(parts), text.index)


@cache
def _pattern(form: str, is_fraction: bool) -> re.Pattern[str]:
    first, *pieces = DIRECTIVE.split(form)
    keys, marks = pieces[::2], [first, *pieces[1::2]]
    fields = (_field(keys, marks, place, is_fraction and place == 1) for place in range(len(keys)))
    pattern = "".join(
        _literal(mark) + field for mark, field in zip(marks, [*fields, ""], strict=True)
    )
    # pandas writes whole numbers with .0 when their column has a blank.
    return re.compile(pattern if any(marks) else pattern + r"(?:\.0+)?", re.IGNORECASE)


def _field(keys: list[str], marks: list[str], place: int, may_be_cut: bool) -> str:
    """Return the pattern of one field. One that ``may_be_cut`` can lack its trailing zeros."""
    key = keys[place]
    if key in "bB":
        return r"([^\W\d_]+)\.?"
    if key in "YG":  # A whole date may be a placeholder such as 31.12.9999.
        year = r"\d{4}" if "d" in keys and any(marks) else _YEAR
        return rf"({year}|19\d|20\d|2)" if may_be_cut else f"({year})"
    if key in "yg":
        starts_a_number = place == 0 and not any(marks) and not {"b", "B"} & set(keys)
        return r"(\d\d?)" if may_be_cut or starts_a_number else r"(\d\d)"
    if key.startswith("-"):
        return r"([1-9]\d?)"
    # Where digits run together, only the last field after a full year may vary in its width.
    may_vary = len(keys) == 2 and keys[0] in "YG" and key != "j"
    if place and not marks[place] and keys[place - 1] not in "bB" and not may_vary:
        return {"j": r"(\d{3})", "q": r"(\d)", "u": r"(\d)"}.get(key, r"(\d\d)")
    return rf"(\d{{1,3}}){ORDINAL}?"


def _literal(text: str) -> str:
    """Exports pad numbers with spaces, so any spaces count as one."""
    return r"\s+".join(map(re.escape, re.split(r"\s+", text)))


def _decimal_parts(text: pd.Series, unit: str) -> dict[str, Floats]:
    matches = map(re.compile(rf"{_YEAR}([.,]\d+)?").fullmatch, text.tolist())
    values = np.array([float(m[0].replace(",", ".")) if m else np.nan for m in matches])
    year = np.floor(values + 1e-6)
    is_leap = (year % 4 == 0) & ((year % 100 != 0) | (year % 400 == 0))
    passed = (values - year) * {"month": 12, "week": 52}.get(unit, 365 + is_leap)
    # Most give the start of a period, rounded to a few decimals. Some give its middle.
    slack = {"month": 0.065, "week": 0.03}.get(unit, 0.2)
    count = np.floor(passed + slack)
    fits = np.abs(passed - count) < slack
    fits |= np.abs(passed - count - 0.5) < slack
    return {"year": year, unit: np.where(fits, count + 1, np.nan)}
