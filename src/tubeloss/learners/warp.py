"""A log scale for targets whose errors grow with their size."""

from dataclasses import dataclass

import numpy as np

from tubeloss.learners.base import Rows, sample_of
from tubeloss.learners.embedding import Embedding
from tubeloss.learners.metric import distances
from tubeloss.maths.checks import Floats, Ints
from tubeloss.parts.archive import stored

_PILOT_ROWS = 2000
_PILOT_LANDMARKS = 48
_CUSHIONS = (0.3, 1.0)
# The gain in log likelihood a row that a warp must bring.
_WORTHWHILE = 0.02


@stored("warp")
@dataclass(frozen=True)
class Warp:
    """``log(cushion + distance from edge)``, counted up or down; direction 0 changes nothing.

    The edge is the lowest or highest target, so moving or scaling the target changes nothing.
    """

    direction: int = 0
    edge: float = 0.0
    cushion: float = 1.0
    farthest: float = 0.0

    def forward(self, y: Floats) -> Floats:
        if self.direction == 0:
            return y
        return np.log1p(np.maximum(self.direction * (y - self.edge), 0) / self.cushion)

    def back(self, warped: Floats) -> Floats:
        if self.direction == 0:
            return warped
        return self.edge + self.direction * self.cushion * np.expm1(
            np.minimum(warped, self.farthest)
        )


def choose_warp(rows: Rows, train: Ints, rng: np.random.Generator) -> Warp:
    """Pick the warp under which a rough model's errors are the most even in size."""
    index = rows.ordinary(train)
    y = rows.y[index]
    if len(y) < 50 or y.min() == y.max():
        return Warp()
    direction = 1 if y.mean() >= np.median(y) else -1
    edge = float(y.min() if direction == 1 else y.max())
    depth, reach = abs(y.mean() - edge), np.abs(rows.y[train] - edge).max()
    candidates = [Warp()] + [
        Warp(direction, edge, cushion * depth, float(np.log1p(3 * reach / (cushion * depth))))
        for cushion in _CUSHIONS
    ]
    pilot = rows.take(sample_of(index, _PILOT_ROWS, rng))
    warped = np.column_stack([warp.forward(pilot.y) for warp in candidates])
    fitted = rough_fit(pilot, warped, rng)
    costs = [-_WORTHWHILE, *[0.0] * len(_CUSHIONS)]
    for i, warp in enumerate(candidates):
        # Laplace likelihood in the target's units, with the scale that the warp implies.
        log_scale = np.maximum(fitted[:, i], 0) * abs(warp.direction)
        error = (pilot.y - warp.back(fitted[:, i])) * np.exp(-log_scale)
        size = np.abs(error - np.median(error))
        costs[i] += np.log(size.mean() + 1e-12) + log_scale.mean()
    return candidates[int(np.argmin(costs))]


def rough_fit(rows: Rows, targets: Floats, rng: np.random.Generator) -> Floats:
    """Leave-one-out ridge predictions from the features and their distances to a few rows."""
    Z = Embedding.fit(rows.X, rows.categorical).transform(rows.X)
    centred = targets - targets.mean(axis=0)
    Z = Z[:, np.argsort(-np.abs(centred[:, 0] @ Z))[: min(64, 1 + len(Z) // 10)]]
    landmarks = Z[sample_of(np.arange(len(Z)), _PILOT_LANDMARKS, rng)]
    features = np.column_stack([Z, distances(Z, landmarks)])
    features -= features.mean(axis=0)
    projected = features @ np.linalg.inv(features.T @ features + 5 * np.eye(features.shape[1]))
    leverage = np.einsum("ij,ij->i", projected, features)[:, None]
    return targets - (centred - projected @ (features.T @ centred)) / (1 - leverage)
