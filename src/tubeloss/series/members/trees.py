"""Boosted trees for all series and steps at once."""

from dataclasses import dataclass, replace

import numpy as np

from tubeloss.data.rows import sample_of
from tubeloss.learners.objectives import Huber
from tubeloss.learners.plans import Boosting
from tubeloss.learners.trees import Forest, boost
from tubeloss.maths.checks import Floats
from tubeloss.series.history import History
from tubeloss.series.members.member import MemberFit, Reading, Task, mixed
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

_FEWEST_CASES, _FEWEST_SAMPLED = 200, 25_000
# From here on, finer trees pay for their time.
_MANY_CASES = 100_000


@stored("tree_member")
@dataclass(frozen=True)
class TreeMember:
    """It corrects the mix of earlier members that ``weights`` gives."""

    weights: Floats
    forest: Forest

    def extended(self, history: History, workers: Workers) -> "TreeMember":
        return self

    def forecast(self, reading: Reading, workers: Workers) -> list[Floats]:
        start = mixed(reading.earlier, self.weights)
        return [
            start
            + workers.map_rows(self.forest.predict, _features(reading, start)).reshape(start.shape)
        ]


def fit_trees(task: Task) -> MemberFit | None:
    weights, (n_origins, h) = task.weights(), task.y.shape
    start = mixed(task.reading.earlier, weights)
    X, y = _features(task.reading, start), (task.y - start).ravel()
    known = np.flatnonzero(~np.isnan(y))
    rows = sample_of(known, max(_FEWEST_SAMPLED, len(known) // 3), task.rng)
    splits = task.replay.splits_of(rows)
    if min(len(part) for split in splits for part in split) < _FEWEST_CASES:
        return None
    weight = task.replay.weight[rows // h]
    objective = Huber(y[rows], weight, weight * (np.abs(y[rows]) < 100))
    categorical = np.pad(task.reading.cases.categorical, (0, len(weights)))
    plan = _plan(len(rows), h * len(rows) / len(known))
    forest, _ = boost(X[rows], categorical, objective, splits, plan, task.rng, task.workers)
    if not forest.texts:
        return None
    for text, (_, held) in zip(forest.texts, task.replay.splits(), strict=True):
        cases = X.reshape(n_origins, h, -1)[held].reshape(-1, X.shape[1])
        start[held] += task.workers.map_rows(Forest([text], 1).predict, cases).reshape(-1, h)
    return MemberFit(TreeMember(weights, forest), [start])


def _plan(n_cases: int, repeats: float) -> Boosting:
    """The steps of one origin err together, so a leaf needs more cases than for a table."""
    plan = Boosting(
        120, 0.15, 31, int(15 + 2 * repeats), 31, 0.33, ridge=10.0, block=10, bin_rows=4000
    )
    return replace(plan, rounds=200, bins=63, feature_share=0.6) if n_cases > _MANY_CASES else plan


def _features(reading: Reading, start: Floats) -> Floats:
    others = np.column_stack([(each - start).ravel() for each in reading.earlier])
    return np.hstack([reading.cases.flat, others], dtype=np.float32)
