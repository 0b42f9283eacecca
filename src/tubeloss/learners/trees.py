"""Gradient boosting on any gradient, cross-fitted and stopped on held-out loss.

This is the only module that imports LightGBM.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from tubeloss.learners.base import new_seed
from tubeloss.learners.plans import Boosting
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
    """The mean of the folds' boosters. With none, it predicts zero."""

    texts: list[str]
    outputs: int

    def predict(self, X: Floats) -> Floats:
        total = np.zeros((len(X), self.outputs))
        for booster in self._boosters if len(X) else []:
            total += _raw(booster, X, num_threads=1) / len(self.texts)
        return total

    @cached_property
    def _boosters(self) -> list[lightgbm.Booster]:
        _configure_thread(1)
        return [lightgbm.Booster(model_str=text) for text in self.texts]

    def __getstate__(self) -> dict[str, Any]:
        return {"texts": self.texts, "outputs": self.outputs}


def boost(
    X: Floats,
    categorical: Mask,
    objective: Objective,
    splits: list[tuple[Ints, Ints]],
    plan: Boosting,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Forest, Floats]:
    """Return the forest, and its held-out output for every row (zero where never held out)."""
    best_output = np.zeros((len(X), objective.outputs))
    if plan.rounds == 0 or len(splits[0][0]) == 0:
        return Forest([], objective.outputs), best_output
    params = _parameters(plan, objective.outputs, new_seed(rng))
    data = lightgbm.Dataset(
        X,
        np.zeros(len(X), np.float32),
        categorical_feature=np.flatnonzero(categorical).tolist(),
        params={**params, "num_threads": workers.count},
    ).construct()
    # LightGBM cannot train on a custom gradient unless some feature has two bins.
    if not any(data.feature_num_bin(feature) > 1 for feature in range(X.shape[1])):
        return Forest([], objective.outputs), best_output
    threads = max(1, workers.count // len(splits))
    folds = [_Fold(data, X, objective, split, params, threads) for split in splits]
    held = np.concatenate([fold.held for fold in folds])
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
    texts = workers.map(lambda fold: fold.text(best_rounds), folds) if best_rounds else []
    return Forest(texts, objective.outputs), best_output


class _Fold:
    def __init__(
        self,
        data: lightgbm.Dataset,
        X: Floats,
        objective: Objective,
        split: tuple[Ints, Ints],
        params: dict[str, Any],
        threads: int,
    ) -> None:
        train, self.held = split
        self.X = X
        self.shape = (len(train), objective.outputs)
        self.gradient = objective.gradient_on(train)
        self.threads = threads
        subset = data.subset(train)  # type: ignore[arg-type]
        self.booster = lightgbm.Booster({**params, "num_threads": threads}, subset)

    def grow(self, rounds: int) -> Floats:
        """Add trees, and return what they add on the held-out rows."""
        _configure_thread(self.threads)
        start = self.booster.current_iteration()
        for _ in range(rounds):
            self.booster.update(fobj=self._gradient)
        if self.booster.current_iteration() == start:
            return np.zeros((len(self.held), self.shape[1]))
        return _raw(
            self.booster, self.X[self.held], start_iteration=start, num_threads=self.threads
        )

    def text(self, rounds: int) -> str:
        # What follows the trees is a copy of the parameters, which prediction does not need.
        trees, end, _ = self.booster.model_to_string(rounds).partition("end of trees\n")
        return trees + end

    def _gradient(self, output: Any, _: Any) -> tuple[Floats, Floats]:
        gradient, hessian = self.gradient(output.reshape(self.shape))
        return gradient.reshape(output.shape), hessian.reshape(output.shape)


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


def _raw(booster: lightgbm.Booster, X: Floats, **options: Any) -> Floats:
    return np.asarray(booster.predict(X, raw_score=True, **options)).reshape(len(X), -1)


def _configure_thread(threads: int) -> None:
    """LightGBM keeps its log level for each thread, and sets it only when it reads parameters."""
    lightgbm.Dataset(np.zeros((1, 1)), params={"verbose": -1, "num_threads": threads}).construct()
