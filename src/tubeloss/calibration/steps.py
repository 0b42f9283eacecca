"""Calibration for each step of the horizon, and its adaptation to new errors."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.conformal import conformal_quantile, rows_needed
from tubeloss.maths.loss import Tube
from tubeloss.storage.records import stored

# A step stands alone when it has this many times the fewest independent errors for a rank.
_SPARE = 2
# A miss widens a step's intervals by about this share, and 19 hits at 95% undo that.
_ADAPTATION = 0.08
# With this many separate errors, a step's own size or the skew is half believed.
_ERRORS_FOR_SIZE = 10
_ERRORS_FOR_SKEW = 60
_MOST_STRETCH = np.log(100)


def signed_scores(y: Floats, tube: Tube) -> Floats:
    """How many half-widths each target lies above (+) or below (-) its split point."""
    half = np.where(y > tube.split, tube.upper - tube.split, tube.split - tube.lower)
    return (y - tube.split) / np.maximum(half, 1e-300)


@stored("step_calibrator")
@dataclass(frozen=True)
class StepCalibrator:
    """``scores`` is (errors, h), with NaN to fill. ``stretch`` is what updates have added, in logs.

    Errors from neighbouring origins share their future, so ``independent`` says how many
    separate errors each step's are worth.
    """

    scores: Floats
    independent: Floats
    overlap: Floats
    stretch: Floats
    equal_tails: bool

    @classmethod
    def fit(cls, scores: Floats, origins: Ints, equal_tails: bool) -> "StepCalibrator":
        """``origins`` are the rows' sorted positions in their panel."""
        h, gaps = scores.shape[1], np.diff(origins)
        overlap, independent = np.ones(h), np.zeros(h)
        for step, column in enumerate(scores.T):
            is_known = ~np.isnan(column)
            pairs = is_known[1:] & is_known[:-1] & (gaps == 1)
            first, second = np.tanh(column[:-1][pairs]), np.tanh(column[1:][pairs])
            likeness = 2 * first @ second / (first @ first + second @ second + 1e-300)
            # As for a sum over a sliding window, whose length the likeness of neighbours gives.
            window = min(step + 1, 1 / max(1 - likeness, 1e-3)) if pairs.sum() > 5 else step + 1
            overlap[step] = 1 + 2 / 3 * max(window - 1, 0)
            if is_known.any():
                independent[step] = (
                    1 + np.minimum(np.diff(origins[is_known]) / overlap[step], 1).sum()
                )
        return cls(scores.astype(np.float32), independent, overlap, np.zeros(h), equal_tails)

    def pooled_steps(self, level: float) -> np.ndarray:
        """Which steps have too few errors for a rank of their own."""
        return self.independent < _SPARE * rows_needed(self._one_sided(level))

    def factors(self, level: float) -> Floats:
        """Return the signed half-widths of both bounds, (2, h), before any stretch."""
        pooled = self.pooled_steps(level)
        factors = self._pooled(level) if pooled.any() else np.empty((2, len(pooled)))
        for step in np.flatnonzero(~pooled):
            factors[:, step] = self._ranked(self.scores[:, step], level)
        return factors

    def nested_factors(self, level: float) -> Floats:
        """Steps change from their own ranks to pooled ones as the level rises; keep the order."""
        factors = self.factors(level)
        for step in np.flatnonzero(self.pooled_steps(level)):
            most = self.independent[step] // _SPARE
            highest = most / (most + 1) * (1 + self.equal_tails) - self.equal_tails
            if most >= 2:
                low, high = self._ranked(self.scores[:, step], highest)
                factors[:, step] = min(factors[0, step], low), max(factors[1, step], high)
        return factors

    def adapted(
        self, scores: Floats, ticks: Ints, level: float
    ) -> tuple["StepCalibrator", Ints, Floats]:
        """Take in new scores, (origins, h), in the order of their targets' ``ticks``.

        Return the calibrator, the distinct ticks, and the stretch before each and after the last.
        """
        low, high = self.nested_factors(level)
        middle, half = (low + high) / 2, np.maximum((high - low) / 2, 1e-300)
        rows, steps = np.nonzero(~np.isnan(scores))
        order = np.argsort(ticks[rows, steps], kind="stable")
        rows, steps = rows[order], steps[order]
        sizes = np.abs(scores[rows, steps] - middle[steps]) / half[steps]
        distinct, starts = np.unique(ticks[rows, steps], return_index=True)
        stretches, h = [self.stretch], len(self.stretch)
        for at in map(slice, starts, [*starts[1:], None]):
            misses = (sizes[at] > np.exp(stretches[-1][steps[at]])) - (1 - level)
            count = np.maximum(np.bincount(steps[at], minlength=h), 1)
            # Many series give surer evidence than one, and overlapping errors weaker.
            pace = _ADAPTATION * np.minimum(np.sqrt(count / self.overlap), 8) / count
            moved = stretches[-1] + pace * np.bincount(steps[at], misses, h)
            stretches.append(moved.clip(-1, _MOST_STRETCH))
        return replace(self, stretch=stretches[-1]), distinct, np.array(stretches)

    def interval(
        self, tube: Tube, level: float, own_level: float, stretch: Floats
    ) -> tuple[Floats, Floats]:
        """Stretch about the middle of the model's own level, which keeps the levels nested."""
        middle = self.nested_factors(own_level).mean(axis=0)
        lower, upper = (
            tube.split + z * np.where(z > 0, tube.upper - tube.split, tube.split - tube.lower)
            for factor in self.nested_factors(level)
            for z in [middle + (factor - middle) * np.exp(stretch)]
        )
        return lower, upper

    def _one_sided(self, level: float) -> float:
        return (1 + level) / 2 if self.equal_tails else level

    def _ranked(self, scores: Floats, level: float) -> Floats:
        scores, rank_level = scores[~np.isnan(scores)].astype(float), self._one_sided(level)
        sides = [-scores, scores] if self.equal_tails else [np.abs(scores)] * 2
        return np.array([-1, 1]) * [conformal_quantile(np.sort(side), rank_level) for side in sides]

    def _pooled(self, level: float) -> Floats:
        """Give all steps one shape of errors, and each its own size."""
        counts = (~np.isnan(self.scores)).sum(axis=0)
        needed = rows_needed(level)
        if counts.sum() < needed:
            raise ValueError(
                f"A {level * 100:g}% forecast interval needs at least {needed} past errors, "
                f"and the series give {counts.sum()}. Add more points, or lower the level."
            )
        sizes = np.nansum(np.abs(self.scores), axis=0) / np.maximum(counts, 1) + 1e-12
        overall = np.average(sizes, weights=self.independent)
        trust = self.independent / (self.independent + _ERRORS_FOR_SIZE)
        sizes = trust * sizes + (1 - trust) * np.maximum(overall, sizes)
        standard = (self.scores / sizes)[~np.isnan(self.scores)]
        half = conformal_quantile(np.sort(np.abs(standard)), level)
        # Skew needs more evidence than size; on few errors it is mostly luck.
        ends = np.quantile(standard, [(1 - level) / 2, (1 + level) / 2])
        belief = self.independent / (self.independent + _ERRORS_FOR_SKEW) * self.equal_tails
        factors = belief * ends[:, None] + (1 - belief) * half * np.array([[-1], [1]])
        # A size from few errors is itself uncertain, as in Student's t.
        freedom = self.independent + 3
        doubt = stats.t.ppf((1 + level) / 2, freedom) / stats.norm.ppf((1 + level) / 2)
        return factors * sizes * doubt
