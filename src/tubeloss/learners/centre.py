"""An accurate, robust centre: boosted trees, an additive model and kernel smoothers, blended."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import nnls

from tubeloss.learners.additive import Additive, fit_additive
from tubeloss.learners.base import Rows, sample_of
from tubeloss.learners.crossfit import CrossFit, fit_and_cross_apply, predict_held_out
from tubeloss.learners.kernels import KernelMember, add_neighbours, fit_kernel_member
from tubeloss.learners.objectives import CentreLoss
from tubeloss.learners.plans import Plan
from tubeloss.learners.trees import Forest, Job, boost
from tubeloss.learners.warp import Warp, choose_warp
from tubeloss.maths.checks import Floats, Ints
from tubeloss.parts.archive import stored
from tubeloss.parts.folds import Folds
from tubeloss.parts.threads import Workers

# Trees, the additive model, landmarks and neighbours; further columns are signs of error.
_MOST_OPINIONS = 4
_BLEND_ROWS = 10_000
_PROBE_ROWS = 2000
_LEAST_SHARE = 0.02


@stored("centre")
@dataclass(frozen=True)
class Centre:
    warp: Warp
    start: float
    forest: Forest
    additive: Additive
    kernels: list[KernelMember]
    shares: Floats
    typical_error: float

    def predict(self, X: Floats) -> Floats:
        """Return the centre in the first column, and signs of its error in the others."""
        unused = np.zeros(len(X))
        outputs = [
            self.forest.predict(X) + self.start,
            self.additive.predict(X) if self.shares[1] else unused,
        ]
        if self.kernels:
            outputs.append(np.mean([member.predict(X) for member in self.kernels], axis=0))
        elif len(self.shares) > len(outputs):
            outputs.append(unused)
        return self.combine(np.column_stack(outputs))

    def combine(self, outputs: Floats) -> Floats:
        opinions, signs = np.hsplit(outputs, [len(self.shares)])
        warped = opinions @ self.shares
        # Mostly the members that count, but enough of the others to tell when one has it all.
        variance = (opinions - warped[:, None]) ** 2 @ (self.shares + 0.1 * (self.shares > 0))
        disagreement = np.log(np.sqrt(variance) / self.typical_error + 0.1)
        size = [warped] if self.warp.direction else []
        return np.column_stack([self.warp.back(warped), disagreement, *size, signs])

    def pruned(self) -> "Centre":
        """Drop members without a share. Neighbours stay: they also tell the size of errors."""
        forest = self.forest if self.shares[0] else replace(self.forest, texts=[])
        kernels = [member for member in self.kernels if member.neighbours or self.shares[2]]
        if kernels and not self.shares[2]:
            kernels = [replace(member, landmarks=None) for member in kernels]
        return replace(self, forest=forest, kernels=kernels)


def fit_centre(
    rows: Rows,
    folds: Folds,
    plan: Plan,
    rng: np.random.Generator,
    workers: Workers,
    elsewhere: Callable[[CentreLoss, Job, Ints], str] | None = None,
) -> tuple[Centre, Floats]:
    """Return the centre, and its output on ``folds.held``, each row's made without that row."""
    held = folds.held
    train = folds.splits(1)[0][0] if folds.is_holdout else held
    warp = choose_warp(rows, train, rng)
    raw, rows = rows, replace(rows, y=warp.forward(rows.y))
    usable, start = rows.ordinary(train), float(np.median(rows.y[train]))

    additive, kernels = _fit_ridges(rows, folds, usable, plan, rng, workers)
    loss = CentreLoss(warp, start)
    objective = loss.objective(raw.y, raw.weight, raw.is_stray)
    remote = partial(elsewhere, loss) if elsewhere else None
    splits = folds.splits(plan.tree_folds)
    forest, by_trees = boost(
        rows.X, rows.categorical, objective, splits, plan.centre, rng, workers, remote
    )
    outputs = np.column_stack(
        [by_trees[held] + start, predict_held_out([additive], rows.X, workers)]
    )
    if plan.neighbours:
        richer = [add_neighbours(fit, rows, usable, plan.neighbours, rng) for fit in kernels]
        gain = plan.neighbour_gain
        if not gain or _neighbour_gain(richer[0], rows, held, outputs, rng, workers) > gain:
            kernels = richer
        del richer
    if kernels:
        outputs = np.column_stack([outputs, predict_held_out(kernels, rows.X, workers)])

    y, weight = rows.y[held], objective.typical[held]
    errors = np.abs(outputs[:, :_MOST_OPINIONS] - y[:, None]) * weight[:, None]
    members = _best_members(kernels, held, errors, plan.kept_metrics)

    def blend(index: Ints) -> Centre:
        shares, error = _blend(outputs[index, :_MOST_OPINIONS], y[index], weight[index])
        return Centre(warp, start, forest, additive.model, members, shares, error)

    centre, centred = fit_and_cross_apply(
        blend, lambda fit, i: fit.combine(outputs[i]), Folds(folds.ids[held]), plan.refit_folds
    )
    return centre.pruned(), centred


def _fit_ridges(
    rows: Rows, folds: Folds, usable: Ints, plan: Plan, rng: np.random.Generator, workers: Workers
) -> tuple[CrossFit[Additive], list[CrossFit[KernelMember]]]:
    """Fit the members that are cheap to refit, and so can be scored on many small folds."""
    small_folds = [held for _, held in folds.splits(plan.small_folds)]
    tasks: list[Callable[[], CrossFit[Any]]] = []
    for metric_rows, scored in folds.splits(plan.metric_folds) if plan.landmarks else []:
        own = [held for held in small_folds if held[0] in scored]
        tasks.append(
            partial(fit_kernel_member, rows, metric_rows, usable, own, plan, *rng.spawn(1))
        )
    tasks.append(partial(fit_additive, rows, usable, small_folds, plan.ridge_cells, rng))
    # Other threads cannot reuse memory that this one has freed, which a large table would feel.
    *kernels, additive = (Workers() if folds.is_holdout else workers).map(lambda fit: fit(), tasks)
    return additive, kernels


def _best_members(
    kernels: list[CrossFit[KernelMember]], held: Ints, errors: Floats, count: int | None
) -> list[KernelMember]:
    """Calibration sees every metric's errors, so only the better ones may stand for them all."""

    def against_trees(fit: CrossFit[KernelMember]) -> float:
        # Each is scored on rows of its own, whose difficulty the trees' errors tell.
        by_member = errors[np.searchsorted(held, np.concatenate(fit.folds))].sum(axis=0)
        return float(by_member[2:].min() / (by_member[0] + 1e-300))

    return [fit.model for fit in (sorted(kernels, key=against_trees)[:count] if count else kernels)]


def _neighbour_gain(
    fit: CrossFit[KernelMember],
    rows: Rows,
    held: Ints,
    others: Floats,
    rng: np.random.Generator,
    workers: Workers,
) -> float:
    """Return the share by which neighbours cut the blend's error, on a few held-out rows."""
    count = int(np.searchsorted(np.cumsum(list(map(len, fit.folds))), _PROBE_ROWS)) + 1
    folds = [sample_of(fold, _PROBE_ROWS, rng) for fold in fit.folds[:count]]
    index = np.sort(np.concatenate(folds))
    own = predict_held_out([CrossFit(fit.model, folds, fit.without_fold[:count])], rows.X, workers)
    opinions = np.column_stack([others[np.searchsorted(held, index)], own])
    y, weight = rows.y[index], (rows.weight * ~rows.is_stray)[index]
    without, added = (
        _blend(opinions[:, :count], y, weight)[1] for count in (_MOST_OPINIONS - 1, _MOST_OPINIONS)
    )
    return 1 - added / without


def _blend(opinions: Floats, y: Floats, weight: Floats) -> tuple[Floats, float]:
    """Return shares, summing to one, with about the least absolute error, and that error."""
    step = 1 + len(y) // _BLEND_ROWS
    errors, weight = opinions[::step] - y[::step, None], weight[::step] + 1e-300
    weight /= weight.sum()
    n, k = errors.shape
    shares = np.full(k, 1 / k)
    for _ in range(8):
        size = np.abs(errors @ shares)
        error = float(size @ weight) + 1e-12
        scaled = errors / error * np.sqrt(weight / np.maximum(size / error, 0.7))[:, None]
        # The middle rows pull toward equal shares, as much as a few rows of data would.
        system = np.vstack([scaled, np.eye(k) * np.sqrt(2 / n), np.ones(k)])
        shares = nnls(system, np.r_[np.zeros(n + k), 1.0])[0]
        shares /= shares.sum()
    shares[shares < _LEAST_SHARE] = 0
    return shares / shares.sum(), error
