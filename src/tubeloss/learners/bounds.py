"""Bounds around a centre, from its held-out residuals: first a scale, then the tube."""

from dataclasses import dataclass, replace

import numpy as np

from tubeloss.learners.base import Aim, Rows
from tubeloss.learners.objectives import LogScale, TubeHalves, scale_gradient
from tubeloss.learners.plans import Plan
from tubeloss.learners.trees import Forest, Objective, boost
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.loss import Tube
from tubeloss.maths.shift import constant_tube
from tubeloss.parts.archive import stored
from tubeloss.parts.folds import Folds
from tubeloss.parts.threads import Workers

_RIDGE = 20.0
_THINNEST_HALF = 0.01


@stored("log_linear")
@dataclass(frozen=True)
class LogLinear:
    """A first log scale, linear in the centre's signs of error within their training range."""

    lowest: Floats
    highest: Floats
    slopes: Floats
    intercept: float

    @classmethod
    def fit(cls, signs: Floats, size: Floats, weight: Floats, unit: float) -> "LogLinear":
        lowest, highest = np.quantile(signs, [0.002, 0.998], axis=0)
        signs = np.clip(signs, lowest, highest)
        mean, spread = signs.mean(axis=0), signs.std(axis=0) + 1e-6
        design = np.column_stack([(signs - mean) / spread, np.ones(len(size))])
        ridge = np.diag([*[_RIDGE] * len(mean), 1e-3])
        inverse = np.linalg.inv(design.T * weight @ design + ridge)
        beta = np.zeros(len(ridge))
        for _ in range(12):
            pull = weight * scale_gradient(size / unit, design @ beta)
            beta -= 0.8 * inverse @ (pull @ design + ridge @ beta)
        slopes = beta[:-1] / spread
        return cls(lowest, highest, slopes, float(beta[-1] - mean @ slopes + np.log(unit)))

    def predict(self, signs: Floats) -> Floats:
        return np.clip(signs, self.lowest, self.highest) @ self.slopes + self.intercept


@stored("bounds")
@dataclass(frozen=True)
class Bounds:
    """``split``, ``halves`` and ``mean`` are distances from the centre, in scales."""

    first_scale: LogLinear
    scale_forest: Forest
    tube_forest: Forest
    split: float
    halves: Floats
    mean: float
    r: float

    def predict(self, X: Floats, centred: Floats) -> Tube:
        """``centred`` holds the centre in its first column, and signs of error in the others."""
        features, log_scale = _features(X, centred, self.first_scale)
        scale = np.exp(log_scale + self.scale_forest.predict(features)[:, 0])
        return self.around(centred[:, 0], scale, self.tube_forest.predict(features))

    def around(self, centre: Floats, scale: Floats, log_stretch: Floats) -> Tube:
        split = centre + self.split * scale
        below, above = (self.halves * np.exp(log_stretch)).T * scale
        return Tube(split - below, split, split + above, centre + self.mean * scale)


@dataclass(frozen=True)
class BoundsLearner:
    aim: Aim
    plan: Plan

    def fit(
        self, rows: Rows, centred: Floats, folds: Folds, rng: np.random.Generator, workers: Workers
    ) -> tuple[Bounds, Ints, Tube]:
        """Fit around ``centred``, the centre's output on ``folds.held``.

        Return the bounds, the rows that were held out from their trees too, and those rows' tubes.
        """
        positions = folds.held
        rows, folds = rows.take(positions), Folds(folds.ids[positions])
        residual = rows.y - centred[:, 0]
        size, typical = np.abs(residual), rows.weight * ~rows.is_stray + 1e-300
        unit = max(float(np.average(size, weights=typical)), 1e-12)
        first_scale = LogLinear.fit(centred[:, 1:], size, rows.weight, unit)
        features, log_scale = _features(rows.X, centred, first_scale)
        categorical = np.pad(rows.categorical, (0, features.shape[1] - rows.X.shape[1]))
        if self.plan.bounds_folds == 1:
            folds = folds.one_holdout(0.25)
        splits, held = folds.splits(self.plan.bounds_folds), folds.held

        likelihood = LogScale(size * np.exp(-log_scale), rows.weight)
        scale_forest, growth = boost(
            features, categorical, likelihood, splits, self.plan.scale, rng, workers
        )
        if folds.is_holdout:
            growth = workers.map_rows(scale_forest.predict, features)
        scale = np.exp(log_scale + growth[:, 0])

        standard = residual / scale
        split, halves, r = self.start(standard, rows.weight)
        objective = self.objective(standard - split, halves, scale, rows.weight)
        # The tube learns from misses, so a leaf needs enough rows to expect a few.
        tube_plan = replace(self.plan.tube, leaf_rows=int(4 / (1 - self.aim.level)))
        tube_forest, stretch = boost(
            features, categorical, objective, splits, tube_plan, rng, workers
        )
        # The centre is robust and so no mean; this offset makes the totals come out right.
        mean = float(residual @ typical / (scale @ typical))
        bounds = Bounds(first_scale, scale_forest, tube_forest, split, halves, mean, r)
        return bounds, positions[held], bounds.around(centred[held, 0], scale[held], stretch[held])

    def start(self, standard: Floats, weight: Floats) -> tuple[float, Floats, float]:
        """Return the split point, half-widths and shift of the best constant tube."""
        lower, split, upper, r = constant_tube(standard, *self.aim, weight)
        thinnest = _THINNEST_HALF * max(upper - lower, 0.1)
        return split, np.maximum([split - lower, upper - split], thinnest), r

    def objective(self, y: Floats, halves: Floats, scale: Floats, weight: Floats) -> Objective:
        return TubeHalves(y, halves, scale, weight, self.aim.level, self.aim.delta)


def _features(X: Floats, centred: Floats, first_scale: LogLinear) -> tuple[Floats, Floats]:
    log_scale = first_scale.predict(centred[:, 1:])
    extra = np.column_stack([centred[:, 0], log_scale]).clip(-1e30, 1e30).astype(np.float32)
    return np.hstack([X, extra]), log_scale
