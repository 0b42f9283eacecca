"""The sorted scores of held-out rows, and the thresholds that cover a level of them."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from tubeloss.caching import cached_property
from tubeloss.calibration.groups import GroupScores
from tubeloss.data.columns import Column
from tubeloss.maths.checks import Floats
from tubeloss.maths.conformal import conformal_quantile, conformal_rank, rows_needed
from tubeloss.storage.records import require

# A group whose rows are nearly all covered at score 0 must not shrink other scores to nothing.
_LEAST_RATIO = 0.1


@dataclass(frozen=True)
class HeldOutScores:
    """``scores`` are signed: negative below the middle. ``groups`` has those of each group."""

    scores: Floats
    groups: GroupScores | None = field(default=None, kw_only=True)

    def refit(
        self, scores: Floats, by: Column | None, labels: pd.Categorical | None, level: float
    ) -> Self:
        """Return the calibrator of other scores, with one for each group if there is a column."""
        groups = GroupScores.fit(by, labels, scores, level) if by else None
        return replace(self, scores=np.sort(scores), groups=groups)

    def check(self) -> None:
        is_sorted = (self.scores[1:] >= self.scores[:-1]).all()
        require(self.scores.shape == (max(self.scores.size, 1),) and is_sorted, "a calibration")

    def threshold(self, level: float) -> float:
        """Return the size of score that covers the level, over all groups together."""
        return conformal_quantile(self._sizes, level)

    def reaches(self, level: float) -> bool:
        """Say whether enough of the scores are finite to give the level."""
        return bool(np.isfinite(self.scores).sum() >= conformal_rank(len(self.scores), level))

    def thresholds(self, labels: pd.Categorical | None, level: float) -> Any:
        """Return each row's threshold, which is its group's."""
        if self.groups is None or labels is None:
            return self.threshold(level)
        return self.groups.by_row(labels, level, lambda run: self.threshold_of(run, level))

    def threshold_of(self, scores: Floats, level: float) -> float:
        """Return the threshold of other sorted scores.

        If they are too few for the level, it is their largest or this calibrator's own.
        """
        if len(scores) >= rows_needed(level):
            return replace(self, scores=scores).threshold(level)
        return max(np.abs(scores[np.isfinite(scores)]).max(initial=0), self.threshold(level))

    def group_ratios(self, labels: pd.Categorical | None, level: float) -> Any:
        """Return each row's threshold over the common one.

        Scores that are too few to divide by group are kept in these units, and serve every group.
        """
        if self.groups is None or (common := self.threshold(level)) == 0:
            return 1.0
        return np.maximum(self.thresholds(labels, level) / common, _LEAST_RATIO)

    @cached_property
    def _sizes(self) -> Floats:
        return np.sort(np.abs(self.scores))
