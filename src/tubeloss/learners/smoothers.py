"""Two kernel regressions on a learned metric: one global, one on each row's neighbours.

Both are refitted without each of the many small folds, which costs little. So their held-out
errors are nearly those of the final model.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve
from scipy.spatial import KDTree

from tubeloss.learners.base import Rows, sample_of
from tubeloss.learners.metric import Metric, distances
from tubeloss.maths.checks import Floats, Ints
from tubeloss.parts.archive import stored

_MOST_KERNEL_CELLS = 12_000_000
_CELLS_IN_CACHE = 60_000
_ROBUST_PASSES = 6
_NEIGHBOUR_AXES = 16
_TINY = 1e-12


@stored("landmarks")
@dataclass(frozen=True)
class LandmarkSmoother:
    """Kernel ridge regression on a sample of landmark rows (Nystrom), with a Huber loss."""

    landmarks: Floats
    coefficients: Floats
    intercept: float

    def predict(self, metric: Metric, placed: Floats) -> Floats:
        return _features(metric, placed, self.landmarks) @ self.coefficients + self.intercept


def fit_landmarks(
    metric: Metric,
    rows: Rows,
    usable: Ints,
    held_folds: list[Ints],
    size: int,
    rng: np.random.Generator,
) -> tuple[LandmarkSmoother, list[LandmarkSmoother]]:
    """Return the smoother, and for each fold one that was fitted without it."""
    index = sample_of(usable, _MOST_KERNEL_CELLS // size, rng)
    train = rows.take(index)
    placed = metric.place(train.X)
    landmarks = placed[sample_of(np.arange(len(index)), size, rng)]
    intercept = float(np.average(train.y, weights=train.weight))
    y = train.y - intercept
    prior = _features(metric, landmarks, landmarks) + 1e-7 * np.eye(len(landmarks))
    # What the landmarks cannot explain of the kernel acts as further noise.
    unexplained = np.mean(1 / np.linalg.inv(prior).diagonal()) * (1 - len(landmarks) / len(index))
    penalty = (metric.noise + unexplained) * prior
    root_weight = np.sqrt(train.weight)[:, None]
    features = _features(metric, placed, landmarks)
    features *= root_weight
    system = features.T @ features + penalty
    system.flat[:: len(system) + 1] *= 1 + 1e-12
    is_held = np.column_stack([np.isin(index, fold) for fold in held_folds])
    factors = [
        np.linalg.cholesky(system - part.T @ part).T for part in (features[m] for m in is_held.T)
    ]
    # All folds take Huber steps at once, each on its own least-squares system.
    coefficients = np.zeros((len(landmarks), len(held_folds)))
    pull = np.repeat(y[:, None], len(held_folds), axis=1)
    for _ in range(_ROBUST_PASSES):
        slope = features.T @ (root_weight * pull * ~is_held) - penalty @ coefficients
        for fold, factor in enumerate(factors):
            coefficients[:, fold] += cho_solve((factor, False), slope[:, fold], check_finite=False)
        residual = y[:, None] - features @ coefficients / root_weight
        bend = np.abs(residual[is_held] if is_held.any() else residual).mean() * BEND[0]
        pull = np.clip(residual, -bend, bend)
    by_fold = [LandmarkSmoother(landmarks, column, intercept) for column in coefficients.T]
    return LandmarkSmoother(landmarks, coefficients.mean(axis=1), intercept), by_fold

BEND=[1.0]

def _features(metric: Metric, placed: Floats, landmarks: Floats) -> Floats:
    features = np.empty((len(placed), len(landmarks)))
    step = _CELLS_IN_CACHE // len(landmarks)
    for i in range(0, len(placed), step):
        features[i : i + step] = metric.kernel(distances(placed[i : i + step], landmarks))
    return features


@stored("neighbours")
@dataclass(frozen=True)
class NeighbourSmoother:
    """Kriging on the nearest training rows. It sees the fine detail that landmarks miss."""

    points: Floats
    y: Floats
    weight: Floats
    neighbours: int

    @classmethod
    def fit(cls, placed: Floats, y: Floats, weight: Floats, neighbours: int) -> "NeighbourSmoother":
        points = placed[:, :_NEIGHBOUR_AXES].astype(np.float32)
        return cls(points, y.astype(np.float32), weight.astype(np.float32), neighbours)

    def predict(self, metric: Metric, placed: Floats) -> Floats:
        """Return four columns: the prediction, and the logs of three signs of its error.

        They are the kriging variance, the kernel height that the neighbours call for, and the
        variance of their targets.
        """
        step = _CELLS_IN_CACHE // self.neighbours**2 * 2
        queries = placed[:, :_NEIGHBOUR_AXES]
        parts = [self._krige(metric, queries[i : i + step]) for i in range(0, len(queries), step)]
        return np.concatenate(parts) if parts else np.empty((0, 4))

    def _krige(self, metric: Metric, queries: Floats) -> Floats:
        k = min(self.neighbours, len(self.y))
        # Neighbours up to twice too far serve as well, and are found many times faster.
        distance, index = self._tree.query(queries, list(range(1, k + 1)), eps=1.0)
        offsets = self.points[index] - queries[:, None]
        squares = distance**2
        between = squares[:, :, None] + squares[:, None] - 2 * offsets @ offsets.transpose(0, 2, 1)
        system = metric.kernel(np.sqrt(np.maximum(between, 0, out=between), out=between))
        weight, diagonal = self.weight[index].astype(float), np.arange(k)
        system[:, diagonal, diagonal] = 1 + metric.noise / weight + 1e-9
        similarity = metric.kernel(distance)
        level = np.average(self.y[index], axis=1, weights=weight)
        y = self.y[index] - level[:, None]
        solved = np.linalg.solve(system, np.stack([similarity, y], axis=2))
        signs = [
            np.maximum(1 + metric.noise - (solved[..., 0] * similarity).sum(axis=1), _TINY),
            np.abs((solved[..., 1] * y).mean(axis=1)),
            np.average(y**2, axis=1, weights=weight),
        ]
        prediction = level + (solved[..., 0] * y).sum(axis=1)
        return np.column_stack([prediction, *np.log(np.array(signs) + _TINY)])

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points, balanced_tree=False)
