"""The formats that a text could be in, going by its shape.

A text is split into runs of digits, words and marks. Each order of units that people write is then
laid over those runs. Which of the formats fit a whole column is for the caller to see.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import product

from pandas.tseries.api import guess_datetime_format

from tubeloss.data.periods import (
    DECIMAL,
    DIRECTIVE,
    ORDINAL,
    UNITS,
    month_number,
    units_of,
    without_accents,
)

# The words that name a unit, in headers and in cells such as "KW 5 2023".
UNIT_WORDS = {
    word: unit
    for unit, words in {
        "year": "y yr year isoyear years fy cy jahr gj annee ano anno jaar",
        "quarter": "q qtr quarter quartal kwartaal trimestre",
        "month": "m mo mon mth mnth month monat mois mes mese maand",
        "week": "w wk isoweek weeknum cw kw week woche semaine semana settimana",
        "day": "day tag jour dia giorno dag",
        "hour": "hr hour stunde heure hora",
        "minute": "minute",
    }.items()
    for word in words.split()
}
# In cells only: T1 and K1 are quarters, and an accounting period P01 is a month.
_CELL_WORDS = UNIT_WORDS | {"t": "quarter", "k": "quarter", "p": "month", "period": "month"}
# Orders of directives, the more usual first.
_ORDERS = [
    "Y",
    "Ym",
    "mY",
    "Yq",
    "qY",
    "YV",
    "VY",
    "Yj",
    "dmY",
    "mdY",
    "Ymd",
    "YVu",
    "YmdH",
    "YmdHM",
    "YmdHMS",
]
_TOKEN = re.compile(rf"(\d+)(?:{ORDINAL}\b)?|([^\W\d_]+)|([-/.,_' \u00a0\u2019]+)", re.I)
_CLOCK = re.compile(
    r"(.+?)(T|,? +)\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?( ?(?:Z|[-+]\d\d:?\d\d))?", re.I
)
_RANGE = re.compile(r"(.{8,10})(/|--| - | \u2013 | to )(.{8,10})")
_LONGEST = 100


@lru_cache(maxsize=4096)
def formats_of(text: str) -> tuple[str, ...]:
    """Return the formats with the shape of this text. Its numbers may be out of their range."""
    if len(text) > _LONGEST:
        return ()
    if match := _CLOCK.fullmatch(text):
        day, mark, seconds, fraction, half, offset = match.groups()
        clock = ("%I" if half else "%H") + ":%M" + ":%S" * bool(seconds) + ".%f" * bool(fraction)
        for field, directive in (half, "%p"), (offset, "%z"):
            clock += " " * field.startswith(" ") + directive if field else ""
        forms = [form + mark + clock for form in _days(day)]
    elif (match := _RANGE.fullmatch(text)) and _days(match[3]):
        forms = [form + match[2] + form for form in _days(match[1])]
    else:
        forms = list(_date_formats(text))
    return tuple(dict.fromkeys(forms or _guessed(text)))


def is_plain(form: str) -> bool:
    """Say whether no other reading is possible: the year is in full, and a word names the unit."""
    return form.count("%Y-%m-%d") == 2 or (has_word(form) and "%Y" in form)


def has_word(form: str) -> bool:
    marks = DIRECTIVE.sub("", form)
    return "%b" in form.lower() or (form not in DECIMAL and any(map(str.isalpha, marks)))


def name_words(name: str) -> list[str]:
    """Return the words of a column's name: "YrSold" and "yr_sold" give the same."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall("[a-z]+|[0-9]+", without_accents(spaced))


def _days(text: str) -> list[str]:
    return [form for form in _date_formats(text) if "%d" in form]


def _date_formats(text: str) -> Iterator[str]:
    text = re.sub(r"^(\d{4,})\.0$", r"\1", text)
    tokens = list(_TOKEN.finditer(text))
    if sum(len(token[0]) for token in tokens) != len(text):
        return
    pieces, fields, named = [token[0] for token in tokens], [], dict[str, list[int]]()
    for place, (digits, word, _) in enumerate(token.groups() for token in tokens):
        if digits or (word and month_number(word) > 0):
            fields.append(place)
            pieces[place] = digits or word
        elif word and word.lower() in _CELL_WORDS:
            named[_CELL_WORDS[word.lower()]] = [len(fields) - 1, len(fields)]
        elif word:
            return
    for order, year in product(_ORDERS, "Yy"):
        keys = order.replace("Y", year)
        if order != "Y" or year == "Y" or named:
            yield from _laid_over(keys, pieces, fields, named)
    if match := re.fullmatch(r"(\d{4})([.,])\d+", text):
        yield from (f"%Y{match[2]}%-{key}" for key in "mV")
    if re.fullmatch(r"\d{4}([.,]\d+)?", text):
        yield from DECIMAL


def _laid_over(
    keys: str, pieces: list[str], fields: list[int], named: dict[str, list[int]]
) -> Iterator[str]:
    """Yield the format that gives the ``fields`` these directives, if they can have them.

    ``named`` has, for each unit that a word names, the fields on either side of that word.
    """
    values = [pieces[place] for place in fields]
    if len(fields) == 1 and len(keys) > 1 and values[0].isdigit():
        directives, sides = ["%" + "%".join(keys)], [0] * len(keys)
        if len(values[0]) < len(keys) + 1 or (len(keys) > 3 and "y" in keys):
            return
    elif keys == "ymd" and not all(map(str.isdigit, values)):
        return  # In 22-Aug-20 the day comes first.
    elif len(fields) == len(keys) <= 3:
        directives, sides = list(map(_directive, keys, values)), list(range(len(keys)))
    else:
        return
    side_of = dict(zip((UNITS[key] for key in keys), sides, strict=True))
    is_named_rightly = all(side_of.get(unit) in beside for unit, beside in named.items())
    # Only a W tells 2023-W05-1 from a date.
    if all(directives) and is_named_rightly and ("u" not in keys or "week" in named):
        by_place = dict(zip(fields, directives, strict=True))
        yield "".join(by_place.get(place, piece) for place, piece in enumerate(pieces))


def _directive(key: str, value: str) -> str:
    """Return "" if the value cannot be that field."""
    if not value.isdigit():
        return ("%b" if len(value) <= 3 else "%B") * (key == "m")
    lengths = {"Y": (1, 3, 4), "y": (1, 2), "j": (3,), "m": (1, 2, 3), "V": (1, 2, 3)}
    return f"%{key}" * (len(value) in lengths.get(key, (1, 2)))


def _guessed(text: str) -> list[str]:
    """pandas knows further spellings of a day, such as those with its weekday."""
    if not re.search(r"\d{4}", text) or len(text) < 10:
        return []
    orders = [False] if text[:4].isdigit() else [True, False]
    guesses = []
    # pandas warns when only one order fits, and a long number in any text can overflow.
    with warnings.catch_warnings(action="ignore"), suppress(ValueError, ArithmeticError):
        guesses = [guess_datetime_format(text, dayfirst=order) for order in orders]
    return [guess for guess in guesses if guess and "day" in units_of(guess)]
