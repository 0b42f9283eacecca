"""What the training rows held, so that rows with something new or far outside can be told."""

from dataclasses import dataclass

import numpy as np

from tubeloss.data.columns import Column
from tubeloss.data.schema import Schema
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.storage.records import require, stored

# How far past the training range a value may lie, as a share of that range without its outliers.
_MARGIN = 0.25
# New rows are expected to be later, so a date may run on for as long again as training did.
_DATE_MARGIN = 1.0
_SPAN_ROWS = 5000
# From fewer blanks than this, and under this share of a column, a model learns too little of them.
_FEWEST_BLANKS, _LEAST_BLANK_SHARE = 50, 0.1
# Among up to 100 labels, which are not target encoded, learners ignore one with under 3 rows.
_FEWEST_LABEL_ROWS, _FEW_LABELS = 3, 100
USUAL, NEW_LABEL, NEW_BLANK = 0, 1, 2


@stored("support")
@dataclass(frozen=True)
class Support:
    """For each used column, in its encoding: its ordinary values, and whether a blank is new.

    ``n_labels`` counts the labels that can be learned, and is infinite where a column has none.
    """

    low: Floats
    high: Floats
    n_labels: Floats
    lacks_blanks: Mask
    had_no_blanks: Mask

    @classmethod
    def of(cls, schema: Schema, encoded: Floats) -> "Support":
        n_labels = np.array([len(c.levels) or np.inf for c in schema.used], float)
        if not schema.used or schema.used[0].kind == "text":
            return cls(-n_labels, n_labels, n_labels, n_labels < 0, n_labels < 0)
        places = schema.places
        extremes = np.array([np.fmin.reduce(encoded)[places], np.fmax.reduce(encoded)[places]])
        bounds = [
            _bounds(column, encoded[:, place], *extremes[:, i])
            for i, (column, place) in enumerate(zip(schema.used, places, strict=True))
        ]
        blanks = np.count_nonzero(np.isnan(encoded), axis=0)[places]
        lacks_blanks = blanks < min(_FEWEST_BLANKS, _LEAST_BLANK_SHARE * len(encoded))
        low, high = np.array(bounds, float).T
        for i in np.flatnonzero(n_labels <= _FEW_LABELS):
            codes = encoded[:, places[i]]
            counts = np.bincount(codes[~np.isnan(codes)].astype(int))
            n_labels[i] = np.flatnonzero(counts >= _FEWEST_LABEL_ROWS).max(initial=-1) + 1
        return cls(low, high, n_labels, lacks_blanks, blanks == 0)

    def check(self) -> None:
        require(
            {part.shape for part in vars(self).values()} == {(self.low.size,)}, "the training range"
        )

    def is_far(self, schema: Schema, encoded: Floats) -> Mask:
        """Return a column for each used one, true where a value lies far outside."""
        values = encoded[:, schema.places]
        return (values < self.low) | (values > self.high)

    def novelty(self, schema: Schema, encoded: Floats) -> Ints:
        """Return a column for each used one, of `USUAL`, `NEW_LABEL` or `NEW_BLANK`."""
        is_plain = len(schema.places) == encoded.shape[1]
        values = encoded if is_plain else encoded[:, schema.places]
        kinds = (np.isnan(values) & self.lacks_blanks) * np.int8(NEW_BLANK)
        labels = np.flatnonzero(np.isfinite(self.n_labels))
        kinds[:, labels] += values[:, labels] >= self.n_labels[labels]
        return kinds


def _bounds(column: Column, values: Floats, low: float, high: float) -> tuple[float, float]:
    if column.kind == "category":
        return -np.inf, np.inf
    sample = np.sort(values[:: 1 + len(values) // _SPAN_ROWS])
    sample = sample[~np.isnan(sample)]
    trimmed = len(sample) // 100
    span = (sample[-1 - trimmed] - sample[trimmed] if len(sample) else 0) or high - low
    margin = span * (_DATE_MARGIN if column.kind == "date" else _MARGIN)
    return low - margin, high + margin
