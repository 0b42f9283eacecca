"""Choose how to read a column of dates or periods: by the format that makes a regular series."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from tubeloss.data.date_formats import formats_of, has_word
from tubeloss.data.periods import DECIMAL, USUAL_LAST_YEAR, has_short_year, last_year_for, units_of
from tubeloss.data.times import ISO, ISO_DATE, are_seasons, as_local_days, parse_times
from tubeloss.series.clock import Clock

_EXAMPLES, _SAMPLE = 12, 2000
# A format stays in the running with this share of the best one's cells: the rest may be mistyped.
MOSTLY = 0.8
_FEWEST_IN_A_SERIES = 13
REGULAR, NEARLY_REGULAR = 1.05, 1.2
_LAST_TIMES = 8


class Reading(NamedTuple):
    """What a format makes of a column's distinct texts, and the century of its two-digit years."""

    form: str
    last_year: int
    times: pd.Series

    @classmethod
    def of(cls, text: pd.Series, form: str, after: pd.Series | None = None) -> "Reading":
        times = parse_times(text, form)
        last_year = USUAL_LAST_YEAR
        if has_short_year(form):
            last_year = last_year_for(times.dt.year.to_numpy(float), after)
            times = parse_times(text, form, last_year)
        return cls(form, last_year, as_local_days(times, text).dt.tz_localize(None))


def distinct(text: pd.Series) -> pd.Series:
    return pd.Series(text.dropna().unique().astype(object), dtype=object)


def likely_formats(text: pd.Series) -> list[str]:
    """Return the formats that have the shape of some of these texts."""
    if are_seasons(text):
        return [f"%Y{text.iloc[0][4]}%y"]
    examples = text.iloc[np.linspace(0, len(text) - 1, min(len(text), _EXAMPLES)).astype(int)]
    shapes = ([ISO] if ISO_DATE.fullmatch(cell) else formats_of(cell) for cell in examples)
    return list(dict.fromkeys(form for forms in shapes for form in forms))


def fitting_formats(text: pd.Series, forms: Iterable[str]) -> list[str]:
    """Return the formats that fit nearly as many of these distinct texts as any does."""
    sample = text.iloc[:: 1 + len(text) // _SAMPLE]
    counts = {form: parse_times(sample, form).count() for form in forms}
    return [
        form for form, count in counts.items() if count and count >= MOSTLY * max(counts.values())
    ]


def like_a_period(text: pd.Series) -> pd.Series:
    """Say which texts could be a date or a period, in any spelling. A year is one too."""
    cells = text.astype(object).map(lambda cell: str(cell).strip())
    by_form: dict[str, list[str]] = {}
    for cell in cells.unique():
        for form in [ISO] if ISO_DATE.fullmatch(cell) else formats_of(cell):
            by_form.setdefault(form, []).append(cell)
    found = set()
    for form, alike in by_form.items():
        found |= set(np.array(alike)[parse_times(pd.Series(alike), form).notna()])
    return cells.isin(found)


def candidate_formats(text: pd.Series, given: str | None, trained: str | None) -> list[str]:
    """Return the formats to choose from, if one is ``given`` or the training file had one."""
    shaped = likely_formats(text)
    forms = fitting_formats(text, shaped)
    if given:
        # 2023.1 is October if the column has lost its trailing zeros, and otherwise January.
        unpadded = re.sub(r"^(%[YG][.,])%([mV])$", r"\1%-\2", given)
        fitting = fitting_formats(text, dict.fromkeys([given, unpadded]))
        is_for_another = forms and all(f == ISO or ("%d" in f) != ("%d" in given) for f in forms)
        if fitting or not is_for_another:
            return fitting or [given]
    if trained and trained != ISO:
        # Month 13 is a mistake, and no reason to read the file as weeks.
        is_same_spelling = trained in shaped and "%d" not in trained
        if is_same_spelling or (trained not in forms and not parse_times(text, trained).hasnans):
            return [trained]
    return forms or [ISO]


def read_as_before(readings: list[Reading], trained: str) -> Reading | None:
    """Return a reading with the units in the trained order, if no other fits more cells."""
    most = max(reading.times.count() for reading in readings)
    fitting = [each for each in readings if each.times.count() == most]
    alike = (each for each in fitting if units_of(each.form) == units_of(trained))
    return min(alike, key=lambda each: each.form != trained, default=None)


def only_reading(name: str, text: pd.Series, best: list[Reading], is_vouched: bool) -> Reading:
    """Return the best reading, or refuse if it could be wrong.

    One that ``is_vouched`` for, by an option or by a history, only has to be alone.
    """
    first = best[0]
    if len(best) > 1:
        times = pd.concat([each.times for each in best], axis=1).dropna()
        row = (
            times.ne(times.iloc[:, 0], axis=0).any(axis=1).idxmax()
            if len(times)
            else first.times.first_valid_index()
        )
        options = (
            f"--date-format {each.form!r} ({text[row]} is {_in_words(each.times[row], each.form)})"
            for each in best
        )
        raise ValueError(
            f"The dates in column {name!r} can be read in more than one way. "
            f"Choose with {' or '.join(options)}."
        )
    if is_vouched:
        return first
    is_vague = has_short_year(first.form) and re.fullmatch(r"%.[.,]%.", first.form)
    if is_vague and not is_a_series(first.times, NEARLY_REGULAR):
        raise ValueError(
            f"Column {name!r} should hold dates or whole numbers, but holds numbers such as "
            f"{text[0]}. If those are periods, give --date-format, such as {first.form!r}."
        )
    if may_lack_its_year(first):
        raise ValueError(
            f"Column {name!r} seems to hold days without a year, such as {text[0]}. Add the year. "
            f"If they are months with two-digit years, give --date-format {first.form!r}."
        )
    # As numbers, 2023.1 and 2023.10 are the same.
    ends = set(text.str[5:]) if "%-" in first.form else set()
    if {"1", "9", "11"} <= ends and "10" not in ends:
        raise ValueError(
            f"In column {name!r}, {text[0][:5]}1 seems to stand for both period 1 and period 10, "
            "such as January and October. Save the column as text. If period 10 is just absent, "
            f"give --date-format {first.form!r}."
        )
    return first


def _in_words(time: pd.Timestamp, form: str) -> str:
    if pd.isna(time):
        return "no date"
    words = {"day": "%d %B %Y", "month": "%B %Y", "week": "week %V of %G"}
    words["quarter"] = f"quarter {time.quarter} of %Y"
    return time.strftime(next((words[u] for u in words if u in units_of(form)), words["day"]))


def best_readings(
    readings: list[Reading], is_series: bool, after: pd.Series | None = None
) -> list[Reading]:
    """Return the reading that is clearly the best, or else those that differ and are as good.

    The most regular come first, then those that fit the most cells, then those that reach the end
    of the history that they come ``after``, and then the usual ones.
    """
    if len(readings) == 1:
        return readings
    costs = np.array([_cost(reading, is_series, after) for reading in readings])
    limit = costs.min() * (NEARLY_REGULAR if costs.min() < REGULAR else 2)
    readings = [each for each, cost in zip(readings, costs, strict=True) if cost <= limit]
    end = None if after is None else after.max().tz_localize(None)
    ranks = [
        (-each.times.count(), end is not None and each.times.max() < end, _unusualness(each.form))
        for each in readings
    ]
    best: list[Reading] = []
    for reading, rank in zip(readings, ranks, strict=True):
        if rank == min(ranks) and not any(reading.times.equals(other.times) for other in best):
            best.append(reading)
    return best


def _cost(reading: Reading, is_series: bool, after: pd.Series | None) -> float:
    times = reading.times
    if after is not None:
        last = after.drop_duplicates().nlargest(_LAST_TIMES).dt.tz_localize(None)
        times = pd.concat([last.dt.as_unit("us"), times.dt.as_unit("us")])
    # A table's days need not be a series, so only a long and nearly whole one is evidence.
    if is_series or "day" not in units_of(reading.form):
        return gappiness(times)
    return 1.0 if is_a_series(times, NEARLY_REGULAR) else np.inf


def _unusualness(form: str) -> tuple[bool, bool, bool]:
    """With a mark and no word, as in 2023-01, people mean a month. 202301 is as often a week."""
    is_marked = not is_digits(form) and not has_word(form)
    is_unusual = is_marked and "month" not in units_of(form)
    return is_unusual, form in DECIMAL, has_short_year(form) and is_digits(form)


def is_digits(form: str) -> bool:
    return re.fullmatch("(%.)+", form) is not None


def gappiness(times: pd.Series) -> float:
    """Return the steps that the times span for each one of them: 1 in a regular series."""
    index = pd.Index(times.dropna().unique()).sort_values()
    try:
        clock = Clock.infer(index, np.zeros(len(index), int))
        return float((np.ptp(clock.ticks(index)) + 1) / len(index))
    except ValueError:
        return np.inf


def is_a_series(times: pd.Series, most_gappiness: float) -> bool:
    return times.nunique() >= _FEWEST_IN_A_SERIES and gappiness(times) < most_gappiness


def may_lack_its_year(reading: Reading) -> bool:
    """Say whether 01-Jan, 02-Jan and so on were taken for the Januaries of 2001, 2002 and so on."""
    if not has_short_year(reading.form) or sorted(units_of(reading.form)) != ["month", "year"]:
        return False
    times = reading.times.dropna()
    could_be_days = (times.dt.year % 100).between(1, 31).all()
    stays_in_month = (times.dt.month.diff() == 0).mean() > 0.5
    return bool(
        could_be_days and stays_in_month and times.dt.month.nunique() + (len(times) > 27) > 1
    )
