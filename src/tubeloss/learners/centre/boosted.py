"""Boosted trees on a Huber loss."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tubeloss.learners.centre.member import CentreTask, MemberFit
from tubeloss.learners.objectives import Huber
from tubeloss.learners.trees import Forest, boost
from tubeloss.maths.checks import Floats
from tubeloss.storage.records import stored


@stored("boosted")
@dataclass(frozen=True)
class Boosted:
    forest: Forest
    start: float

    def predict(self, X: Floats) -> Floats:
        return self.forest.predict(X) + self.start


def fit_boosted(task: CentreTask, earlier: Floats) -> MemberFit:
    rows, folds = task.rows, task.folds
    start = float(np.median(rows.y[folds.training]))
    objective = Huber(rows.y - start, rows.weight, rows.typical_weight)
    remote = partial(task.train_remotely, start) if task.train_remotely else None
    splits, plan = folds.splits(task.plan.tree_folds), task.plan.centre
    forest, output = boost(
        rows.X, rows.categorical, objective, splits, plan, task.rng, task.workers, remote
    )
    return MemberFit(Boosted(forest, start), output[folds.held] + start)
