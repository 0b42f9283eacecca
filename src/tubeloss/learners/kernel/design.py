"""Many kernel features for each row, held once, with the sums that every fit on them needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.threads import Workers

_CHUNK_ROWS = 512
# Each pass moves most of the remaining way from least squares to the robust fit.
_PASSES = 6


@dataclass(frozen=True)
class Design:
    """``features`` are in single precision, which halves their memory and the time of a pass.

    ``is_held`` has a column for each fold, and ``grams`` holds each fold's weighted Gram matrix.
    Those are in double precision, as smooth kernels make them nearly singular.
    """

    features: Floats
    weight: Floats
    is_held: Mask
    grams: list[Floats]

    @classmethod
    def of(
        cls,
        features_of: Callable[[NDArray[Any]], Floats],
        X: NDArray[Any],
        weight: Floats,
        is_held: Mask,
        workers: Workers,
    ) -> "Design":
        features = np.empty((len(X), features_of(X[:1]).shape[1]), np.float32)

        def fill(rows: slice) -> None:
            features[rows] = features_of(X[rows])

        workers.map(fill, chunks(len(X), _CHUNK_ROWS))
        grams = workers.map(partial(_gram, features, weight), map(np.flatnonzero, is_held.T))
        return cls(features, weight, is_held, grams)

    def gram(self, weight: Floats) -> Floats:
        """Return the Gram matrix of all rows under larger weights, quickly if few differ."""
        extra = np.maximum(weight - self.weight, 0)
        return sum(self.grams, _gram(self.features, extra, np.flatnonzero(extra)))

    def huber_ridge(self, y: Floats, penalty: Floats, workers: Workers) -> tuple[Floats, Floats]:
        """Return a column of coefficients for each fold, and the held-out predictions."""
        system = sum(self.grams, penalty)
        system.flat[:: len(system) + 1] += 1e-12 * system.diagonal().max()
        factors = [
            scipy.linalg.cho_factor((system - own).T, overwrite_a=True) for own in self.grams
        ]
        del system
        counted = (self.weight[:, None] * ~self.is_held).astype(np.float32)
        coefficients, bend = np.zeros((len(penalty), len(factors))), np.inf
        held_out, parts = np.zeros(len(y)), chunks(len(y), _CHUNK_ROWS)

        def predict(rows: slice, single: Floats) -> Floats:
            fitted = self.features[rows] @ single
            held_out[rows] = fitted[self.is_held[rows]]
            return fitted

        def pull(rows: slice, single: Floats, bend: float) -> Floats:
            residual = np.clip(y[rows, None] - predict(rows, single), -bend, bend)
            return (residual.astype(np.float32) * counted[rows]).T @ self.features[rows]

        for step in range(_PASSES):
            single = coefficients.astype(np.float32)
            if step == 1:  # The first pass was least squares, whose errors set Huber's bend.
                workers.map(partial(predict, single=single), parts)
            if step:  # Later bends lag by one step, which saves reading the features twice.
                bend = float(np.average(np.abs(y - held_out), weights=self.weight))
            pulls = workers.map(partial(pull, single=single, bend=bend), parts)
            slopes = np.sum(pulls, axis=0, dtype=float) - coefficients.T @ penalty
            for fold, factor in enumerate(factors):
                coefficients[:, fold] += scipy.linalg.cho_solve(
                    factor, slopes[fold], check_finite=False
                )
        workers.map(partial(predict, single=coefficients.astype(np.float32)), parts)
        return coefficients, held_out


def chunks(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _gram(features: Floats, weight: Floats, rows: Ints) -> Floats:
    gram = np.zeros((features.shape[1], features.shape[1]))
    for chunk in chunks(len(rows), 2 * _CHUNK_ROWS):
        weighted = features[rows[chunk]] * np.sqrt(weight[rows[chunk]])[:, None]
        gram += weighted.T @ weighted
    return gram
