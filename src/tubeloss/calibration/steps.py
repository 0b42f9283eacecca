"""Calibration for each step of the horizon, and its adaptation to new errors."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.special import ndtr, ndtri

from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.maths.conformal import rows_needed
from tubeloss.maths.loss import Tube
from tubeloss.maths.quantiles import interpolated_quantiles
from tubeloss.storage.records import require, stored

# Quantiles are kept at these normal deviations, and are linear between them.
_SPACING, _LAST_KNOT = 0.05, 4.5
_KNOTS = np.arange(-_LAST_KNOT, _LAST_KNOT + _SPACING / 2, _SPACING)
# The share of a normal variable under each knot, and beyond it on its own side.
_SHARES, _TAILS = ndtr(_KNOTS), ndtr(-np.abs(_KNOTS))
# With this effective sample size, a step's own scale, or the skew, gets half of the weight.
_ERRORS_FOR_SIZE = 10
_ERRORS_FOR_SKEW = 60
# With this many effective errors beyond it, a sample quantile weighs as much as the smooth prior.
_TAIL_ERRORS_FOR_SHAPE, _TAIL_ERRORS_FOR_STEP = 2, 25
# A miss widens a step's intervals by about this share, and 19 hits at 95% undo that.
_ADAPTATION = 0.08
# The errors of many series at one time move a stretch up to this many times as fast as one's.
_MOST_SPEED_UP = 8
_MOST_STRETCH = np.log(30)
# The stretch never exceeds the largest recent error, which decays by this share each period.
_PEAK_DECAY = 0.03


def signed_scores(y: Floats, tube: Tube) -> Floats:
    """How many half-widths each target lies above (+) or below (-) its split point."""
    half = np.where(y > tube.split, tube.upper - tube.split, tube.split - tube.lower)
    return (y - tube.split) / np.maximum(half, 1e-300)


@stored("step_calibrator")
@dataclass(frozen=True)
class StepCalibrator:
    """The calibration of each forecast step: ``quantiles`` of signed scores, (h, knots).

    Errors of neighbouring origins overlap, and those of different series on one date are
    correlated, so ``independent`` holds each step's effective sample size. ``stretch`` is the log
    of a factor that `adapted` learns from new errors, capped by ``peak``. ``share_below`` of the
    misses are meant to fall below an interval.
    """

    quantiles: Floats
    independent: Floats
    overlap: Floats
    stretch: Floats
    peak: Floats
    share_below: float = 0.5

    @classmethod
    def fit(
        cls, scores: Floats, origins: Ints, ticks: Ints, weight: Floats, is_centred: bool
    ) -> "StepCalibrator":
        """``scores`` is (origins, h) with NaN to fill; ``origins`` are sorted places in a panel.

        If the tube ``is_centred``, its split point is taken for the median.
        """
        overlap, independent = np.transpose(
            [
                _overlap_and_effective_size(column, step, origins, ticks)
                for step, column in enumerate(scores.T)
            ]
        )
        zeros = np.zeros(len(overlap))
        return cls(
            _quantiles(scores, independent, weight, is_centred),
            independent,
            overlap,
            zeros,
            zeros,
        )

    def check(self) -> None:
        require(self.quantiles.shape == (len(self.stretch), len(_KNOTS)), "a calibration")

    @property
    def errors_for_full_pace(self) -> int:
        return int(_MOST_SPEED_UP**2 * self.overlap.max())

    def tails(self, level: float) -> tuple[float, float]:
        """Return the shares of the values that lie under each bound."""
        return (1 - level) * self.share_below, 1 - (1 - level) * (1 - self.share_below)

    def pooled_steps(self, level: float) -> Mask:
        """Mark the steps that have too few errors for a conformal rank of their own."""
        return self.independent < 2 * rows_needed((1 + level) / 2)

    def score_at(self, share: Floats, stretch: Floats | float = 0.0) -> Floats:
        """Return each step's quantile. ``share`` and ``stretch`` have the steps last, if any."""
        return self.score_at_normal(ndtri(np.clip(share, 0, 1)), stretch)

    def score_at_normal(self, deviations: Floats, stretch: Floats | float = 0.0) -> Floats:
        """Return `score_at` the shares that lie under these deviations of a normal variable."""
        place = (np.clip(deviations, -_LAST_KNOT, _LAST_KNOT) + _LAST_KNOT) / _SPACING
        knot, steps = place.astype(int), np.arange(len(self.stretch))
        cells, distances = knot + steps * len(_KNOTS), self.quantiles - self._middle[:, None]
        slopes = np.diff(distances, append=distances[:, -1:])
        distance = distances.take(cells) + (place - knot) * slopes.take(cells)
        return self._middle + distance * np.exp(stretch)

    def stretch_needed(self, scores: Floats, level: float) -> Floats:
        """Return the factor by which each interval would just have held its score."""
        low, high = (self.score_at(np.array(share)) - self._middle for share in self.tails(level))
        distance = scores - self._middle
        return np.abs(distance) / np.maximum(np.where(distance > 0, high, -low), 1e-12)

    def adapted(
        self, scores: Floats, ticks: Ints, level: float
    ) -> tuple["StepCalibrator", Ints, Floats]:
        """Take in new scores, (origins, h), in the order of their targets' ``ticks``.

        Return the calibrator, the distinct ticks, and the stretch before each and after the last.
        """
        rows, steps = np.nonzero(~np.isnan(scores))
        order = np.argsort(ticks[rows, steps], kind="stable")
        rows, steps = rows[order], steps[order]
        sizes = np.log(self.stretch_needed(scores, level)[rows, steps] + 1e-12)
        distinct, starts = np.unique(ticks[rows, steps], return_index=True)
        stretches, peak, h = [self.stretch], self.peak, len(self.stretch)
        for at in map(slice, starts, [*starts[1:], None]):
            misses = (sizes[at] > stretches[-1][steps[at]]) - (1 - level)
            count = np.maximum(np.bincount(steps[at], minlength=h), 1)
            # Many series give surer evidence than one, and overlapping errors weaker.
            rate = _ADAPTATION * np.minimum(np.sqrt(count / self.overlap), _MOST_SPEED_UP) / count
            moved = stretches[-1] + rate * np.bincount(steps[at], misses, h)
            peak = peak * (1 - _PEAK_DECAY)
            np.maximum.at(peak, steps[at], np.minimum(sizes[at], _MOST_STRETCH))
            stretches.append(moved.clip(-1, peak))
        return replace(self, stretch=stretches[-1], peak=peak), distinct, np.array(stretches)

    @property
    def _middle(self) -> Floats:
        """What a stretch leaves in place. It lies inside the intervals of every level."""
        return self.quantiles[:, np.abs(_KNOTS - ndtri(self.share_below)).argmin()]


def _overlap_and_effective_size(
    scores: Floats, step: int, origins: Ints, ticks: Ints
) -> tuple[float, float]:
    """Return over how many origins a step's errors overlap, and their effective sample size."""
    is_known = ~np.isnan(scores)
    if not is_known.any():
        return 1.0, 0.0
    errors, origins, ticks = np.tanh(scores[is_known]), origins[is_known], ticks[is_known]
    pairs = np.diff(origins) == 1
    first, second = errors[:-1][pairs], errors[1:][pairs]
    correlation = 2 * first @ second / (first @ first + second @ second + 1e-300)
    # Errors are treated as moving sums, whose window follows from the lag-1 correlation.
    window = min(step + 1, 1 / max(1 - correlation, 1e-3)) if pairs.sum() > 5 else step + 1
    overlap = 1 + 2 / 3 * max(window - 1, 0)
    return overlap, separate_errors(errors, origins, ticks, overlap)


def spaced_count(gaps: np.ndarray, length: float) -> float:
    """Count the gaps between origins. One under ``length`` counts in part, as forecasts overlap."""
    return float(np.minimum(gaps / length, 1).sum())


def separate_errors(errors: Floats, origins: Ints, ticks: Ints, overlap: float) -> float:
    """Return the effective sample size, given overlapping origins and series that share dates."""
    dates, date, counts = np.unique(ticks, return_inverse=True, return_counts=True)
    by_series, by_date = (1 + spaced_count(np.diff(each), overlap) for each in (origins, dates))
    products = (np.bincount(date, errors) ** 2).sum() - errors @ errors
    together = products / max(counts @ (counts - 1), 1) / (np.mean(errors**2) + 1e-300)
    # Misses are about as correlated as the square of the errors' correlation.
    shared = np.clip(together, 0, 1) ** 2
    return float(1 / ((1 - shared) / by_series + shared / by_date))


def _quantiles(scores: Floats, independent: Floats, by_origin: Floats, is_centred: bool) -> Floats:
    """Give all steps one shape of errors and each its own scale; with enough, its own shape."""
    is_known = ~np.isnan(scores)
    if not is_known.any():
        return np.tile(_KNOTS, (len(independent), 1))
    weight = by_origin[:, None] * is_known
    sizes = (
        np.nansum(_clipped_sizes(scores) * weight, axis=0) / (weight.sum(axis=0) + 1e-12) + 1e-12
    )
    overall = np.average(sizes, weights=independent)
    evidence_weight = independent / (independent + _ERRORS_FOR_SIZE)
    sizes = evidence_weight * sizes + (1 - evidence_weight) * np.maximum(overall, sizes)
    standard, effective_size = (scores / sizes)[is_known], independent.max()
    shape = _sample_quantiles(standard, weight[is_known], effective_size)
    if is_centred:
        # Skew needs more evidence than size, and a past bias seldom lasts.
        even = _sample_quantiles(
            np.r_[standard, -standard], np.tile(weight[is_known], 2), 2 * effective_size
        )
        shape = even + effective_size / (effective_size + _ERRORS_FOR_SKEW) * (shape - even)
        shape -= shape[len(_KNOTS) // 2] * np.exp(-(_KNOTS**2))
    result = np.outer(sizes, shape)
    for step in np.flatnonzero(independent > _TAIL_ERRORS_FOR_STEP):
        beyond = independent[step] * _TAILS
        known = is_known[:, step]
        own = interpolated_quantiles(scores[known, step], by_origin[known], _SHARES)
        result[step] += beyond / (beyond + _TAIL_ERRORS_FOR_STEP) * (own - result[step])
    # A size from few errors is itself uncertain, as in Student's t.
    freedom = independent[:, None] + 2
    normal = np.maximum(np.abs(_KNOTS), 0.1)
    t_factor = stats.t.isf(ndtr(-normal), freedom) / normal
    middle = result[:, [len(_KNOTS) // 2]]
    return np.sort(middle + (result - middle) * t_factor)


def _sample_quantiles(sample: Floats, weight: Floats, effective_size: float) -> Floats:
    """Return sample quantiles, shrunk toward logistic tails where the errors run out."""
    seen = interpolated_quantiles(sample, weight, _SHARES)
    logistic = np.sign(_KNOTS) * np.log((1 - _TAILS) / _TAILS) / np.log(4)
    smooth = logistic * np.average(_clipped_sizes(sample), weights=weight)
    evidence_weight = effective_size * _TAILS / (effective_size * _TAILS + _TAIL_ERRORS_FOR_SHAPE)
    # Sample tails that are heavier than the logistic are used in full.
    return np.where(np.abs(seen) > np.abs(smooth), seen, smooth + evidence_weight * (seen - smooth))


def _clipped_sizes(scores: Floats) -> Floats:
    """Return absolute scores, capped so that a few outliers cannot inflate their mean."""
    return np.minimum(np.abs(scores), 3 * np.nanquantile(np.abs(scores), 0.9))
