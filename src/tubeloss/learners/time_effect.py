"""The level of a target over time, and its forecast: a Gaussian process on binned dates.

The level is a sum of four parts: noise in each bin, a mean-reverting random walk, a linear trend
and a yearly wave. Their sizes are averaged over, weighted by likelihood. So one stormy last day
counts as noise, a long rise as a trend, and a season that was never seen as highly uncertain.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from scipy.special import softmax

from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.additive import additive_basis
from tubeloss.learners.centre.log_transform import choose_log_transform
from tubeloss.learners.ridge import best_penalty, ridge_coefficients
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored

_YEAR = 365.25
_BINS = 72
_MOST_ROWS = 20_000
# The parts' standard deviations over the noise's, and the walk's memory over the period's length.
_LOWEST, _HIGHEST = np.log([0.05, 0.05, 0.05, 0.03]), np.log([50, 300, 50, 3])
_DRAWS_LOG2, _KEPT_DRAWS = 9, 24


@stored("time_effect")
@dataclass(frozen=True)
class TimeEffect:
    """The level and its standard deviation at ``days`` after the last training day.

    It is added to the target or, if it ``multiplies``, is the log of a factor. ``odd_days`` are
    those of the training bins that stood far from their neighbours.
    """

    days: Floats
    mean: Floats
    deviation: Floats
    multiplies: bool
    odd_days: Floats

    def scale_and_shift(self, days: Floats) -> tuple[Any, Any]:
        level = np.interp(days, self.days, self.mean)
        return (np.exp(level), 0.0) if self.multiplies else (1.0, level)

    def doubt(self, days: Floats, prediction: Floats) -> Floats:
        """Return the standard deviation, in the target's units."""
        return np.interp(days, self.days, self.deviation) * (
            np.abs(prediction) if self.multiplies else 1
        )


def fit_time_effect(rows: Rows, y: Floats, days: Floats, rng: np.random.Generator) -> TimeEffect:
    """``rows`` must hide the date. ``y`` is in the target's units, and the latest day is 0."""
    index = sample_of(rows.ordinary(np.arange(len(rows))), _MOST_ROWS, rng)
    has_zeros = np.mean(y == 0) > 0.05
    timed = rows.with_numbers(np.column_stack([days, rows.X]))
    is_skewed = has_zeros or choose_log_transform(timed, index, rng).direction == 1
    multiplies = bool(y.min() >= 0 < y.max() and is_skewed)
    rows, y, days = rows.take(index), y[index], days[index]
    values = np.clip(y, *np.quantile(y, [0.005, 0.995]))
    if multiplies:
        # Zeros have no log, so there the level is that of the plain values, over their mean.
        values = (
            values / (values.mean() + 1e-300)
            if has_zeros
            else np.log(np.maximum(values, np.quantile(y[y > 0], 0.02)))
        )
    length = max(-days.min(), 1e-9)
    time_bin = np.minimum((days / length + 1) * _BINS, _BINS - 1).astype(int)
    time_bin = np.unique(time_bin, return_inverse=True)[1]
    counts = np.bincount(time_bin)
    times, effects = np.bincount(time_bin, days) / counts, _effects(rows, values, time_bin, rng)
    if multiplies and has_zeros:
        effects = np.log(np.maximum(effects - np.average(effects, weights=counts) + 1, 0.1))
    effects, raw = _without_spikes(effects), effects
    is_odd = (effects != raw)[time_bin]
    ahead = np.r_[
        0, np.geomspace(length / _BINS / 2, 10 * length, 60), np.linspace(0, 3 * _YEAR, 110)
    ]
    grid = np.unique(np.r_[np.linspace(-length, 0, 4 * _BINS), ahead])
    mean, deviation = _posterior(times, effects, counts, grid, length)
    if multiplies:
        # Beyond a tripling, growth goes on linearly: compounding would soon give absurd values.
        turn = np.interp(0, grid, mean) + np.log(3)
        beyond = np.where(grid > 0, np.maximum(mean - turn, 0), 0)
        mean = np.clip(mean - beyond + np.log1p(beyond), -30, 30)
    return TimeEffect(grid, mean, deviation, multiplies, np.unique(days[is_odd]))


def _effects(rows: Rows, values: Floats, time_bin: Ints, rng: np.random.Generator) -> Floats:
    """Return each time bin's mean value, less what an additive model of the features explains."""
    basis = additive_basis(rows, np.arange(len(rows)), rng)
    table = np.column_stack([values, basis.features(rows.X)])
    sums = np.zeros((time_bin.max() + 1, table.shape[1]))
    np.add.at(sums, time_bin, table)
    # Slopes come mostly from within bins, where time cannot confound them.
    counts = np.bincount(time_bin)[:, None]
    centred = table - table.mean(axis=0)
    within = centred - ((sums - counts * table.mean(axis=0)) / (counts + 2))[time_bin]
    y, design = within[:, 0], within[:, 1:]
    slopes = ridge_coefficients(design, y, best_penalty(design, y, np.ones(len(y)))[0])
    return np.bincount(time_bin, centred[:, 0] - centred[:, 1:] @ slopes) / counts[:, 0]


def _without_spikes(effects: Floats) -> Floats:
    """A bin far from its neighbours, such as a storm, would pass for a change of level."""
    usual = scipy.ndimage.median_filter(effects, 7, mode="mirror")
    steps = np.abs(np.diff(effects))
    steps = steps[steps > 0]  # Bins of zeros say nothing of the usual step.
    reach = 4 * np.median(steps) if len(steps) >= 14 else np.inf
    return np.clip(effects, usual - reach, usual + reach)


def _posterior(
    times: Floats, effects: Floats, counts: Ints, grid: Floats, length: float
) -> tuple[Floats, Floats]:
    draws = scipy.stats.qmc.Sobol(len(_LOWEST), scramble=False).random_base2(_DRAWS_LOG2)
    settings, n = np.exp(_LOWEST + draws * (_HIGHEST - _LOWEST)), len(times)
    # Half of the noise is taken to be the bin's own, and half to shrink with its rows.
    noise = np.diag(0.5 + 0.5 * np.median(counts) / counts)
    covariances = _covariance(settings, times[:, None], times, length) + noise
    roots = np.linalg.cholesky(covariances)
    targets = np.broadcast_to(effects[:, None], (len(settings), n, 1))
    solved = np.linalg.solve(covariances, targets)[..., 0]
    variances = solved @ effects / max(n - 1, 1) + 1e-300
    half_log_det = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
    evidence = -half_log_det - (n - 1) / 2 * np.log(variances)
    kept = np.argsort(-evidence)[:_KEPT_DRAWS]
    # The evidence is halved, since none of these processes is the true one.
    weights, settings = softmax(evidence[kept] / 2), settings[kept]
    between = _covariance(settings, grid[:, None], times, length)
    means = np.einsum("kgn,kn->kg", between, solved[kept])
    explained = np.einsum("kgn,kgn->kg", between @ np.linalg.inv(covariances[kept]), between)
    unexplained = np.maximum(_covariance(settings, grid[None], grid, length)[:, 0] - explained, 0)
    mean = weights @ means
    return mean, np.sqrt(weights @ (unexplained * variances[kept, None] + (means - mean) ** 2))


def _covariance(settings: Floats, first: Floats, second: Floats, length: float) -> Floats:
    walk, trend, wave, memory = settings.T[..., None, None]
    gap = np.abs(first - second)
    angle = 2 * np.pi * gap / _YEAR
    return (
        1e4  # The overall level is unknown.
        + walk**2 * np.exp(-gap / (memory * length))
        + trend**2 * (first / length + 0.5) * (second / length + 0.5)
        + wave**2 * (np.cos(angle) + 0.05 * np.cos(2 * angle))
    )
