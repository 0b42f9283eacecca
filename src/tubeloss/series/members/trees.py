"""Boosted trees for all series and steps at once."""

from dataclasses import dataclass, replace

import numpy as np

from tubeloss.data.rows import sample_of
from tubeloss.learners.objectives import Huber
from tubeloss.learners.plans import Boosting
from tubeloss.learners.trees import Forest, boost
from tubeloss.maths.checks import Floats
from tubeloss.series.cycles import RECENT_MEAN, WINDOW_ENDS
from tubeloss.series.history import History
from tubeloss.series.members.member import MemberFit, Reading, Task, mixed
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

_FEWEST_CASES, _FEWEST_SAMPLED = 200, 25_000
# From here on, finer trees pay for their time.
_MANY_CASES = 100_000
_LONG_HISTORY = 1800


@stored("tree_member")
@dataclass(frozen=True)
class TreeMember:
    """It corrects the mix of earlier members that ``weights`` gives, or else the recent mean."""

    weights: Floats | None
    forest: Forest

    def extended(self, history: History, workers: Workers) -> "TreeMember":
        return self

    def without_series(self) -> "TreeMember":
        return self

    def forecast(self, reading: Reading, workers: Workers) -> list[Floats]:
        start, unit, X = _problem(reading, self.weights)
        return [start + unit * workers.map_rows(self.forest.predict, X).reshape(start.shape)]


def fit_correcting_trees(task: Task) -> MemberFit | None:
    return _fit(task, task.weights())


def fit_direct_trees(task: Task) -> MemberFit | None:
    """These know nothing of the others, and so err in other ways. That pays on short tables."""
    is_short = task.replay.query.history.panel.lengths.max() <= _LONG_HISTORY
    return _fit(task, None) if is_short and task.y.size < 3 * _MANY_CASES else None


def _fit(task: Task, weights: Floats | None) -> MemberFit | None:
    (n_origins, h), (start, unit, X) = task.y.shape, _problem(task.reading, weights)
    y = ((task.y - start) / unit).ravel()
    known = np.flatnonzero(~np.isnan(y))
    rows = sample_of(known, max(_FEWEST_SAMPLED, len(known) // 3), task.rng)
    splits = task.replay.splits_of(rows)
    if min(len(part) for split in splits for part in split) < _FEWEST_CASES:
        return None
    weight = task.replay.weight[rows // h]
    objective = Huber(y[rows], weight, weight * (np.abs(y[rows]) < 100))
    categorical = np.pad(
        task.reading.cases.categorical, (0, X.shape[1] - task.reading.cases.X.shape[2])
    )
    plan = _plan(len(rows), h * len(rows) / len(known))
    forest, _ = boost(X[rows], categorical, objective, splits, plan, task.rng, task.workers)
    if not forest.texts:
        return None
    for text, (_, held) in zip(forest.texts, task.replay.splits(), strict=True):
        cases = X.reshape(n_origins, h, -1)[held].reshape(-1, X.shape[1])
        output = task.workers.map_rows(Forest([text], 1).predict, cases)
        start[held] += unit[held] * output.reshape(-1, h)
    return MemberFit(TreeMember(weights, forest), [start])


def _plan(n_cases: int, repeats: float) -> Boosting:
    """The steps of one origin err together, so a leaf needs more cases than for a table."""
    plan = Boosting(
        120, 0.15, 31, int(15 + 2 * repeats), 31, 0.33, ridge=10.0, block=10, bin_rows=4000
    )
    return replace(plan, rounds=200, bins=63, feature_share=0.6) if n_cases > _MANY_CASES else plan


def _problem(reading: Reading, weights: Floats | None) -> tuple[Floats, Floats, Floats]:
    """Return the forecast to start from, the unit of its errors, and the features."""
    cases = reading.cases
    if weights is not None:
        start = mixed(reading.earlier, weights)
        others = np.column_stack([(each - start).ravel() for each in reading.earlier])
        return start, np.ones(start.shape), np.hstack([cases.flat, others], dtype=np.float32)
    direct = replace(cases, X=cases.X.copy())
    start = cases.shapes[..., RECENT_MEAN].astype(float)
    # The window's range, in scales, is a unit that does not grow with the step.
    unit = 0.5 + 0.1 * np.ptp(cases.shapes[..., WINDOW_ENDS], axis=2).astype(float)
    direct.shapes[...] = (cases.shapes - start[..., None]) / unit[..., None]
    return start, unit, np.hstack([direct.flat, (-start / unit).reshape(-1, 1)], dtype=np.float32)
