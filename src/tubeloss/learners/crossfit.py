"""A model together with its refits, each made without one fold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from tubeloss.data.folds import Folds
from tubeloss.maths.checks import Floats, Ints
from tubeloss.threads import Workers, chunks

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
    jobs = [
        (model, held[part])
        for fit in fits
        for model, held in zip(fit.without_fold, fit.folds, strict=True)
        for part in chunks(len(held), _CHUNK)
    ]
    outputs = np.concatenate(workers.map(lambda job: job[0].predict(X[job[1]]), jobs))
    return outputs[np.argsort(np.concatenate([index for _, index in jobs]))]


def fit_and_cross_apply(
    fit: Callable[[Ints], Fit], apply: Callable[[Fit, Ints], Floats], folds: Folds, k: int
) -> tuple[Fit, Floats]:
    """Return a fit on all rows, and each row's result from a fit on the other ``k - 1`` folds.

    On 100 rows, overfitting even a few parameters costs points of coverage. On many rows it does
    not, and ``k=1`` applies the one fit to them all.
    """
    everything = np.arange(len(folds.ids))
    whole = fit(everything)
    result = apply(whole, everything)
    for train, held in folds.splits(k):
        if len(train):
            result[held] = apply(fit(train), held)
    return whole, result


def is_progress(before: Floats, after: Floats, evidence: float, least_gain: float = 0.0) -> bool:
    """Say whether held-out losses fell by ``evidence`` standard errors or more.

    They must also fall by the share ``least_gain`` of their mean. Keeping a gain that chance
    explains would make the held-out errors too small, and so cost coverage.
    """
    gains = before - after
    noise = evidence * gains.std() / np.sqrt(len(gains))
    return bool(gains.mean() > max(noise, least_gain * before.mean()))
