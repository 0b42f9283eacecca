"""The default estimator for tables."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from tubeloss.data.folds import Folds
from tubeloss.data.rows import Rows, new_seed
from tubeloss.data.sample import Labelled, Sample
from tubeloss.data.schema import Schema
from tubeloss.data.spare import RowsInMemory, SpareRows, has_near_copies
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.learners.bounds.tube import BoundsLearner
from tubeloss.learners.default import fit_default_model
from tubeloss.learners.distribution.regression import TreeBooster
from tubeloss.learners.objectives import Objective
from tubeloss.learners.plans import HOLDOUT_ROWS, PRESETS, make_plan, sample_size
from tubeloss.learners.trees import Forest, boost
from tubeloss.maths.checks import Floats, Ints, check_choice
from tubeloss.tables.base import BaseTubeRegressor
from tubeloss.tables.given import as_given
from tubeloss.tables.wrapped import fit_wrapped_tube
from tubeloss.threads import Workers


class TubeRegressor(BaseTubeRegressor):
    """Prediction intervals for a table: a centre, Tube-loss bounds around it, and calibration.

    Parameters
    ----------
    confidence_level : float, default=0.9
        The share of new rows that the intervals should cover.
    preset : {"default", "fast"}
        "fast" takes a small part of the time and gives wider intervals.
    estimator : regressor, optional
        Your own point model as the centre. It is cloned and cross-fitted, unless it is a
        ``FrozenEstimator``: that is used as it is, and the rows must be new to it.
    r : float or "auto"
        Where the split point lies between the bounds. "auto" shifts the tube to where the
        residuals are dense.
    delta : float or "auto"
        The width penalty. "auto" sets it when held-out coverage is above the level.
    calibration : {"auto", "cross", "split", "none"}
        "cross" calibrates on out-of-fold errors. "split" sets rows aside and has the exact
        guarantee. "auto" is "cross" up to 50,000 rows. "none" gives the raw bounds.
    limits : "auto" or (low, high)
        Limits of the target, with None for no limit. "auto" is a floor at 0 when no training
        or calibration target is negative.
    n_jobs : int, optional
        Threads, for every library. By default, all that the CPU quota and OpenMP's limits allow.
    random_state : int, optional

    Attributes
    ----------
    r_, delta_ : float
        The values that were used.
    held_out_ : HeldOut or None
        ``rows``, ``coverage`` and ``mean_width`` of a check on held-out rows.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = TubeRegressor(random_state=0).fit(X[:350], y[:350])
    >>> model.predict_interval(X[350:]).shape
    (92, 2)
    """

    _kind = "table"

    def __init__(
        self,
        confidence_level: float = 0.9,
        *,
        preset: str = "default",
        estimator: Any = None,
        r: float | str = "auto",
        delta: float | str = 0.0,
        calibration: str = "auto",
        limits: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.confidence_level = confidence_level
        self.preset = preset
        self.estimator = estimator
        self.r = r
        self.delta = delta
        self.calibration = calibration
        self.limits = limits
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _learn(
        self, sample: Sample, settings: LossSettings, rng: np.random.Generator, workers: Workers
    ) -> Learned:
        check_choice("preset", self.preset, PRESETS)
        # Spare rows need one holdout, on which to judge each shard.
        n_rows = max(len(sample.rows), HOLDOUT_ROWS + 1) if sample.spare else len(sample.rows)
        plan = make_plan(self._plan_name, n_rows, needs_folds=sample.method == "cross")
        folds = Folds.at_random(sample.fold_groups, rng)
        if plan.holdout and not isinstance(self.estimator, FrozenEstimator):
            folds = folds.one_holdout(plan.holdout)
        learner = BoundsLearner(settings, plan)
        if self.estimator is None:
            rows, groups = sample.rows, sample.fold_groups
            return fit_default_model(rows, folds, groups, learner, rng, workers, sample.spare)
        return fit_wrapped_tube(self.estimator, sample, folds, learner, rng, workers)

    def _most_rows(self, data: Labelled, method: str) -> int:
        is_sampled = self.estimator is None and method == "split"
        return sample_size(data.frame.shape[1]) if is_sampled else len(data.y)

    def _spare_rows(
        self, data: Labelled, used: Ints, sample: Sample, aside: Sample | None
    ) -> SpareRows | None:
        if len(used) == len(data.y) or self.preset == "fast" or has_near_copies(data, sample):
            return None
        return RowsInMemory(data, sample, aside, used, new_seed(self._generator()))

    def _as_given(self, X: Any, schema: Schema) -> Any:
        return None if self.estimator is None else as_given(X, schema)

    def _fits_mean(self) -> bool:
        return not isinstance(self.estimator, FrozenEstimator)

    def _quicker(self) -> BaseTubeRegressor:
        return _ForForwardFolds(**self.get_params(deep=False))

    @property
    def _plan_name(self) -> str:
        return self.preset

    def _tree_booster(self, rng: np.random.Generator, workers: Workers) -> TreeBooster:
        def trees(rows: Rows, objective: Objective, folds: Folds) -> tuple[Forest, Floats]:
            plan = make_plan(self._plan_name, len(rows), needs_folds=True)
            return boost(
                rows.X,
                rows.categorical,
                objective,
                folds.splits(plan.mean_folds),
                plan.mean,
                rng,
                workers,
            )

        return trees


class _ForForwardFolds(TubeRegressor):
    @property
    def _plan_name(self) -> str:
        return "forward" if self.preset == "default" else self.preset
