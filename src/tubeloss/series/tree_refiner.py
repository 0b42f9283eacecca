"""`model="auto"`: the tables' scale and Tube learners, on the errors of the combined forecast."""

from dataclasses import dataclass, replace

import numpy as np

from tubeloss.data.folds import Folds
from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.learners.bounds.tube import Bounds, BoundsLearner
from tubeloss.learners.plans import Boosting, Plan
from tubeloss.maths.checks import Floats
from tubeloss.maths.loss import Tube
from tubeloss.series.cases import Cases, TrainingCases
from tubeloss.series.replay import LEARNING_FOLDS
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

# From here on, finer trees pay for their time.
_MANY_CASES = 100_000


@stored("tree_refiner")
@dataclass(frozen=True)
class TreeRefiner:
    bounds: Bounds
    n_uncertainty: int

    @property
    def r(self) -> float:
        return self.bounds.r

    def predict(self, cases: Cases, workers: Workers) -> Tube:
        def predict(X: Floats) -> Floats:
            return np.column_stack(self.bounds.predict(X, _centred(X, self.n_uncertainty)))

        return Tube(*workers.map_rows(predict, cases.flat).T.reshape(4, *cases.X.shape[:2]))


def fit_tree_refiner(
    training: TrainingCases,
    settings: LossSettings,
    uses_trees: bool,
    rng: np.random.Generator,
    workers: Workers,
) -> Learned:
    cases, h = training.cases, training.y.shape[1]
    known = np.flatnonzero(training.known)
    chosen = sample_of(known, training.most_cases, rng)
    X, y, n = cases.flat[chosen], training.y.ravel()[chosen], len(chosen)
    weight, folds = training.weight[chosen // h], Folds(training.folds[chosen // h])
    rows = Rows(X, y, weight, cases.categorical, np.abs(y) > 100, np.zeros(n, bool))
    grows_trees = uses_trees and not training.has_few_errors and bool(np.ptp(folds.ids))
    n_uncertainty = 0 if training.has_few_errors else cases.n_uncertainty
    learner = BoundsLearner(
        settings, _plan(n, h * n / len(known), grows_trees), training.equal_tails
    )
    bounds, held, tube = learner.fit(rows, _centred(X, n_uncertainty), folds, rng, workers)
    if training.has_few_errors and training.equal_tails:
        # A few overlapping errors say little of a skew, so only a shift that was asked for stays.
        bounds = replace(bounds, start=np.array([0.0, 1.0, 1.0]))
        tube = bounds.predict(X[held], _centred(X[held], 0))
    # A past bias seldom lasts, so the point forecast stays at the members' mix.
    return Learned(TreeRefiner(replace(bounds, mean=0.0), n_uncertainty), chosen[held], tube)


def _centred(X: Floats, n_uncertainty: int) -> Floats:
    return np.pad(X[:, :n_uncertainty].astype(float), [(0, 0), (1, 0)])


def _plan(n_cases: int, repeats: float, uses_trees: bool) -> Plan:
    """The steps of one origin err together, so a gain needs more evidence and a leaf more cases."""
    evidence, leaf_rows = max(repeats, 1) ** 0.25, int(40 + 8 * repeats)
    scale = Boosting(
        120 * uses_trees, 0.15, 16, leaf_rows, 31, 0.4, ridge=10.0, evidence=evidence, bin_rows=2000
    )
    if n_cases > _MANY_CASES:
        scale = replace(scale, leaves=31, bins=63, feature_share=0.6)
    tube = replace(scale, rounds=40 * uses_trees, leaves=8)
    return Plan(scale, scale, tube, bounds_folds=LEARNING_FOLDS)
