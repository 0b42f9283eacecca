"""Gradient boosting on any gradient, cross-fitted and stopped on held-out loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tubeloss.data.rows import new_seed, sample_of
from tubeloss.learners.crossfit import is_progress
from tubeloss.learners.objectives import Objective
from tubeloss.learners.plans import Boosting
from tubeloss.learners.trees.forest import Forest
from tubeloss.learners.trees.library import (
    Booster,
    Job,
    can_split,
    configure_thread,
    for_lightgbm,
    new_booster,
    parameters_of,
    raw_output,
    train,
    training_output,
    trees_of,
)
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.threads import Workers

# With more columns than this, choosing among them first is quicker than training on all.
_WIDE = 128
_SCREENING_ROWS = 15_000


def boost(
    X: Floats,
    categorical: Mask,
    objective: Objective,
    splits: list[tuple[Ints, Ints]],
    plan: Boosting,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Forest, Floats]:
    """Return the forest, and its held-out output for every row.

    With a single split, the training rows get their fitted output.
    """
    best_output = np.zeros((len(X), objective.outputs))
    if plan.rounds == 0 or len(splits[0][0]) == 0:
        return Forest([], objective.outputs), best_output
    job = Job(parameters_of(plan, objective.outputs, new_seed(rng)), plan.rounds, None, categorical)
    folds = _start_folds(X, objective, splits, plan, job, rng, workers)
    if not folds:
        return Forest([], objective.outputs), best_output
    held = np.concatenate([held for _, held in splits])
    output = np.zeros((len(held), objective.outputs))
    best_losses, best_rounds = objective.losses(output, held), 0
    for rounds in range(plan.block, plan.rounds + 1, plan.block):
        output += np.concatenate(workers.map(lambda fold: fold.grow(plan.block), folds))
        losses = objective.losses(output, held)
        least_gain = plan.least_gain * (rounds - best_rounds)
        if is_progress(best_losses, losses, plan.evidence, least_gain):
            best_losses, best_rounds, best_output[held] = losses, rounds, output
            if len(folds) == 1:
                fitted = training_output(folds[0].booster, objective.outputs)
                best_output[splits[0][0]] = fitted
        elif rounds - best_rounds >= 2 * plan.block:
            break
    kept = folds if best_rounds else []
    texts = workers.map(lambda fold: trees_of(fold.booster, best_rounds), kept)
    columns = [fold.job.columns for fold in kept if fold.job.columns is not None]
    return Forest(texts, objective.outputs, columns or None), best_output


@dataclass
class _Fold:
    """A booster and its held-out rows."""

    job: Job
    booster: Booster
    held_X: Floats
    threads: int
    gradient: Any
    rounds: int = 0

    def grow(self, rounds: int) -> Floats:
        """Add trees, and return what they add on the held-out rows."""
        configure_thread(self.threads)
        for _ in range(rounds):
            self.booster.update(fobj=self.gradient)
        start = self.rounds
        self.rounds = min(start + rounds, self.booster.current_iteration())
        if self.rounds == start:
            return np.zeros((len(self.held_X), self.job.params["num_class"]))
        span = {"start_iteration": start, "num_iteration": self.rounds - start}
        return raw_output(self.booster, self.held_X, self.threads, **span)


def _start_folds(
    X: Floats,
    objective: Objective,
    splits: list[tuple[Ints, Ints]],
    plan: Boosting,
    job: Job,
    rng: np.random.Generator,
    workers: Workers,
) -> list[_Fold]:
    threads = max(1, workers.count // len(splits))
    jobs = [job] * len(splits)
    if X.shape[1] > _WIDE:
        jobs = _with_screened_columns(
            job, X, objective, [rows for rows, _ in splits], plan, rng, workers
        )
    folds: list[_Fold] = []
    for job, (rows, held) in zip(jobs, splits, strict=True):
        if not (folds and job.columns is None):  # Folds with the same columns share their bins.
            selected = job.select(X)
            data = job.dataset(selected, workers.count).construct()
        if not can_split(data):
            return []
        booster, gradient = new_booster(job, data, rows, threads), for_lightgbm(objective, rows)
        folds.append(_Fold(job, booster, selected[held], threads, gradient))
    return folds


def _with_screened_columns(
    job: Job,
    X: Floats,
    objective: Objective,
    training_rows: list[Ints],
    plan: Boosting,
    rng: np.random.Generator,
    workers: Workers,
) -> list[Job]:
    """Give each fold the columns that a few coarse trees gain most from.

    Each fold chooses on its own training rows: among many columns, some fit any rows by chance.
    """
    coarse = {"max_bin": 15, "learning_rate": 0.3, "feature_fraction": 1.0}
    coarse |= {"num_leaves": min(plan.leaves, 16), "bin_construct_sample_cnt": 1000}
    rounds = int(np.clip(plan.rounds * plan.rate, 3, 25))
    screening = job._replace(params=job.params | coarse, rounds=rounds)
    sample = sample_of(np.unique(np.concatenate(training_rows)), _SCREENING_ROWS, rng)
    data = screening.dataset(X[sample], workers.count).construct()
    if not can_split(data):
        return [job] * len(training_rows)

    def choose(rows: Ints) -> Job:
        places = np.flatnonzero(np.isin(sample, rows))
        booster = new_booster(screening, data, places, max(1, workers.count // len(training_rows)))
        gains = train(screening, booster, objective, sample[places]).feature_importance("gain")
        count = int(np.clip(np.count_nonzero(gains), 1, plan.screened_columns))
        return job._replace(columns=np.sort(np.argsort(-gains, kind="stable")[:count]))

    return workers.map(choose, training_rows)
