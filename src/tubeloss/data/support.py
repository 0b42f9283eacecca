"""Where the training rows lie, so that rows far outside them can be flagged."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tubeloss.data.columns import Column
from tubeloss.data.schema import Schema
from tubeloss.maths.checks import Floats, Mask
from tubeloss.storage.records import require, stored

# How far past the training range a value may lie, as a share of that range without its outliers.
_MARGIN = 0.25
# New rows are expected to be later, so a date may run on for as long again as training did.
_DATE_MARGIN = 1.0
# A new category is no surprise where this share of the training rows had one of their own.
_OPEN_ENDED = 0.01
_SPAN_ROWS = 5000


@stored("support")
@dataclass(frozen=True)
class Support:
    """The lowest and highest ordinary value of each used column, in its encoding.

    A category has bounds if new labels are far, and none if they are to be expected.
    """

    low: Floats
    high: Floats

    @classmethod
    def of(cls, schema: Schema, encoded: Floats) -> "Support":
        if not schema.used or schema.used[0].kind == "text":
            return cls(*np.full((2, len(schema.used)), np.nan))
        places = list(schema.positions.values())
        extremes = np.array([np.fmin.reduce(encoded)[places], np.fmax.reduce(encoded)[places]])
        bounds = [
            _bounds(column, encoded[:, place], *extremes[:, i])
            for i, (column, place) in enumerate(zip(schema.used, places, strict=True))
        ]
        return cls(*np.array(bounds, float).T)

    def check(self) -> None:
        require(self.low.shape == self.high.shape == (self.low.size,), "the training range")

    def far(
        self, schema: Schema, frame: pd.DataFrame, encoded: Floats
    ) -> Iterator[tuple[str, Mask]]:
        """Yield each column in which some rows are far outside, with those rows."""
        values = encoded[:, list(schema.positions.values())]
        is_far = (values < self.low) | (values > self.high)
        for i, column in enumerate(schema.used):
            if column.kind == "category" and np.isfinite(self.low[i]):
                is_far[:, i] = np.isnan(values[:, i]) & frame[column.name].notna().to_numpy()
        for i in np.flatnonzero(is_far.any(axis=0)).tolist():
            yield schema.used[i].name, is_far[:, i]


def _bounds(column: Column, values: Floats, low: float, high: float) -> tuple[float, float]:
    if column.kind == "category":
        counts = np.bincount(values[~np.isnan(values)].astype(int))
        is_open = np.count_nonzero(counts == 1) > max(2, _OPEN_ENDED * len(values))
        return (np.nan, np.nan) if is_open else (0, len(column.levels))
    sample = np.sort(values[:: 1 + len(values) // _SPAN_ROWS])
    sample = sample[~np.isnan(sample)]
    trimmed = len(sample) // 100
    span = (sample[-1 - trimmed] - sample[trimmed] if len(sample) else 0) or high - low
    margin = span * (_DATE_MARGIN if column.kind == "date" else _MARGIN)
    return low - margin, high + margin
