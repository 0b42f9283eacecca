"""Imputed values for blanks and labels that training never had."""

from typing import NamedTuple

import numpy as np

from tubeloss.learners.embedding import Embedding
from tubeloss.learners.ridge import ridge_coefficients
from tubeloss.maths.checks import Floats, Ints, Mask

_MOST_COORDINATES = 100


class Imputer(NamedTuple):
    """Predicts the encoded columns at ``places`` from the others, by ridge regression."""

    places: Ints
    embedding: Embedding
    coefficients: Floats
    intercepts: Floats
    lowest: Floats
    highest: Floats

    @classmethod
    def fit(cls, X: Floats, categorical: Mask, places: Ints, unknown: Ints) -> "Imputer":
        """None of the ``unknown`` columns is read."""
        embedding, values = Embedding.fit(X, categorical), np.nan_to_num(X[:, places].astype(float))
        embedding = embedding.select(np.flatnonzero(~np.isin(embedding.source, unknown)))
        lowest, highest = np.quantile(values, [0.005, 0.995], axis=0)
        values = values.clip(lowest, highest)
        Z, intercepts = embedding.transform(X), values.mean(axis=0)
        strength = np.abs(Z.T @ (values - intercepts)).sum(axis=1)
        kept = np.sort(np.argsort(-strength)[: min(_MOST_COORDINATES, len(X) // 20)])
        coefficients = ridge_coefficients(Z[:, kept], values - intercepts, 5)
        return cls(places, embedding.select(kept), coefficients, intercepts, lowest, highest)

    def predict(self, X: Floats) -> Floats:
        estimates = self.embedding.transform(X) @ self.coefficients + self.intercepts
        return estimates.clip(self.lowest, self.highest)
