"""Bounds around a centre, from its held-out residuals: first a scale, then the tube."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tubeloss.data.folds import Folds
from tubeloss.data.rows import Rows
from tubeloss.learners.base import LossSettings, as_features
from tubeloss.learners.bounds.scale import LogLinear, tube_around
from tubeloss.learners.crossfit import fit_and_cross_apply
from tubeloss.learners.objectives import LogScale, TubeHalves
from tubeloss.learners.plans import Plan
from tubeloss.learners.trees import Forest, boost
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.loss import Tube
from tubeloss.maths.shift import ConstantTube, constant_tube, equal_tail_tube
from tubeloss.storage.records import stored
from tubeloss.threads import Workers


@stored("bounds")
@dataclass(frozen=True)
class Bounds:
    """A log-linear scale, trees that correct it, and trees that stretch each half-width.

    ``start`` holds the constant tube's split point and both half-widths. It and ``mean`` are in
    units of each row's scale.
    """

    first_scale: LogLinear
    scale_forest: Forest
    tube_forest: Forest
    start: Floats
    mean: float
    r: float

    def predict(self, X: Floats, centred: Floats) -> Tube:
        """``centred`` has the centre in its first column, and then uncertainty features."""
        log_scale = self.first_scale.predict(centred[:, 1:])
        features = _features(X, centred, log_scale)
        scale = np.exp(log_scale + self.scale_forest.predict(features)[:, 0])
        return _tube(
            centred[:, 0], scale, self.start, self.tube_forest.predict(features), self.mean
        )


@dataclass(frozen=True)
class BoundsLearner:
    """With ``equal_tails``, the tube splits at the centre and misses as often on either side."""

    settings: LossSettings
    plan: Plan
    equal_tails: bool = False

    def fit(
        self, rows: Rows, centred: Floats, folds: Folds, rng: np.random.Generator, workers: Workers
    ) -> tuple[Bounds, Ints, Tube]:
        """Fit around ``centred``, the centre's output on ``folds.held``.

        Return the bounds, the rows that were held out from their trees too, and those rows' tubes.
        """
        plan, positions = self.plan, folds.held
        rows, folds = rows.take(positions), Folds(folds.ids[positions])
        tree_folds = folds.one_holdout(0.25) if plan.bounds_folds == 1 else folds
        splits, held = tree_folds.splits(plan.bounds_folds), tree_folds.held
        residual, uncertainty, weight = rows.y - centred[:, 0], centred[:, 1:], rows.weight
        size, typical = np.abs(residual), rows.typical_weight + 1e-300

        unit = max(float(np.average(size, weights=typical)), 1e-12)
        first_scale, log_scale = fit_and_cross_apply(
            lambda i: LogLinear.fit(uncertainty[i], size[i], weight[i], unit),
            lambda fit, i: fit.predict(uncertainty[i]),
            folds,
            plan.refit_folds,
        )
        features = _features(rows.X, centred, log_scale)
        categorical = np.pad(rows.categorical, (0, features.shape[1] - rows.X.shape[1]))
        grow = partial(boost, features, categorical, splits=splits, rng=rng, workers=workers)
        scale_forest, growth = grow(LogScale(size * np.exp(-log_scale), weight), plan=plan.scale)
        scale = np.exp(log_scale + growth[:, 0])

        standard = residual / scale
        constant, starts = fit_and_cross_apply(
            lambda i: self._constant_tube(standard[i], weight[i]),
            lambda fit, i: np.tile(fit.as_start(), (len(i), 1)),
            folds,
            plan.refit_folds,
        )
        # The tube learns from misses, so a leaf needs enough rows to expect a few.
        tube_plan = replace(plan.tube, leaf_rows=int(4 / (1 - self.settings.level)))
        level, _, delta = self.settings
        objective = TubeHalves(standard - starts[:, 0], starts[:, 1:], scale, weight, level, delta)
        tube_forest, stretch = grow(objective, plan=tube_plan)

        # The robust centre lies nearer the median. This offset moves it to the mean.
        mean = float(residual @ typical / (scale @ typical))
        tube = _tube(centred[held, 0], scale[held], starts[held], stretch[held], mean)
        bounds = Bounds(
            first_scale, scale_forest, tube_forest, constant.as_start(), mean, constant.r
        )
        return bounds, positions[held], tube

    def _constant_tube(self, errors: Floats, weight: Floats) -> ConstantTube:
        if self.equal_tails:
            return equal_tail_tube(errors, self.settings.level, self.settings.delta, weight)
        return constant_tube(errors, *self.settings, weight)


def _tube(centre: Floats, scale: Floats, start: Floats, log_stretch: Floats, mean: float) -> Tube:
    below, above = (start[..., 1:] * np.exp(log_stretch)).T
    return tube_around(centre, scale, start[..., 0], below, above, mean)


def _features(X: Floats, centred: Floats, log_scale: Floats) -> Floats:
    return np.hstack([X, as_features([centred[:, 0], log_scale])])
