"""A model together with its refits, each made without one fold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from tubeloss.data.folds import Folds
from tubeloss.maths.checks import Floats, Ints
from tubeloss.threads import Workers

_CHUNK = 1024


class PointPredictor(Protocol):
    def predict(self, X: Floats) -> Floats: ...


Model = TypeVar("Model", bound=PointPredictor)
Fit = TypeVar("Fit")


@dataclass(frozen=True)
class CrossFit(Generic[Model]):
    model: Model
    folds: list[Ints]
    without_fold: list[Model]


def predict_held_out(fits: list[CrossFit[Model]], X: Floats, workers: Workers) -> Floats:
    """Predict each fold with the refit that lacks it. Results are in the order of the rows."""
    chunks = [
        (model, held[i : i + _CHUNK])
        for fit in fits
        for model, held in zip(fit.without_fold, fit.folds, strict=True)
        for i in range(0, len(held), _CHUNK)
    ]
    outputs = np.concatenate(workers.map(lambda chunk: chunk[0].predict(X[chunk[1]]), chunks))
    return outputs[np.argsort(np.concatenate([index for _, index in chunks]))]


def fit_and_cross_apply(
    fit: Callable[[Ints], Fit], apply: Callable[[Fit, Ints], Floats], folds: Folds, k: int
) -> tuple[Fit, Floats]:
    """Return a fit on all rows, and each row's result from a fit on the other ``k - 1`` folds.

    Even a few parameters flatter 100 rows by points of coverage. On many rows they do not, and
    ``k=1`` applies the one fit to them all.
    """
    everything = np.arange(len(folds.ids))
    whole = fit(everything)
    result = apply(whole, everything)
    for train, held in folds.splits(k):
        if len(train):
            result[held] = apply(fit(train), held)
    return whole, result
