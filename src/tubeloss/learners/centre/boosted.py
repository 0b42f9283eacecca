"""Boosted trees on a Huber loss, then feature crosses on what they leave.

If the table has spare rows, both go on learning from one shard of them after another.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tubeloss.data.rows import Rows, new_seed, sample_of
from tubeloss.data.spare import Shard
from tubeloss.learners.centre.cross_search import candidate_binnings, find_crosses
from tubeloss.learners.centre.crosses import Cross, backfit, cross_output, with_rows
from tubeloss.learners.centre.member import (
    CentreTask,
    Growth,
    MemberFit,
    Preparation,
    member_features,
)
from tubeloss.learners.centre.new_values import NewValueDoubt, fit_new_value_variances
from tubeloss.learners.crossfit import is_progress
from tubeloss.learners.objectives import Huber
from tubeloss.learners.plans import Boosting
from tubeloss.learners.trees import Forest, boost
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

_PROBE_ROWS = 1000


@stored("boosted")
@dataclass(frozen=True)
class Boosted:
    """``later_forests`` were each boosted on a shard, from the model before it."""

    forest: Forest
    start: float
    later_forests: list[Forest] = field(default_factory=list)
    crosses: list[Cross] = field(default_factory=list)
    new_values: list[NewValueDoubt] = field(default_factory=list)

    @property
    def gives_variance(self) -> bool:
        return bool(self.crosses)

    def predict(self, X: Floats) -> Floats:
        return self.with_crosses(self.trees(X), X)

    def trees(self, X: Floats) -> Floats:
        forests = [self.forest, *self.later_forests]
        return np.sum([forest.predict(X)[:, 0] for forest in forests], axis=0) + self.start

    def with_crosses(self, trees: Floats, X: Floats) -> Floats:
        """Return the member's output: the trees' output plus that of the crosses."""
        if not self.crosses:
            return trees[:, None]
        output = cross_output(self.crosses, [cross.cells(X) for cross in self.crosses])
        output[:, 0] += trees
        output[:, 1] += sum(each.predict(X) for each in self.new_values)
        return output


def fit_boosted(task: CentreTask, earlier: Floats) -> MemberFit:
    rows, folds, held = task.rows, task.folds, task.folds.held
    start = float(np.median(rows.y[folds.training]))
    objective = Huber(rows.y - start, rows.weight, rows.typical_weight)
    splits, plan = folds.splits(task.plan.tree_folds), task.plan.centre
    forest, output = boost(
        rows.X, rows.categorical, objective, splits, plan, task.rng, task.workers
    )
    model, trees = Boosted(forest, start), output[:, 0] + start
    out_of_fold = trees[held, None]
    if crosses := _find_crosses(task, forest, rows.y - trees):
        crosses, crossed = _fit_crosses(task, crosses, _fold_outputs(task, model, trees))
        before, after = (objective.losses(output[held] + e, held) for e in (0, crossed[:, :1]))
        if is_progress(before, after, evidence=1.0):
            crossed[:, 0] += trees[held]
            error = float(after.sum() / rows.typical_weight[held].sum())
            model, out_of_fold = _with_crosses(task, model, crosses, error), crossed
    if not folds.is_holdout:
        return MemberFit(model, out_of_fold, final=(lambda _: model) if model.crosses else None)
    holdout = _Holdout(task.preparation.apply(task.raw.take(held)), trees[held], task.preparation)
    shards = task.spare.shards(folds.training) if task.spare else iter([])
    return _member_fit(task, model, holdout, shards)


def _find_crosses(task: CentreTask, forest: Forest, residual: Floats) -> list[Cross]:
    raw, train = task.raw, task.folds.training
    if not task.plan.most_crosses:
        return []
    splits = forest.split_counts(task.rows.X.shape[1])[: raw.X.shape[1]]
    if not (binnings := candidate_binnings(raw.X, raw.categorical, splits)):
        return []
    rows = replace(raw, y=residual, weight=_cell_weight(raw)).take(train)
    folds = task.folds.within_training(task.fold_groups, task.rng)
    return find_crosses(rows, folds.ids, binnings, task.plan.most_crosses, task.workers)


def _fit_crosses(
    task: CentreTask, crosses: list[Cross], by_fold: list[Floats]
) -> tuple[list[Cross], Floats]:
    """Return the filled tables, and their output on the held-out rows, made without those.

    ``by_fold`` holds the output of each fold's trees on all rows. Each fold's trees err in their
    own way, and so get tables of their own.
    """
    X, y, weight, folds = task.raw.X, task.rows.y, _cell_weight(task.raw), task.folds
    crosses = task.workers.map(lambda cross: cross.with_cells_of(X), crosses)
    cells = task.workers.map(lambda cross: cross.cells(X), crosses)
    output = np.empty((len(X), 2 + len(crosses)))

    def fit(train: Ints, trees: Floats) -> list[Cross]:
        return backfit(crosses, [cell[train] for cell in cells], (y - trees)[train], weight[train])

    for trees, (_, scored) in zip(by_fold, folds.splits(task.plan.tree_folds), strict=True):
        for train, held in folds.splits(task.plan.small_folds):
            if held[0] in scored:
                fitted = fit(train, trees)
                output[held] = cross_output(fitted, [cell[held] for cell in cells])
    if not folds.is_holdout:
        fitted = fit(folds.training, np.mean(by_fold, axis=0))
    return fitted, output[folds.held]


def _with_crosses(task: CentreTask, model: Boosted, crosses: list[Cross], error: float) -> Boosted:
    def trees(X: Floats) -> Floats:
        return model.trees(member_features(task.preparation.encoding, X))

    X = task.raw.X[sample_of(task.folds.held, _PROBE_ROWS, task.rng)]
    variances = fit_new_value_variances(crosses, trees, X, task.raw.categorical, error)
    return replace(model, crosses=crosses, new_values=variances)


def _fold_outputs(task: CentreTask, model: Boosted, trees: Floats) -> list[Floats]:
    """``trees`` is what `boost` gave, which for a single fold is all that is needed."""
    if task.folds.is_holdout or not model.forest.texts:
        return [trees] * len(task.folds.splits(task.plan.tree_folds))
    folds = [replace(model, forest=forest) for forest in model.forest.by_fold()]
    return [task.workers.map_rows(fold.trees, task.rows.X) for fold in folds]


@dataclass(frozen=True)
class _Holdout:
    """The held-out rows with the trees' output on them, and how to make other rows like them."""

    rows: Rows
    trees: Floats
    preparation: Preparation


def _member_fit(
    task: CentreTask, model: Boosted, holdout: _Holdout, shards: Iterator[Shard]
) -> MemberFit:
    rows = holdout.rows

    def grown() -> MemberFit | None:
        learn = partial(_learn_shard, model, holdout, task.plan.later_trees, new_seed(task.rng))
        if not (learned := (shard := next(shards, None)) and shard(learn, task.workers)):
            return None
        later, crosses, trees = learned
        bigger = replace(model, later_forests=model.later_forests + later, crosses=crosses)
        return _member_fit(task, bigger, replace(holdout, trees=trees), shards)

    def final(_: Floats) -> Boosted:
        """Once stacking is done, the crosses learn from the holdout too."""
        residual = rows.y - holdout.trees
        return replace(
            model, crosses=with_rows(model.crosses, rows.X, residual, _cell_weight(rows))
        )

    output = model.with_crosses(holdout.trees, rows.X)
    growth = Growth(grown, task.spare.least_weight) if task.spare else None
    return MemberFit(model, output, final=final if model.crosses else None, growth=growth)


def _learn_shard(
    model: Boosted, holdout: _Holdout, plan: Boosting, seed: int, shard: Rows, workers: Workers
) -> tuple[list[Forest], list[Cross], Floats]:
    """Return any new forest, the updated crosses, and all trees' output on the holdout."""
    shard, count = holdout.preparation.apply(shard), len(shard)
    rows = Rows.joined([shard, holdout.rows])
    trees = np.r_[workers.map_rows(model.trees, shard.X), holdout.trees]
    objective = Huber(
        rows.y - model.with_crosses(trees, rows.X)[:, 0], rows.weight, rows.typical_weight
    )
    forest, output = boost(
        rows.X[:, : len(rows.categorical)],
        rows.categorical,
        objective,
        [(np.arange(count), np.arange(count, len(rows)))],
        plan,
        np.random.default_rng(seed),
        workers,
    )
    trees += output[:, 0]
    crosses = with_rows(model.crosses, shard.X, shard.y - trees[:count], _cell_weight(shard))
    return [forest] if forest.texts else [], crosses, trees[count:]


def _cell_weight(rows: Rows) -> Floats:
    """Duplicate rows get no weight: they add no evidence of their cell's effect."""
    return rows.typical_weight * ~rows.is_copy
