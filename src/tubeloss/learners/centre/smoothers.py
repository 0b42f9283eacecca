"""Two kernel regressions on a learned metric: one global, one on each row's neighbours.

Both are refitted without each of the many small folds, which costs little. So their held-out
errors are nearly those of the final model.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from tubeloss.caching import cached_property
from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.centre.metric import Metric
from tubeloss.learners.plans import Plan
from tubeloss.learners.ridge import huber_ridge
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.maths.distances import distances
from tubeloss.storage.records import require, stored
from tubeloss.threads import Workers, chunks

_CELLS_IN_CACHE = 60_000
# A k-d tree is no faster than a full scan in more dimensions.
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
        return kernel_features(metric, placed, self.landmarks) @ self.coefficients + self.intercept


def fit_landmarks(
    metric: Metric,
    rows: Rows,
    usable: Ints,
    held_folds: list[Ints],
    plan: Plan,
    rng: np.random.Generator,
) -> tuple[LandmarkSmoother, list[LandmarkSmoother]]:
    """Return the smoother, and for each fold one that was fitted without it."""
    index = sample_of(usable, plan.ridge_cells // plan.landmarks, rng)
    train = rows.take(index)
    placed = metric.place(train.X)
    landmarks = placed[sample_of(np.arange(len(index)), plan.landmarks, rng)]
    intercept = float(np.average(train.y, weights=train.weight))
    y = train.y - intercept
    prior = landmark_prior(metric, landmarks)
    # What the landmarks cannot explain of the kernel acts as further noise.
    unexplained = np.mean(1 / np.linalg.inv(prior).diagonal()) * (1 - len(landmarks) / len(index))
    penalty = (metric.noise + unexplained) * prior
    is_held = np.column_stack([np.isin(index, fold) for fold in held_folds])
    features = kernel_features(metric, placed, landmarks)
    coefficients = huber_ridge(features, y, train.weight, penalty, is_held)
    by_fold = [LandmarkSmoother(landmarks, column, intercept) for column in coefficients.T]
    return LandmarkSmoother(landmarks, coefficients.mean(axis=1), intercept), by_fold


def landmark_prior(metric: Metric, landmarks: Floats) -> Floats:
    prior = kernel_features(replace(metric, is_rough=False), landmarks, landmarks)
    return prior + 1e-7 * np.eye(len(landmarks))


def kernel_features(metric: Metric, placed: Floats, landmarks: Floats) -> Floats:
    features = np.empty((len(placed), len(landmarks)))
    for part in chunks(len(placed), _CELLS_IN_CACHE // len(landmarks)):
        features[part] = metric.kernel(distances(placed[part], landmarks))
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
    def fit(cls, metric: Metric, rows: Rows, index: Ints, neighbours: int) -> "NeighbourSmoother":
        def place(chunk: Ints) -> Floats:
            return metric.place(rows.X[chunk])[:, :_NEIGHBOUR_AXES].astype(np.float32)

        y, weight = rows.y[index].astype(np.float32), rows.weight[index].astype(np.float32)
        return cls(Workers().map_rows(place, index), y, weight, neighbours)

    def check(self) -> None:
        require(self.y.shape == self.weight.shape == self.points.shape[:1], "a list of neighbours")

    def without(self, is_held: Mask) -> "NeighbourSmoother":
        if is_held.all() or not is_held.any():
            return self
        kept = ~is_held
        return NeighbourSmoother(
            self.points[kept], self.y[kept], self.weight[kept], self.neighbours
        )

    def predict(self, metric: Metric, placed: Floats) -> Floats:
        """Return four columns: the prediction, and the logs of three uncertainty features.

        They are the kriging variance, the kernel height that the neighbours call for, and the
        variance of their targets.
        """
        step = _CELLS_IN_CACHE // self.neighbours**2 * 2
        queries = placed[:, :_NEIGHBOUR_AXES]
        parts = [self._krige(metric, queries[part]) for part in chunks(len(queries), step)]
        return np.concatenate(parts) if parts else np.empty((0, 4))

    def _krige(self, metric: Metric, queries: Floats) -> Floats:
        k = min(self.neighbours, len(self.y))
        # Neighbours up to twice too far serve as well, and are found many times faster.
        distance, index = self._tree.query(queries, list(range(1, k + 1)), eps=1.0)
        near = self.points.take(index, axis=0)
        precision = np.float32 if metric.is_rough else float
        offsets = np.subtract(near, queries[:, None], dtype=float).astype(precision, copy=False)
        squares = np.einsum("ijk,ijk->ij", offsets, offsets)
        between = offsets @ np.multiply(offsets.transpose(0, 2, 1), -2, order="C")
        between += squares[:, :, None]
        between += squares[:, None]
        system = metric.kernel(np.sqrt(np.maximum(between, 0, out=between), out=between))
        weight, diagonal = self.weight[index].astype(float), np.arange(k)
        system[:, diagonal, diagonal] = 1 + metric.noise / weight + 1e-9
        similarity = metric.kernel(distance)
        level = np.average(self.y[index], axis=1, weights=weight)
        y = self.y[index] - level[:, None]
        solved = np.linalg.solve(system, np.stack([similarity, y], axis=2))
        uncertainty = [
            np.maximum(1 + metric.noise - (solved[..., 0] * similarity).sum(axis=1), _TINY),
            np.abs((solved[..., 1] * y).mean(axis=1)),
            np.average(y**2, axis=1, weights=weight),
        ]
        prediction = level + (solved[..., 0] * y).sum(axis=1)
        return np.column_stack([prediction, *np.log(np.array(uncertainty) + _TINY)])

    @cached_property
    def _tree(self) -> "scipy.spatial.KDTree":
        return scipy.spatial.KDTree(self.points, balanced_tree=False)
