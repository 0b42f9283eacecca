"""A quick pilot model, for choices that must be made before the real one is fitted."""

import numpy as np

from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.embedding import Embedding
from tubeloss.maths.checks import Floats
from tubeloss.maths.distances import distances

_LANDMARKS = 48


def rough_fit(
    rows: Rows, targets: Floats, rng: np.random.Generator, is_linear: bool = False
) -> Floats:
    """Leave-one-out ridge predictions from the features and their distances to a few rows."""
    Z = Embedding.fit(rows.X, rows.categorical).transform(rows.X)
    centred = targets - targets.mean(axis=0)
    Z = Z[:, np.argsort(-np.abs(centred[:, 0] @ Z))[: min(64, 1 + len(Z) // 10)]]
    landmarks = Z[sample_of(np.arange(len(Z)), _LANDMARKS, rng)]
    features = Z if is_linear else np.column_stack([Z, distances(Z, landmarks)])
    features -= features.mean(axis=0)
    projected = features @ np.linalg.inv(features.T @ features + 5 * np.eye(features.shape[1]))
    leverage = np.einsum("ij,ij->i", projected, features)[:, None]
    return targets - (centred - projected @ (features.T @ centred)) / (1 - leverage)
