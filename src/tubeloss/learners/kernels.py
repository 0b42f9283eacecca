"""The centre's kernel members: a learned metric with its two smoothers, cross-fitted."""

from dataclasses import dataclass, replace

import numpy as np

from tubeloss.learners.base import Rows, sample_of
from tubeloss.learners.crossfit import CrossFit
from tubeloss.learners.metric import Metric, learn_metric
from tubeloss.learners.plans import Plan
from tubeloss.learners.smoothers import LandmarkSmoother, NeighbourSmoother, fit_landmarks
from tubeloss.maths.checks import Floats, Ints
from tubeloss.parts.archive import stored

_MOST_NEIGHBOUR_ROWS = 80_000


@stored("kernel_member")
@dataclass(frozen=True)
class KernelMember:
    metric: Metric
    landmarks: LandmarkSmoother | None
    neighbours: NeighbourSmoother | None

    def predict(self, X: Floats) -> Floats:
        """Return the landmarks' prediction, then the neighbours' four columns if there are any."""
        placed = self.metric.place(X)
        local = [self.neighbours.predict(self.metric, placed)] if self.neighbours else []
        smooth = self.landmarks.predict(self.metric, placed) if self.landmarks else np.zeros(len(X))
        return np.column_stack([smooth, *local])


def fit_kernel_member(
    rows: Rows,
    metric_rows: Ints,
    usable: Ints,
    held_folds: list[Ints],
    plan: Plan,
    rng: np.random.Generator,
) -> CrossFit[KernelMember]:
    """Learn a metric and fit landmarks on it. No held fold may be among ``metric_rows``.

    A metric flatters the rows that it was learned on. On small, wide tables, calibrating on
    those rows costs up to ten points of coverage.
    """
    metric = learn_metric(rows, metric_rows, plan.metric_steps, plan.metric_batch, rng)
    landmarks, without = fit_landmarks(metric, rows, usable, held_folds, plan, rng)
    refits = [KernelMember(metric, smoother, None) for smoother in without]
    return CrossFit(KernelMember(metric, landmarks, None), held_folds, refits)


def add_neighbours(
    fit: CrossFit[KernelMember], rows: Rows, usable: Ints, count: int, rng: np.random.Generator
) -> CrossFit[KernelMember]:
    usable = sample_of(usable, _MOST_NEIGHBOUR_ROWS, rng)
    everyone = NeighbourSmoother.fit(fit.model.metric, rows, usable, count)
    refits = [
        replace(refit, neighbours=everyone.without(np.isin(usable, held)))
        for refit, held in zip(fit.without_fold, fit.folds, strict=True)
    ]
    return CrossFit(replace(fit.model, neighbours=everyone), fit.folds, refits)
