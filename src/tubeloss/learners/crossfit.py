"""A model together with its refits, each made without one fold."""

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from tubeloss.maths.checks import Floats, Ints
from tubeloss.parts.threads import Workers

_CHUNK = 1024


class Predictor(Protocol):
    def predict(self, X: Floats) -> Floats: ...


Model = TypeVar("Model", bound=Predictor)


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
