"""Predictions from similar rows: learned metrics, each with two kernel smoothers."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tubeloss.data.rows import sample_of
from tubeloss.learners.additive import Additive
from tubeloss.learners.centre.fine_smoother import fit_fine_smoother
from tubeloss.learners.centre.member import CentreTask, Growth, MemberFit
from tubeloss.learners.centre.metric import Metric, learn_metric
from tubeloss.learners.centre.smoothers import LandmarkSmoother, NeighbourSmoother, fit_landmarks
from tubeloss.learners.centre.stacking import stacking_weights
from tubeloss.learners.crossfit import CrossFit, predict_held_out
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored

# These rows are stored in the model, and searched for every prediction.
_MOST_NEIGHBOUR_ROWS = 80_000
# Enough to tell a gain of about 1% from noise.
_PROBE_ROWS = 2000
_LEAST_REFINED_WEIGHT = 0.2


@stored("smoothers")
@dataclass(frozen=True)
class Smoothers:
    """Any ``additive`` part was fitted together with the landmarks, and adds to them."""

    metric: Metric
    landmarks: LandmarkSmoother | None
    neighbours: NeighbourSmoother | None
    additive: Additive | None = None

    def predict(self, X: Floats) -> Floats:
        """Return the landmarks' prediction, then the neighbours' four columns if there are any."""
        placed = self.metric.place(X)
        local = [self.neighbours.predict(self.metric, placed)] if self.neighbours else []
        smooth = self.landmarks.predict(self.metric, placed) if self.landmarks else np.zeros(len(X))
        if self.additive:
            smooth += self.additive.predict(X)[:, 0]
        return np.column_stack([smooth, *local])


@stored("similar_rows")
@dataclass(frozen=True)
class SimilarRows:
    by_metric: list[Smoothers]

    def predict(self, X: Floats) -> Floats:
        return np.mean([smoothers.predict(X) for smoothers in self.by_metric], axis=0)

    def pruned(self, weights: Floats) -> "SimilarRows":
        """Neighbours stay even without a weight, because they predict the size of errors."""
        if weights[0]:
            return self
        return SimilarRows([replace(s, landmarks=None, additive=None) for s in self.by_metric])


def fit_similar_rows(task: CentreTask, earlier: Floats) -> MemberFit | None:
    rows, plan, held = task.rows, task.plan, task.folds.held
    if not plan.landmarks:
        return None
    jobs = [
        (train, [fold for fold in task.small_folds if fold[0] in scored], task.rng.spawn(1)[0])
        for train, scored in task.folds.splits(plan.metric_folds)
    ]
    fits = task.workers.map(lambda job: _fit_smoothers(task, *job), jobs)
    with_neighbours = [_add_neighbours(fit, task) for fit in fits]
    if (
        not plan.neighbour_gain
        or _neighbour_gain(with_neighbours[0], task, earlier) > plan.neighbour_gain
    ):
        fits = with_neighbours
    output = predict_held_out(fits, rows.X, task.workers)
    errors = np.abs(np.c_[earlier[:, -1], output[:, :2]] - rows.y[held, None])
    errors *= rows.typical_weight[held, None]

    def relative_error(fit: CrossFit[Smoothers]) -> float:
        # Each metric has its own held-out rows, so its error is relative to another member's.
        other, *own = errors[np.searchsorted(held, np.concatenate(fit.folds))].sum(axis=0)
        return float(min(own) / (other + 1e-300))

    # Calibration sees every metric's errors, so keeping only the best can only add coverage.
    member = SimilarRows(
        [fit.model for fit in sorted(fits, key=relative_error)[: plan.kept_metrics]]
    )
    growth = Growth(partial(_refined, task, member, output), _LEAST_REFINED_WEIGHT)
    return _member_fit(member, output)._replace(growth=growth if task.folds.is_holdout else None)


def _member_fit(member: SimilarRows, output: Floats) -> MemberFit:
    if not member.by_metric[0].neighbours:
        return MemberFit(member, output)
    return MemberFit(member, output, 2, member.pruned)


def _refined(task: CentreTask, member: SimilarRows, output: Floats) -> MemberFit:
    (coarse,) = member.by_metric
    assert coarse.landmarks
    landmarks, additive = fit_fine_smoother(task, coarse.metric, coarse.landmarks)
    fine = Smoothers(coarse.metric, landmarks, None, additive)
    smooth = task.workers.map_rows(fine.predict, task.rows.X[task.folds.held])
    member = SimilarRows([replace(fine, neighbours=coarse.neighbours)])
    return _member_fit(member, np.hstack([smooth, output[:, 1:]]))


def _neighbour_gain(fit: CrossFit[Smoothers], task: CentreTask, earlier: Floats) -> float:
    """Return the share by which neighbours cut the stacked error, on a few held-out rows."""
    rows, sizes = task.rows, list(map(len, fit.folds))
    count = int(np.searchsorted(np.cumsum(sizes), _PROBE_ROWS)) + 1
    folds = [sample_of(fold, _PROBE_ROWS, task.rng) for fold in fit.folds[:count]]
    index = np.sort(np.concatenate(folds))
    probe = CrossFit(fit.model, folds, fit.without_fold[:count])
    own = predict_held_out([probe], rows.X, task.workers)[:, :2]
    predictions = np.column_stack([earlier[np.searchsorted(task.folds.held, index)], own])
    without, added = (
        stacking_weights(columns, rows.y[index], rows.typical_weight[index])[1]
        for columns in (predictions[:, :-1], predictions)
    )
    return 1 - added / without


def _fit_smoothers(
    task: CentreTask, metric_rows: Ints, held_folds: list[Ints], rng: np.random.Generator
) -> CrossFit[Smoothers]:
    """Learn a metric and fit landmarks on it. No held fold may be among ``metric_rows``.

    A metric overfits the rows that it was learned on. On small, wide tables, calibrating on
    those rows costs up to ten points of coverage.
    """
    rows, usable, plan = task.rows, task.usable, task.plan
    metric = learn_metric(rows, metric_rows, plan.metric_steps, plan.metric_batch, rng)
    landmarks, without = fit_landmarks(metric, rows, usable, held_folds, plan, rng)
    refits = [Smoothers(metric, smoother, None) for smoother in without]
    return CrossFit(Smoothers(metric, landmarks, None), held_folds, refits)


def _add_neighbours(fit: CrossFit[Smoothers], task: CentreTask) -> CrossFit[Smoothers]:
    usable = sample_of(task.usable, _MOST_NEIGHBOUR_ROWS, task.rng)
    on_all_rows = NeighbourSmoother.fit(fit.model.metric, task.rows, usable, task.plan.neighbours)
    refits = [
        replace(refit, neighbours=on_all_rows.without(np.isin(usable, held)))
        for refit, held in zip(fit.without_fold, fit.folds, strict=True)
    ]
    return CrossFit(replace(fit.model, neighbours=on_all_rows), fit.folds, refits)
