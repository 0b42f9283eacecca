"""Conformal calibration: widen or narrow nested intervals until held-out rows are covered."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tubeloss.calibration.grid import Grid
from tubeloss.calibration.limits import Limits
from tubeloss.calibration.scores import HeldOutScores
from tubeloss.maths.bands import Bands, distance_at, score_at
from tubeloss.maths.checks import Floats, Side
from tubeloss.maths.conformal import conformal_rank
from tubeloss.storage.records import stored

# A row that ties with the chosen score must not fall outside by a rounding error.
_SLACK = 1 + 1e-12


@stored("calibrator")
@dataclass(frozen=True)
class Calibrator(HeldOutScores):
    """Two-sided intervals from bands.

    Scores allow for the limits and the grid, so a row is covered exactly when the size of its
    score is at most the *threshold* that is chosen for the level.
    """

    limits: Limits
    grid: Grid

    @classmethod
    def fit(cls, y: Floats, bands: Bands, limits: Limits, grid: Grid) -> "Calibrator":
        blank = cls(np.empty(0), limits, grid)
        return replace(blank, scores=np.sort(blank.score(y, bands)))

    def score(self, y: Floats, bands: Bands) -> Floats:
        pivot = np.clip(bands.pivot, *self.limits)
        anchor = self.grid.nearest(pivot)
        below = score_at(bands.below, pivot - self.grid.down(y))
        above = score_at(bands.above, self.grid.up(y) - pivot)
        cases = [y < self.limits[0], y > self.limits[1], y < anchor, y > anchor]
        return np.select(cases, [-np.inf, np.inf, -below, above])

    def interval(self, bands: Bands, level: float, threshold: Any = None) -> Floats:
        reach = (self.threshold(level) if threshold is None else threshold) * _SLACK
        pivot = np.clip(bands.pivot, *self.limits)
        down, up = pivot - distance_at(bands.below, reach), pivot + distance_at(bands.above, reach)
        # The grid value nearest the pivot is always inside, so rounding never empties an interval.
        anchor = self.grid.nearest(pivot)
        low, high = np.minimum(self.grid.up(down), anchor), np.maximum(self.grid.down(up), anchor)
        if bands.at_least:
            lowest, highest = self.grid.nearest(bands.at_least(level))
            low, high = np.minimum(low, lowest), np.maximum(high, highest)
        return np.clip(np.column_stack([low, high]), *self.limits)

    def threshold(self, level: float) -> float:
        self.check_limits(level)
        return super().threshold(level)

    def share_below(self, level: float) -> float:
        """Return the share of the misses that fall below the intervals."""
        missed = self.scores[np.abs(self.scores) > self._sizes[int(level * len(self.scores))]]
        return float((np.sum(missed < 0) + 0.5) / (len(missed) + 1))

    def check_limits(self, level: float, side: Side = "both") -> None:
        """Raise if so many targets lie outside the limits that the level cannot be reached."""
        count = len(self.scores)
        below = np.searchsorted(self.scores, -np.inf, side="right")
        above = count - np.searchsorted(self.scores, np.inf)
        missed = {"both": below + above, "lower": below, "upper": above}[side]
        if count - missed < conformal_rank(count, level) <= count:
            raise ValueError(
                f"{(below + above) / count:.1%} of the calibration targets lie outside "
                f"limits={self.limits}, so no interval within them covers {level * 100:g}%."
            )
