"""Columns that each hold one part of a time, such as its year or its month."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from tubeloss.data.date_formats import UNIT_WORDS, name_words
from tubeloss.data.labels import labels_of
from tubeloss.data.periods import month_number
from tubeloss.maths.checks import Floats

# The units that can make up a time, the largest first.
LAYOUTS = [
    ("year", "month", "day", "hour", "minute"),
    ("year", "week", "weekday", "hour", "minute"),
    ("year", "day of year", "hour", "minute"),
    ("year", "quarter"),
]
UNIT_ORDER = [
    "year",
    "quarter",
    "month",
    "week",
    "day of year",
    "day",
    "weekday",
    "hour",
    "minute",
]
# Names of several words, once their spaces are gone.
_PHRASES = {
    "weekofyear": "week",
    "monthofyear": "month",
    "dayofmonth": "day",
    "dayofyear": "day of year",
    "dayofweek": "weekday",
    "weekday": "weekday",
}
_FILLERS = {"of", "iso", "calendar", "name", "number", "num", "no", "nr", "id", "key"}
# Subjects whose time belongs to the thing that a row describes, and not to the row.
_OF_A_THING = re.compile(
    r"\b(birth|born|dob|buil|construct|remod|renov|model|made|manufact|regist|release|publi|found"
    r"|open|since|expir|hire)"
)
# The subjects for which one column is enough. "sales_per_day" and "car_year" are no row's time.
_OF_A_ROW = {"", "fiscal", "financial", "sale", "sold", "order", "survey", "report", "reporting"}
_OF_A_ROW |= {"transaction", "observation"}
# A number with a word or a mark at either side: Q2, "KW 5", FY23, 3rd.
_PART = re.compile(r"[^\d-]*(\d{1,4})(?:[.,]0+)?\D*")


class PartName(NamedTuple):
    """What a column's name says: "sale_year" has the unit "year" and the subject "sale"."""

    unit: str
    subject: str


def part_name(name: str) -> PartName | None:
    words = name_words(name)
    for size in (3, 2, 1):
        for start in range(len(words) - size + 1):
            phrase = "".join(words[start : start + size])
            # One letter says too little, and "years" is an age or a duration.
            is_word = size == 1 and len(phrase) > 1 and phrase != "years"
            if unit := _PHRASES.get(phrase) or (is_word and UNIT_WORDS.get(phrase)):
                others = words[:start] + words[start + size :]
                return PartName(unit, " ".join(word for word in others if word not in _FILLERS))
    return None


def unit_in_name(name: str) -> str:
    return part.unit if (part := part_name(name)) else ""


def named_parts(names: Iterable[str]) -> list[dict[str, str]]:
    """Return each set of names that spell the date of a row: by unit, from the year down."""
    subjects: dict[str, dict[str, str]] = {}
    for name in names:
        part = part_name(name)
        if part and part.unit not in ("weekday", "hour", "minute"):
            subjects.setdefault(part.subject, {}).setdefault(part.unit, name)
    return [
        {unit: parts[unit] for unit in UNIT_ORDER if unit in parts}
        for subject, parts in subjects.items()
        if (len(parts) > 1 or subject in _OF_A_ROW) and not _OF_A_THING.search(subject)
    ]


def part_numbers(cells: pd.Series, unit: str) -> Floats:
    """Return the cells as numbers, with NaN for a blank and for what is no such number or name."""

    def number(label: str) -> float:
        if match := _PART.fullmatch(label):
            return float(match[1])
        return month_number(label.strip(" .")) if unit == "month" else np.nan

    codes, labels = labels_of(cells)
    return np.array([*map(number, labels), np.nan])[codes]


def units_of_parts(columns: pd.DataFrame) -> list[str]:
    """Return the unit of each column that a user named as part of the time.

    The name decides, and otherwise the values do.
    """
    units = [unit_in_name(name) for name in columns]
    for place, (_, cells) in enumerate(columns.items()):
        units[place] = units[place] or _unit_by_values(cells, units)
    # A month and a day are enough to put the rows of one year in order.
    ordered = tuple(sorted({"year", *filter(None, units)}, key=UNIT_ORDER.index))
    is_time = any(ordered == layout[: len(ordered)] for layout in LAYOUTS)
    if not (all(units) and is_time and len(set(units)) == len(units)):
        found = (
            f"{name!r} ({unit or 'unknown'})" for name, unit in zip(columns, units, strict=True)
        )
        raise ValueError(
            f"The columns {', '.join(found)} do not make up a time. That takes a year and a "
            "quarter, a week or a month, and perhaps then a day, an hour and a minute. A column "
            "is known by its name, so call each after its unit."
        )
    return units


def _unit_by_values(cells: pd.Series, taken: list[str]) -> str:
    labels = labels_of(cells)[1]
    words = {word for label in labels for word in name_words(label) if word.isalpha()}
    if len(named := {UNIT_WORDS.get(word, "month" * (month_number(word) > 0)) for word in words}):
        return named.pop() if len(named) == 1 else ""
    numbers = part_numbers(pd.Series(labels, dtype=object), "")
    highest = np.nanmax(numbers, initial=0)
    if np.nanmin(numbers, initial=np.inf) > 1000:
        return "year"
    by_highest = {
        4: "quarter",
        12: "month",
        23: "hour",
        24: "hour",
        31: "day",
        52: "week",
        53: "week",
    }
    unit = by_highest.get(int(highest), "")
    return "" if unit in taken else unit
