"""Series that share a static column's value."""

from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.data.codes import pair_codes
from tubeloss.data.labels import Spellings, tidy_labels
from tubeloss.maths.checks import Ints


def plain_values(cells: pd.Series) -> list[Any]:
    """Return values that a model file can hold: numbers, text, and None for a blank."""
    values = [value.item() if isinstance(value, np.generic) else value for value in cells.tolist()]
    return [
        None if is_blank else value if isinstance(value, int | float) else str(value)
        for value, is_blank in zip(values, cells.isna(), strict=True)
    ]


def group_codes(values: list[Any]) -> Ints:
    """Number the values in sorted order, as the learners tell labels apart. Blanks come last."""
    cells = pd.Series(values, dtype=object)
    labels = tidy_labels(cells, Spellings([])).cat.codes.to_numpy()
    _, firsts, codes = np.unique(labels, return_index=True, return_inverse=True)
    places, distinct = pd.factorize(cells[firsts], sort=True)
    return np.where(places < 0, len(distinct), places)[codes]


def crossed(*groupings: Ints) -> Ints:
    """Number the combinations that occur, in sorted order."""
    return reduce(partial(pair_codes, sort=True), groupings, np.zeros(len(groupings[0]), int))
