"""Many kernel features for each row, held once, with the sums that every fit on them needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tubeloss.learners.ridge import HUBER_PASSES, add_jitter, newton_steps, weighted_gram
from tubeloss.maths.checks import Floats, Mask
from tubeloss.threads import Workers, chunks

_CHUNK_ROWS = 512
_GRAM_ROWS = 1024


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
        gram = partial(weighted_gram, features, weight, chunk=_GRAM_ROWS)
        grams = workers.map(gram, map(np.flatnonzero, is_held.T))
        return cls(features, weight, is_held, grams)

    def gram(self, weight: Floats) -> Floats:
        """Return the Gram matrix of all rows under larger weights, quickly if few differ."""
        extra = np.maximum(weight - self.weight, 0)
        return sum(
            self.grams, weighted_gram(self.features, extra, np.flatnonzero(extra), _GRAM_ROWS)
        )

    def huber_ridge(self, y: Floats, penalty: Floats, workers: Workers) -> tuple[Floats, Floats]:
        """Return a column of coefficients for each fold, and the held-out predictions.

        This is `ridge.huber_ridge` for features too large to read twice a pass in double precision.
        It works on chunks in threads, and takes Huber's threshold from the pass before.
        """
        system = sum(self.grams, penalty)
        add_jitter(system)
        factors = [
            scipy.linalg.cho_factor((system - own).T, overwrite_a=True)[0] for own in self.grams
        ]
        del system
        counted = (self.weight[:, None] * ~self.is_held).astype(np.float32)
        coefficients, threshold = np.zeros((len(penalty), len(factors))), np.inf
        held_out, parts = np.zeros(len(y)), chunks(len(y), _CHUNK_ROWS)

        def predict(rows: slice, single: Floats) -> Floats:
            fitted = self.features[rows] @ single
            held_out[rows] = fitted[self.is_held[rows]]
            return fitted

        def slope_of(rows: slice, single: Floats, threshold: float) -> Floats:
            residual = np.clip(y[rows, None] - predict(rows, single), -threshold, threshold)
            return (residual.astype(np.float32) * counted[rows]).T @ self.features[rows]

        # The first pass is least squares, whose errors set Huber's threshold. Later thresholds lag
        # by one pass, which saves reading the features twice.
        for step in range(HUBER_PASSES):
            single = coefficients.astype(np.float32)
            if step == 1:
                workers.map(partial(predict, single=single), parts)
            if step:
                threshold = float(np.average(np.abs(y - held_out), weights=self.weight))
            sums = workers.map(partial(slope_of, single=single, threshold=threshold), parts)
            slopes = np.sum(sums, axis=0, dtype=float) - coefficients.T @ penalty
            coefficients += newton_steps(factors, slopes.T)
        workers.map(partial(predict, single=coefficients.astype(np.float32)), parts)
        return coefficients, held_out
