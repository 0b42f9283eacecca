"""An accurate, robust centre: boosted trees and two kernel smoothers, blended."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import nnls

from tubeloss.learners.base import Rows
from tubeloss.learners.metric import Metric, learn_metric
from tubeloss.learners.objectives import Huber
from tubeloss.learners.plans import Plan
from tubeloss.learners.smoothers import LandmarkSmoother, NeighbourSmoother, fit_landmarks
from tubeloss.learners.trees import Forest, boost
from tubeloss.learners.warp import Warp, choose_warp
from tubeloss.maths.checks import Floats, Ints
from tubeloss.parts.archive import stored
from tubeloss.parts.folds import N_FOLDS, Folds
from tubeloss.parts.threads import Workers

_LEAST_SHARE = 0.03


@stored("kernel_member")
@dataclass(frozen=True)
class KernelMember:
    metric: Metric
    landmarks: LandmarkSmoother
    neighbours: NeighbourSmoother | None

    def predict(self, X: Floats) -> Floats:
        """Return the landmarks' prediction, then the neighbours' four columns if there are any."""
        placed = self.metric.place(X)
        local = [self.neighbours.predict(self.metric, placed)] if self.neighbours else []
        return np.column_stack([self.landmarks.predict(self.metric, placed), *local])


@stored("centre")
@dataclass(frozen=True)
class Centre:
    warp: Warp
    start: float
    forest: Forest
    kernels: list[KernelMember]
    shares: Floats
    offset: float
    typical_error: float

    def predict(self, X: Floats) -> Floats:
        """Return the centre in the first column, and signs of its error in the others."""
        kernel = np.mean([member.predict(X) for member in self.kernels], axis=0)
        return self.combine(np.column_stack([self.forest.predict(X) + self.start, kernel]))

    def combine(self, outputs: Floats) -> Floats:
        k = len(self.shares)
        opinions, signs = outputs[:, :k], outputs[:, k:]
        warped = opinions @ self.shares + self.offset
        disagreement = opinions[:, : k if self.forest.texts else k].std(axis=1) / self.typical_error
        size = [warped] if self.warp.direction else []
        return np.column_stack([self.warp.back(warped), np.log(disagreement + 0.1), *size, signs])


def fit_centre(
    rows: Rows, folds: Folds, plan: Plan, rng: np.random.Generator, workers: Workers
) -> tuple[Centre, Floats]:
    """Return the centre, and what it predicts for ``folds.held`` without having seen them."""
    held = folds.held
    train = folds.splits(1)[0][0] if folds.is_holdout else held
    warp = choose_warp(rows, train, rng)
    rows = replace(rows, y=warp.forward(rows.y))
    typical = rows.weight * ~rows.is_stray
    start = float(np.median(rows.y[train]))

    objective = Huber(rows.y - start, rows.weight, typical)
    splits = folds.splits(plan.tree_folds)
    forest, by_trees = boost(rows.X, rows.categorical, objective, splits, plan.centre, rng, workers)
    kernels, by_kernels = _fit_kernels(rows, folds, train, plan, rng, workers)

    outputs = np.column_stack([by_trees[held] + start, by_kernels])
    opinions = outputs[:, : 3 if plan.neighbours else 2]
    shares, offset, error = _blend(opinions, rows.y[held], rows.weight[held], ~rows.is_stray[held])
    centre = Centre(warp, start, forest, kernels, shares, offset, error)
    return centre, centre.combine(outputs)


def _fit_kernels(
    rows: Rows, folds: Folds, train: Ints, plan: Plan, rng: np.random.Generator, workers: Workers
) -> tuple[list[KernelMember], Floats]:
    """Fit a member for each metric fold: a metric flatters the rows that it was learned on."""
    usable = rows.ordinary(train)
    small_folds = [held for _, held in folds.splits(plan.kernel_folds)]
    splits = folds.splits(plan.metric_folds)

    def fit(task: tuple[tuple[Ints, Ints], np.random.Generator]) -> tuple[KernelMember, list[tuple[Ints, KernelMember]]]:
        (metric_rows, scored), rng = task
        metric = learn_metric(rows, metric_rows, plan.metric_steps, plan.metric_batch, rng)
        own = [held for held in small_folds if held[0] in scored]
        landmarks, without = fit_landmarks(metric, rows, usable, own, plan.landmarks, rng)
        placed = metric.place(rows.X[usable]) if plan.neighbours else np.empty(0)

        def neighbours(left_out: Ints) -> NeighbourSmoother | None:
            if not plan.neighbours:
                return None
            kept = np.flatnonzero(~np.isin(usable, left_out))
            kept = kept if len(kept) else np.arange(len(usable))
            index = usable[kept]
            return NeighbourSmoother.fit(placed[kept], rows.y[index], rows.weight[index], plan.neighbours)

        checks = [(held, KernelMember(metric, smoother, neighbours(held))) for held, smoother in zip(own, without, strict=True)]
        return KernelMember(metric, landmarks, neighbours(usable[:0])), checks

    fitted = workers.map(fit, zip(splits, rng.spawn(len(splits)), strict=True))
    chunks = [
        (held[i : i + 2048], member)
        for _, checks in fitted
        for held, member in checks
        for i in range(0, len(held), 2048)
    ]
    outputs = np.concatenate(workers.map(lambda chunk: chunk[1].predict(rows.X[chunk[0]]), chunks))
    order = np.argsort(np.concatenate([index for index, _ in chunks]))
    return [member for member, _ in fitted], outputs[order]


def _blend(opinions: Floats, y: Floats, weight: Floats, counted: np.ndarray) -> tuple[Floats, float, float]:
    """Return non-negative shares and an offset with about the least absolute error, and that error."""
    step = 1 + len(y) // 20_000
    opinions, y, weight = opinions[::step], y[::step], weight[::step]
    k = opinions.shape[1]
    shares = np.full(k, 1 / k)
    for _ in range(6):
        size = np.abs(y - opinions @ shares)
        error = float(np.average(size, weights=weight * counted[::step] + 1e-300)) + 1e-12
        root = np.sqrt(weight / np.maximum(size / error, 0.7))
        errors = (opinions - y[:, None]) * root[:, None] / error
        # Scaled so that shares sum to one, with a few rows' worth of pull toward equal shares.
        system = np.vstack([errors / np.sqrt(len(y)), np.eye(k) * np.sqrt(2 / len(y)), np.ones(k)])
        shares = nnls(system, np.r_[np.zeros(len(system) - 1), 1.0])[0]
        shares /= shares.sum()
    return shares, 0.0, error
