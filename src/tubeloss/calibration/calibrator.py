"""Conformal calibration: widen or narrow nested intervals until held-out rows are covered."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from tubeloss.calibration.grid import Grid
from tubeloss.calibration.groups import GroupScores
from tubeloss.calibration.limits import Limits
from tubeloss.data.columns import Column
from tubeloss.maths.bands import Bands, distance_at, score_at
from tubeloss.maths.checks import Floats
from tubeloss.maths.conformal import conformal_quantile, conformal_rank, rows_needed
from tubeloss.storage.records import require, stored

Side = Literal["both", "upper", "lower"]
SIDES = get_args(Side)
# A row that ties with the chosen score must not fall outside by a rounding error.
_SLACK = 1 + 1e-12
# A group whose rows are nearly all covered at score 0 must not shrink other scores to nothing.
_LEAST_RATIO = 0.1


@stored("calibrator")
@dataclass(frozen=True)
class Calibrator:
    """The sorted scores of held-out rows, negative below the pivot, and those of each group.

    Scores allow for the limits and the grid, so a row is covered exactly when the size of its
    score is at most the *threshold* that is chosen for the level.
    """

    scores: Floats
    limits: Limits
    grid: Grid
    groups: GroupScores | None = None

    @classmethod
    def fit(cls, y: Floats, bands: Bands, limits: Limits, grid: Grid) -> "Calibrator":
        return cls(np.sort(cls(np.empty(0), limits, grid).score(y, bands)), limits, grid)

    def refit(
        self, scores: Floats, by: Column | None, labels: pd.Categorical | None, level: float
    ) -> "Calibrator":
        """Return the calibrator of other scores, with one for each group if there is a column."""
        groups = GroupScores.fit(by, labels, scores, level) if by else None
        return replace(self, scores=np.sort(scores), groups=groups)

    def check(self) -> None:
        is_sorted = (self.scores[1:] >= self.scores[:-1]).all()
        require(self.scores.shape == (max(self.scores.size, 1),) and is_sorted, "a calibration")

    def score(self, y: Floats, bands: Bands) -> Floats:
        pivot = np.clip(bands.pivot, *self.limits)
        anchor = self.grid.nearest(pivot)
        below = score_at(bands.below, pivot - self.grid.down(y))
        above = score_at(bands.above, self.grid.up(y) - pivot)
        cases = [y < self.limits[0], y > self.limits[1], y < anchor, y > anchor]
        return np.select(cases, [-np.inf, np.inf, -below, above])

    def interval(
        self, bands: Bands, level: float, side: Side = "both", threshold: Any = None
    ) -> Floats:
        """A one-sided threshold can be negative, which takes its bound across the pivot."""
        threshold = self.threshold(level, side) if threshold is None else threshold
        grid, pivot = self.grid, np.clip(bands.pivot, *self.limits)
        # The grid value nearest the pivot is always inside, so rounding never empties an interval.
        anchor = grid.nearest(pivot)
        reach = np.where(threshold < 0, -threshold / _SLACK, threshold * _SLACK)
        down, up = pivot - distance_at(bands.below, reach), pivot + distance_at(bands.above, reach)
        low, high = np.minimum(grid.up(down), anchor), np.maximum(grid.down(up), anchor)
        if side == "upper":
            across = grid.down(np.minimum(down, np.nextafter(anchor, -np.inf)))
            low, high = np.full_like(low, -np.inf), np.where(threshold < 0, across, high)
        if side == "lower":
            across = grid.up(np.maximum(up, np.nextafter(anchor, np.inf)))
            low, high = np.where(threshold < 0, across, low), np.full_like(high, np.inf)
        if bands.at_least:
            lowest, highest = grid.nearest(bands.at_least(level, side))
            low, high = np.minimum(low, lowest), np.maximum(high, highest)
        return np.clip(np.column_stack([low, high]), *self.limits)

    def threshold(self, level: float, side: Side = "both") -> float:
        """Return the score that covers the level, over all groups together."""
        sizes = self._sizes if side == "both" else _toward(self.scores, side)
        threshold = conformal_quantile(sizes, level)
        if threshold == np.inf:
            raise ValueError(
                f"{np.isinf(self.scores).mean():.1%} of the calibration targets lie outside "
                f"limits={self.limits}, so no interval within them covers {level * 100:g}%."
            )
        return threshold

    def reaches(self, level: float) -> bool:
        """Say whether enough of the scores are finite to give the level."""
        return bool(np.isfinite(self.scores).sum() >= conformal_rank(len(self.scores), level))

    def thresholds(self, labels: pd.Categorical | None, level: float, side: Side = "both") -> Any:
        """Return each row's threshold, which is its group's."""
        if self.groups is None:
            return self.threshold(level, side)
        return self.groups.by_row(labels, level, lambda run: self.threshold_of(run, level, side))

    def threshold_of(self, scores: Floats, level: float, side: Side = "both") -> float:
        """Return the threshold of other sorted scores.

        If they are too few for the level, it is their largest or this calibrator's own.
        """
        if len(scores) >= rows_needed(level):
            return replace(self, scores=scores).threshold(level, side)
        largest = _toward(scores[np.isfinite(scores)], side).max(initial=-np.inf)
        return max(largest, self.threshold(level, side))

    def group_ratios(self, labels: pd.Categorical | None, level: float) -> Any:
        """Return each row's threshold over the common one.

        Scores that are too few to divide by group are kept in these units, and serve every group.
        """
        if self.groups is None or (common := self.threshold(level)) == 0:
            return 1.0
        return np.maximum(self.thresholds(labels, level) / common, _LEAST_RATIO)

    @cached_property
    def _sizes(self) -> Floats:
        return _toward(self.scores, "both")


def _toward(scores: Floats, side: Side) -> Floats:
    """Turn sorted, signed scores into sorted distances toward the bounds that count."""
    if side == "both":
        return np.sort(np.abs(scores))
    return scores if side == "upper" else -scores[::-1]
