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
    """Predictions with calibrated intervals for a table. This is the estimator to start with.

    It fits a point model, learns bounds around it with the Tube loss, and calibrates them on
    rows that were held out. It is a scikit-learn estimator, and works in ``Pipeline``,
    ``GridSearchCV`` and joblib. After `fit`, `held_out_` says how well it did.

    Parameters
    ----------
    confidence_level : float, default=0.9
        The share of new rows that the intervals should cover, as a fraction.
    preset : {"default", "fast"}, default="default"
        "fast" takes a small part of the time and gives wider intervals.
    estimator : scikit-learn regressor, optional
        Your own point model, in place of the built-in one. It is cloned and fitted on five
        folds, even if it is fitted already. A ``FrozenEstimator`` is used as it is, so the rows
        given to `fit` must be new to it. A model with ``estimator`` is stored with
        ``joblib.dump``, not with `save`. It gets ``X`` as you gave it. If it refuses that, it
        gets numbers only: blanks are filled with the median, and each category and each kind of
        blank gets a 0/1 column. A blank that is new at prediction is filled only if refused.
    r : float or "auto", default="auto"
        The Tube loss's shift, between 0 and 1. Under 0.5 it moves the interval down, which suits
        errors with a long upper tail. "auto" finds the narrowest interval; see `r_`.
    delta : float or "auto", default=0.0
        The Tube loss's penalty on width. "auto" sets one if the bounds cover too many held-out
        rows before calibration; see `delta_`.
    calibration : {"auto", "cross", "split", "none"}, default="auto"
        "cross" calibrates on out-of-fold errors, so every row is also learned from. "split" sets
        rows aside, and has the exact conformal guarantee. "auto" is "cross" up to 50,000 rows
        and "split" above. "none" gives uncalibrated bounds, at ``confidence_level`` only.
    limits : "auto" or (low, high), default="auto"
        The lowest and highest value that the target can take, with None for no limit. "auto" is
        a floor at 0 when no training or calibration target is negative, and may stand for ``low``
        alone, as in ``("auto", 100)``.
    n_jobs : int, optional
        Threads, for every library. By default, all that the CPU quota, ``OMP_NUM_THREADS``,
        joblib and threadpoolctl allow. -1 is every core.
    random_state : int, optional
        The same seed gives the same model, with any number of threads.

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
        # Rows beyond the sample are learned in shards, which need one holdout to be judged on.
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
