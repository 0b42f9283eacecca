"""Encoded features as standardised coordinates without NaN, for linear and kernel models."""

from dataclasses import dataclass, fields, replace

import numpy as np

from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.storage.records import stored

_NUMBER, _MISSING = -1, -2
# An indicator for fewer rows would only let a model memorise them.
_FEWEST_ROWS = 3
# Another level is about as far away as a number that differs by two standard deviations.
_FLAG_HEIGHT = 1.5
# Numbers are linear within about this many spreads of the median, and logarithmic beyond.
_LINEAR_SPREADS = 1.5
_NO_SQUASH = 1e6
# In standard deviations: a wilder value must not swamp the other coordinates.
_FARTHEST = 12.0


@stored("embedding")
@dataclass(frozen=True)
class Embedding:
    """Each array has an entry for each coordinate, which is made from the column ``source``.

    A ``role`` of 0 or more is the code of a one-hot level. The others are `_NUMBER`, compressed by
    ``arcsinh`` beyond its ``knee``, and `_MISSING`, an indicator of blanks.
    """

    source: Ints
    role: Ints
    median: Floats
    knee: Floats
    mean: Floats
    spread: Floats

    @classmethod
    def fit(
        cls, X: Floats, categorical: Mask, most_levels: int = 12, is_linear: bool = False
    ) -> "Embedding":
        entries = [
            (source, *entry)
            for source, column in enumerate(X.T.astype(float))
            for entry in _entries(column, categorical[source], most_levels)
        ]
        source, role, median, knee = map(np.array, zip(*entries or [(0, 0, 0.0, 1.0)], strict=True))
        knee = knee * (_NO_SQUASH if is_linear else 1)
        raw = cls(source, role, median, knee, np.zeros(len(role)), np.ones(len(role)))
        values = raw._squash(X)
        spread = np.where(role == _NUMBER, np.nanstd(values, axis=0), 1 / _FLAG_HEIGHT)
        return replace(raw, mean=np.nanmean(values, axis=0), spread=spread)

    @property
    def numbers(self) -> Ints:
        """The coordinates that are not flags."""
        return np.flatnonzero(self.role == _NUMBER)

    def transform(self, X: Floats) -> Floats:
        values = self._squash(X)
        values -= self.mean
        values /= self.spread
        values[np.isnan(values)] = 0.0
        return np.clip(values, -_FARTHEST, _FARTHEST, out=values)

    def select(self, index: Ints) -> "Embedding":
        return Embedding(*(getattr(self, field.name)[index] for field in fields(self)))

    def _squash(self, X: Floats) -> Floats:
        cells = X.T[self.source]
        values = (cells == self.role[:, None]).astype(float)
        gaps, numbers = self.role == _MISSING, self.numbers
        values[gaps] = np.isnan(cells[gaps])
        median, knee = self.median[numbers, None], self.knee[numbers, None]
        values[numbers] = np.arcsinh((cells[numbers] - median) / knee)
        return values.T


def _entries(column: Floats, is_category: bool, most_levels: int) -> list[tuple[int, float, float]]:
    present = np.sort(column[~np.isnan(column)])
    n = len(present)
    entries = [(_MISSING, 0.0, 1.0)] if min(n, len(column) - n) >= _FEWEST_ROWS else []
    if n == 0 or present[0] == present[-1]:
        return entries
    if is_category:
        # Codes are in order of frequency. Two levels need only one indicator.
        counts = np.bincount(present.astype(int))[: 1 if present[-1] == 1 else most_levels]
        return entries + [(int(code), 0.0, 1.0) for code in np.flatnonzero(counts >= _FEWEST_ROWS)]
    spread = (present[n * 9 // 10] - present[n // 10]) / 2.56 or present.std()
    return [*entries, (_NUMBER, present[n // 2], _LINEAR_SPREADS * spread)]
