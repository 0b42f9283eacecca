"""Targets that take evenly spaced values, such as counts and ratings.

No rating lies between 5 and 6, so [4.2, 6.7] covers exactly what [5, 6] covers.

A `Grid` rounds intervals, and may hold just the dense part of the targets. `TargetValues` rounds
quantiles, which move to the *nearest* value, and so needs every target to lie on its steps.
"""

from dataclasses import dataclass, field

import numpy as np

from tubeloss.maths.checks import Floats
from tubeloss.storage.records import stored

# Rounding to more values gains nothing. The other two limits reject even spacing by chance.
_MOST_VALUES = 2000
_ROWS_PER_VALUE = 5
_SHARE_ON_GRID = 0.8


@stored("grid")
@dataclass(frozen=True)
class Grid:
    """An unbroken run of evenly spaced target values. Outside that run nothing is rounded."""

    values: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def find(cls, y: Floats, typical_width: float) -> "Grid":
        """Return the targets' grid, or an empty one if they have none.

        Intervals far narrower than a step get none either: the nearest value alone would
        cover more than the level.
        """
        # The values as seen, not multiples of a step: 3 * 0.1 would miss a target of 0.3.
        values, counts = np.unique(y, return_counts=True)
        gaps = np.diff(values)
        if len(gaps) == 0 or typical_width < gaps.min() / 2:
            return cls()
        run = np.cumsum(np.r_[0, gaps > gaps.min() * 1.001])
        on_grid = run == np.argmax(np.bincount(run, counts))
        size, rows = on_grid.sum(), counts[on_grid].sum()
        is_full = rows >= max(_SHARE_ON_GRID * len(y), _ROWS_PER_VALUE * size)
        return cls(values[on_grid]) if 2 <= size <= _MOST_VALUES and is_full else cls()

    def holds(self, y: Floats) -> bool:
        """Say whether rounding leaves all these targets as they are."""
        return bool(np.array_equal(self.up(y), y))

    def up(self, x: Floats) -> Floats:
        return self._moved(x, np.searchsorted(self.values, x))

    def down(self, x: Floats) -> Floats:
        return self._moved(x, np.searchsorted(self.values, x, side="right") - 1)

    def nearest(self, x: Floats) -> Floats:
        down, up = self.down(x), self.up(x)
        return np.where(x - down <= up - x, down, up)

    def _moved(self, x: Floats, index: np.ndarray) -> Floats:
        if len(self.values) == 0:
            return x
        inside = (x >= self.values[0]) & (x <= self.values[-1])
        return np.where(inside, self.values.take(index, mode="clip"), x)
