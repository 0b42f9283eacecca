"""The paper's kernel machine: both bounds as kernel expansions, in one regularised problem.

The bounds start from kernel ridge fits of the centre and of the residuals' size. The penalty is
on their distance from that start in the kernel's norm, so a strong one does not flatten them.
"""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np

from tubeloss.data.folds import Folds
from tubeloss.data.rows import Rows
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.learners.crossfit import fit_and_cross_apply
from tubeloss.learners.kernel.descent import Descent
from tubeloss.learners.kernel.design import Design
from tubeloss.learners.kernel.features import Kernel
from tubeloss.learners.ridge import best_penalty
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.loss import Tube, slopes, split_point
from tubeloss.maths.shift import constant_tube
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

logger = logging.getLogger(__name__)

_RIDGE_FOLDS = 10
_BOUND_FOLDS = 5
# From this many rows, two fitted constants no longer overfit enough to need folds.
_FEW_ROWS = 4000
_PILOT_ROWS = 10_000
# Floors, as shares of the typical size, because a linear fit of a size can cross zero.
_THINNEST = 0.1
_SMALLEST_SCALE = 0.2


@stored("kernel_tube")
@dataclass(frozen=True)
class KernelTube:
    """The columns of ``coefficients`` and ``intercepts`` are the centre and the two bounds."""

    kernel: Kernel
    coefficients: Floats
    intercepts: Floats
    thinnest: float
    mean: float
    r: float

    def predict(self, X: Floats, workers: Workers) -> Tube:
        values = workers.map_rows(lambda rows: self.kernel(rows) @ self.coefficients, X, 512)
        return self.tube(values + self.intercepts)

    def tube(self, values: Floats) -> Tube:
        centre, lower, upper = values.T[[0, 1, -1]]
        split, width = split_point(lower, upper, self.r), np.maximum(upper - lower, self.thinnest)
        return Tube(
            split - self.r * width, split, split + (1 - self.r) * width, centre + self.mean * width
        )


@dataclass(frozen=True)
class KernelMachine:
    settings: LossSettings
    penalty: float | None = None

    def fit(
        self, rows: Rows, independent: Ints, folds: Folds, kernel: Kernel, workers: Workers
    ) -> Learned:
        logger.info("Fitting the kernel machine")
        basis = kernel.basis()
        usable, weight = rows.ordinary(np.arange(len(rows))), np.full(len(rows), 1e-12)
        weight[usable] = rows.weight[usable]
        features = kernel.feature_map(basis)
        design = Design.of(features, rows.X, weight, folds.masks(_RIDGE_FOLDS), workers)
        for_centre, centre = _fit_ridge(design, rows.y, independent, len(usable), workers)
        residual = rows.y - centre
        for_scale, scale = _fit_ridge(design, np.abs(residual), independent, len(usable), workers)
        floored = np.maximum(scale, _SMALLEST_SCALE * np.abs(scale).mean() + 1e-12)
        (constant, levels, r), constants = fit_and_cross_apply(
            lambda i: self.start(residual[i] / floored[i], rows.weight[i]),
            lambda fit, i: np.tile(fit[0], (len(i), 1)),
            folds,
            _RIDGE_FOLDS if len(rows) < _FEW_ROWS else 1,
        )
        start = constants.T * scale
        descent = Descent(design, residual, rows.weight, start, levels, partial(self.slopes, r=r))
        moves, offsets = descent.best(self.penalty, folds.masks(_BOUND_FOLDS), workers)

        for_bounds = np.outer(for_scale, constant) + moves
        weights = for_centre[:, None] + np.column_stack([np.zeros(len(moves)), for_bounds])
        typical = rows.typical_weight
        thinnest = _THINNEST * descent.width
        mean = residual @ typical / (np.maximum(np.ptp(offsets, axis=1), thinnest) @ typical)
        model = KernelTube(kernel, basis @ weights[1:], weights[0], thinnest, float(mean), r)
        held_out = centre[:, None] + np.column_stack([np.zeros(len(rows)), offsets])
        return Learned(model, np.arange(len(rows)), model.tube(held_out))

    def start(self, residual: Floats, weight: Floats) -> tuple[Floats, Floats, float]:
        """Return the constant bounds, the share of rows below each, and the shift."""
        lower, split, upper, r = constant_tube(residual, *self.settings, weight)
        share = np.clip(np.average(residual < split, weights=weight), 0.02, 0.98)
        tails = (1 - self.settings.level) * np.array([share, 1 - share]) + self.settings.delta
        return np.array([lower, upper]), np.array([tails[0], 1 - tails[1]]), r

    def slopes(self, y: Floats, bounds: Floats, r: float) -> Floats:
        lower, upper = bounds
        split = split_point(lower, upper, r)
        return np.array(slopes(y, lower, split, upper, self.settings.level, self.settings.delta))


def _fit_ridge(
    design: Design, y: Floats, independent: Ints, n_usable: int, workers: Workers
) -> tuple[Floats, Floats]:
    """Return robust ridge coefficients, and each row's prediction from a fit without it."""
    level = np.average(y, weights=design.weight)
    pilot = independent[:: 1 + len(independent) // _PILOT_ROWS]
    penalty, _ = best_penalty(design.features[pilot], y[pilot] - level, design.weight[pilot])
    penalty *= n_usable / len(independent)
    penalties = np.diag([1e-6, *[penalty] * (design.features.shape[1] - 1)])
    coefficients, held_out = design.huber_ridge(y - level, penalties, workers)
    coefficients[0] += level
    return coefficients.mean(axis=1), held_out + level
