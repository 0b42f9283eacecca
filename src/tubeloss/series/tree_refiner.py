"""`model="auto"`: the table learners, on the errors of the first forecast."""

from dataclasses import dataclass, replace

import numpy as np

from tubeloss.data.folds import Folds
from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.base import LossSettings
from tubeloss.learners.bounds.tube import Bounds, BoundsLearner
from tubeloss.learners.objectives import Huber
from tubeloss.learners.plans import Boosting, Plan
from tubeloss.learners.trees import Forest, boost
from tubeloss.maths.checks import Floats
from tubeloss.maths.loss import Tube
from tubeloss.series.cases import Cases, TrainingCases
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

_MOST_CASES = 250_000
_TIME_BLOCKS = 8


@stored("tree_refiner")
@dataclass(frozen=True)
class TreeRefiner:
    forest: Forest
    bounds: Bounds
    n_uncertainty: int

    @property
    def r(self) -> float:
        return self.bounds.r

    def predict(self, cases: Cases, workers: Workers) -> Tube:
        def predict(X: Floats) -> Floats:
            centred = np.column_stack([self.forest.predict(X), X[:, : self.n_uncertainty]])
            return np.column_stack(self.bounds.predict(X, centred))

        flat = workers.map_rows(predict, cases.X.reshape(-1, cases.X.shape[2]))
        return Tube(*flat.T.reshape(4, *cases.X.shape[:2]))


def fit_tree_refiner(
    training: TrainingCases, settings: LossSettings, rng: np.random.Generator, workers: Workers
) -> TreeRefiner:
    cases, h = training.cases, training.y.shape[1]
    chosen = np.unravel_index(
        sample_of(np.flatnonzero(training.known), _MOST_CASES, rng), training.y.shape
    )
    X, y, n = cases.X[chosen], training.y[chosen], len(chosen[0])
    ones, nowhere = np.ones(n), np.zeros(n, bool)
    rows = Rows(X, y, ones, cases.categorical, np.abs(y) > 100, nowhere)
    # Folds are stretches of time, and every holdout is the last of them.
    folds = Folds(
        np.minimum(training.lateness[chosen] * _TIME_BLOCKS, _TIME_BLOCKS - 1).astype(int)
    )
    plan = _plan(h, training.has_few_errors)
    objective = Huber(y, ones, ones * ~rows.is_outlier)
    splits = folds.one_holdout(0.125 if n > _MOST_CASES / 10 else 0.25).splits(1)
    forest, _ = boost(X, cases.categorical, objective, splits, plan.centre, rng, workers)
    n_uncertainty = 0 if training.has_few_errors else cases.n_uncertainty
    centred = np.column_stack([workers.map_rows(forest.predict, X), X[:, :n_uncertainty]])
    bounds, _, _ = BoundsLearner(settings, plan).fit(rows, centred, folds, rng, workers)
    if training.has_few_errors:
        # A few overlapping errors say little of a bias, so only a shift that was asked for stays.
        start = np.array([0.0, 1.0, 1.0]) if training.equal_tails else bounds.start
        bounds = replace(bounds, start=start, mean=0.0)
    return TreeRefiner(forest, bounds, n_uncertainty)


def _plan(h: int, has_few_errors: bool) -> Plan:
    # The steps of one origin err together, so a gain needs more evidence and a leaf more cases.
    evidence, leaf_rows = 1.2 * h**0.25, 20 + 5 * h
    lenient = max(evidence / 2.5, 1.2)
    stages = [
        Boosting(200, 0.1, 31, leaf_rows, ridge=10.0, block=10, evidence=lenient),
        Boosting(150, 0.1, 24, leaf_rows, ridge=10.0, block=10, evidence=lenient),
        Boosting(60, 0.1, 12, leaf_rows, ridge=10.0, block=10, evidence=evidence),
    ]
    centre, scale, tube = (
        replace(stage, rounds=0) if has_few_errors else stage for stage in stages
    )
    return Plan(centre, scale, tube, bounds_folds=1)
