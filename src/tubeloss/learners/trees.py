"""Gradient boosting on any gradient, cross-fitted and stopped on held-out loss.

This is the only module that imports LightGBM.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from tubeloss.learners.base import new_seed, sample_of
from tubeloss.learners.plans import Boosting
from tubeloss.learners.scorer import Scorer
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.parts.archive import stored
from tubeloss.parts.threads import Workers

try:
    import lightgbm
except OSError as error:
    raise ImportError(
        "LightGBM needs the OpenMP library. Install it with `brew install libomp` (macOS), "
        "`apt install libgomp1` (Debian, Ubuntu) or `dnf install libgomp` (Fedora)."
    ) from error

Gradient = Callable[[Floats], tuple[Floats, Floats]]

_WIDE = 128
_SCOUT_ROWS = 15_000
_UNNEEDED_LINES = r"\n(tree_sizes|split_gain|leaf_weight|leaf_count|internal_\w+)=.*"
_COMMON = {
    "objective": "none",
    "metric": "None",
    "verbose": -1,
    "deterministic": True,
    "force_col_wise": True,
    "feature_pre_filter": False,
    "min_data_in_bin": 1,
    "bin_construct_sample_cnt": 20_000,
    "max_cat_to_onehot": 8,
    "min_data_per_group": 20,
    "max_cat_threshold": 16,
}


class Objective(Protocol):
    """A loss on the trees' output, of shape (rows, outputs), which starts at zero."""

    outputs: int

    def gradient_on(self, index: Ints) -> Gradient:
        """Return the function from these rows' output to their gradient and Hessian."""

    def losses(self, output: Floats, index: Ints) -> Floats: ...


@stored("forest")
@dataclass(frozen=True)
class Forest:
    """The mean of the folds' boosters. With none, it predicts zero.

    On a wide table each booster was given only its own ``columns``.
    """

    texts: list[str]
    outputs: int
    columns: list[Ints] = field(default_factory=list)

    def predict(self, X: Floats) -> Floats:
        if not (self.texts and len(X)):
            return np.zeros((len(X), self.outputs))
        if self._scorer:
            return self._scorer.predict(X)
        inputs = [X[:, columns] for columns in self.columns] or [X] * len(self.texts)
        return np.mean(list(map(_raw, self._boosters, inputs)), axis=0)

    @cached_property
    def _scorer(self) -> Scorer | None:
        return Scorer.build(self.texts, self.columns, self.outputs)

    @cached_property
    def _boosters(self) -> list[lightgbm.Booster]:
        return list(map(_open, self.texts))

    def __getstate__(self) -> dict[str, Any]:
        return {"texts": self.texts, "outputs": self.outputs, "columns": self.columns}


class Job(NamedTuple):
    """What one booster is trained with. ``columns`` are all of them unless the table is wide."""

    params: dict[str, Any]
    rounds: int
    columns: Ints | None
    categorical: Mask

    def select(self, X: Any) -> Any:
        return X if self.columns is None else X[:, self.columns]

    def dataset(self, X: Floats, threads: int) -> lightgbm.Dataset:
        """``X`` holds the job's columns only."""
        return lightgbm.Dataset(
            X,
            np.zeros(len(X), np.float32),
            categorical_feature=np.flatnonzero(self.select(self.categorical[None])[0]).tolist(),
            params={**self.params, "num_threads": threads},
        )


def boost(
    X: Floats,
    categorical: Mask,
    objective: Objective,
    splits: list[tuple[Ints, Ints]],
    plan: Boosting,
    rng: np.random.Generator,
    workers: Workers,
    elsewhere: Callable[[Job, Ints], str] | None = None,
) -> tuple[Forest, Floats]:
    """Return the forest, and its held-out output for every row (zero where never held out).

    ``elsewhere`` trains a job on the given rows and on more of its own, and returns the trees.
    """
    best_output = np.zeros((len(X), objective.outputs))
    if plan.rounds == 0 or len(splits[0][0]) == 0:
        return Forest([], objective.outputs), best_output
    job = Job(_parameters(plan, objective.outputs, new_seed(rng)), plan.rounds, None, categorical)
    folds = _start_folds(X, objective, splits, plan, job, rng, workers, elsewhere)
    if not folds:
        return Forest([], objective.outputs), best_output
    held = np.concatenate([held for _, held in splits])
    output = np.zeros((len(held), objective.outputs))
    best_losses, best_rounds = objective.losses(output, held), 0
    for rounds in range(plan.block, plan.rounds + 1, plan.block):
        output += np.concatenate(workers.map(lambda fold: fold.grow(plan.block), folds))
        losses = objective.losses(output, held)
        gains = best_losses - losses
        # A gain that luck explains would flatter the held-out rows, and so cost coverage.
        if gains.mean() > plan.evidence * gains.std() / np.sqrt(len(gains)):
            best_losses, best_rounds, best_output[held] = losses, rounds, output
        elif rounds - best_rounds >= 2 * plan.block:
            break
    kept = folds if best_rounds else []
    texts = workers.map(lambda fold: trees_of(fold.booster, best_rounds), kept)
    columns = [fold.job.columns for fold in kept if fold.job.columns is not None]
    return Forest(texts, objective.outputs, columns), best_output


def train(job: Job, X: Floats, objective: Objective, threads: int) -> lightgbm.Booster:
    """Train all of a job's rounds on all of ``X``, which holds the job's columns only."""
    _configure_thread(threads)
    booster = lightgbm.Booster({**job.params, "num_threads": threads}, job.dataset(X, threads))
    gradient = _for_lightgbm(objective, np.arange(len(X)))
    for _ in range(job.rounds):
        booster.update(fobj=gradient)
    return booster


def trees_of(booster: lightgbm.Booster, rounds: int | None = None) -> str:
    # What follows the trees is a copy of the parameters, with any workers' addresses.
    trees, end, _ = booster.model_to_string(rounds).partition("end of trees\n")
    # Nor does prediction need the statistics of training, or the sizes that they are part of.
    return re.sub(_UNNEEDED_LINES, "", trees) + end


@dataclass
class _Fold:
    """A booster and its held-out rows. Without a gradient, its trees were grown elsewhere."""

    job: Job
    booster: lightgbm.Booster
    X: Floats
    held: Ints
    threads: int
    gradient: Any = None
    rounds: int = 0

    def grow(self, rounds: int) -> Floats:
        """Add trees, and return what they add on the held-out rows."""
        _configure_thread(self.threads)
        for _ in range(rounds if self.gradient else 0):
            self.booster.update(fobj=self.gradient)
        start, self.rounds = (
            self.rounds,
            min(self.rounds + rounds, self.booster.current_iteration()),
        )
        if self.rounds == start:
            return np.zeros((len(self.held), self.job.params["num_class"]))
        span = {"start_iteration": start, "num_iteration": self.rounds - start}
        return _raw(self.booster, self.X[self.held], self.threads, **span)


def _start_folds(
    X: Floats,
    objective: Objective,
    splits: list[tuple[Ints, Ints]],
    plan: Boosting,
    job: Job,
    rng: np.random.Generator,
    workers: Workers,
    elsewhere: Callable[[Job, Ints], str] | None,
) -> list[_Fold]:
    threads = max(1, workers.count // len(splits))
    jobs = [job] * len(splits)
    if X.shape[1] > _WIDE:
        jobs = _scouted(job, X, objective, [rows for rows, _ in splits], plan, rng, workers)
    folds: list[_Fold] = []
    for job, (rows, held) in zip(jobs, splits, strict=True):
        if not (folds and job.columns is None):  # Folds with the same columns share their bins.
            selected = job.select(X)
            data = job.dataset(selected, workers.count).construct()
        if not _can_split(data):
            return []
        if elsewhere:
            folds.append(_Fold(job, _open(elsewhere(job, rows)), selected, held, threads))
        else:
            subset = data.subset(rows)  # type: ignore[arg-type]
            booster = lightgbm.Booster({**job.params, "num_threads": threads}, subset)
            gradient = _for_lightgbm(objective, rows)
            folds.append(_Fold(job, booster, selected, held, threads, gradient))
    return folds


def _scouted(
    job: Job,
    X: Floats,
    objective: Objective,
    training_rows: list[Ints],
    plan: Boosting,
    rng: np.random.Generator,
    workers: Workers,
) -> list[Job]:
    """Give each fold the columns that a few coarse trees gain most from.

    Each fold chooses on its own training rows: among many columns, some fit any rows by luck.
    """
    coarse = {"max_bin": 15, "learning_rate": 0.3, "feature_fraction": 1.0}
    coarse |= {"num_leaves": min(plan.leaves, 16), "bin_construct_sample_cnt": 1000}
    scout, threads = job._replace(params=job.params | coarse), workers.count // len(training_rows)
    sample = sample_of(np.unique(np.concatenate(training_rows)), _SCOUT_ROWS, rng)
    data = scout.dataset(X[sample], workers.count).construct()
    if not _can_split(data):
        return [job] * len(training_rows)

    def choose(rows: Ints) -> Job:
        places = np.flatnonzero(np.isin(sample, rows))
        params = {**scout.params, "num_threads": max(threads, 1)}
        _configure_thread(max(threads, 1))
        booster = lightgbm.Booster(params, data.subset(places))  # type: ignore[arg-type]
        gradient = _for_lightgbm(objective, sample[places])
        for _ in range(int(np.clip(plan.rounds * plan.rate, 3, 25))):
            booster.update(fobj=gradient)
        gains = booster.feature_importance("gain")
        count = int(np.clip(np.count_nonzero(gains), 1, plan.scouted))
        return job._replace(columns=np.sort(np.argsort(-gains, kind="stable")[:count]))

    return workers.map(choose, training_rows)


def _can_split(data: lightgbm.Dataset) -> bool:
    """LightGBM cannot train on a custom gradient unless some feature has two bins."""
    return any(data.feature_num_bin(feature) > 1 for feature in range(data.num_feature()))


def _for_lightgbm(objective: Objective, rows: Ints) -> Any:
    on_rows, shape = objective.gradient_on(rows), (len(rows), objective.outputs)

    def gradient(output: Any, _: Any) -> tuple[Floats, Floats]:
        slope, curvature = on_rows(output.reshape(shape))
        return slope.reshape(output.shape), curvature.reshape(output.shape)

    return gradient


def _parameters(plan: Boosting, outputs: int, seed: int) -> dict[str, Any]:
    return {
        **_COMMON,
        "num_class": outputs,
        "learning_rate": plan.rate,
        "num_leaves": plan.leaves,
        "min_data_in_leaf": plan.leaf_rows,
        "max_bin": plan.bins,
        "feature_fraction": plan.feature_share,
        "lambda_l2": plan.ridge,
        "seed": seed,
    }


def _open(text: str) -> lightgbm.Booster:
    _configure_thread(1)
    return lightgbm.Booster(model_str=text)


def _raw(booster: lightgbm.Booster, X: Floats, threads: int = 1, **span: Any) -> Floats:
    output = booster.predict(X, raw_score=True, num_threads=threads, **span)
    return np.asarray(output).reshape(len(X), -1)


def _configure_thread(threads: int) -> None:
    """LightGBM keeps its log level for each thread, and sets it only when it reads parameters."""
    lightgbm.Dataset(np.zeros((1, 1)), params={"verbose": -1, "num_threads": threads}).construct()
