"""Any column of a table as numbers to compare, or as a few parts to show."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from tubeloss.data.codes import named_groups
from tubeloss.data.labels import labels_of
from tubeloss.data.times import ISO_DATE, parse_times
from tubeloss.maths.checks import Floats
from tubeloss.wording import shown

_OTHER = "(other)"
_MOST_PARTS, _MOST_VALUES = 8, 50
_DAYS_WITH_HOURS = 10


def is_ordered(cells: pd.Series) -> bool:
    return cells.dtype.kind in "biufmM"


def typed(cells: pd.Series) -> pd.Series:
    """Give numbers and dates their type, where they came as objects or ISO text."""
    if is_ordered(cells) or isinstance(cells.dtype, pd.CategoricalDtype) or not cells.count():
        return cells
    first = cells.iloc[cells.notna().to_numpy().argmax()]
    if isinstance(first, pd.Period) or ISO_DATE.fullmatch(str(first)):
        times = parse_times(cells)
        return times if times.count() == cells.count() else cells
    are_numbers = infer_dtype(cells) in ("floating", "integer", "mixed-integer-float", "decimal")
    return pd.to_numeric(cells) if are_numbers else cells


def as_numbers(cells: pd.Series) -> Floats:
    """Return numbers as they are, times in days on their own clock, and labels as codes."""
    if cells.dtype.kind == "M":
        times = pd.DatetimeIndex(cells).tz_localize(None).to_numpy()
        return (times - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    if cells.dtype.kind == "m":
        return pd.TimedeltaIndex(cells).to_numpy() / np.timedelta64(1, "D")
    if is_ordered(cells):
        return np.asarray(cells.to_numpy(float, na_value=np.nan))
    codes = labels_of(cells)[0]
    return np.where(codes < 0, np.nan, codes)


def range_in_words(first: Any, last: Any, is_long: bool = False) -> str:
    """``is_long`` leaves out the time of day."""
    show = "{:%Y-%m-%d}".format if is_long else shown
    return " to ".join(dict.fromkeys(map(show, [first, last])))


def groups_of(cells: pd.Series) -> pd.Categorical:
    """Label each row with its value as text or, for a measurement with many values, its fifth."""
    cells = typed(cells)
    if is_ordered(cells):
        if cells.nunique() > _MOST_VALUES and (np.nan_to_num(as_numbers(cells)) % 1).any():
            return parts_of(cells).remove_unused_categories()
        codes, distinct = pd.factorize(cells, sort=True)
        is_time = cells.dtype.kind == "M"
        names = list(map(shown, distinct)) if is_time else labels_of(pd.Series(distinct))[1]
    else:
        codes, names = labels_of(cells)
    return named_groups(codes, names).remove_unused_categories()


def parts_of(values: pd.Series) -> pd.Categorical:
    """Label each row with its category or, among many numbers or dates, its fifth."""
    values = typed(values)
    codes, distinct = pd.factorize(
        values if is_ordered(values) else values.astype("string"), sort=True
    )
    if len(distinct) <= _MOST_PARTS:
        part, names = np.arange(len(distinct)), [shown(value) for value in distinct]
    elif is_ordered(values):
        counts = np.bincount(codes[codes >= 0])
        part = pd.factorize((np.cumsum(counts) - counts / 2) * 5 // counts.sum())[0]
        is_long = values.dtype.kind == "M" and (distinct[-1] - distinct[0]).days > _DAYS_WITH_HOURS
        ends = (distinct[part == i][[0, -1]] for i in range(part.max() + 1))
        names = [range_in_words(first, last, is_long) for first, last in ends]
    else:
        counts = np.bincount(codes[codes >= 0])
        common = np.argsort(-counts, kind="stable")[: _MOST_PARTS - 1]
        common = common[counts[common] > 1]
        part = np.full(len(distinct), len(common))
        part[common] = np.arange(len(common))
        names = [*distinct[common], _OTHER]
    return named_groups(np.append(part, -1)[codes], names)
