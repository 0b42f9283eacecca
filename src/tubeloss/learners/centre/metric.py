"""Metric learning: the kernel of a Gaussian process, fitted on small batches of rows."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.embedding import Embedding
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.distances import distances
from tubeloss.storage.records import stored

# A fit's batches hold no more rows than this between them.
_POOL_ROWS = 8000
# Each coordinate has a stretch to learn, and each pair a rotation; more would only fit noise.
_MOST_COORDINATES = 128
_MOST_ROTATED = 32
# The noise keeps the kernel matrix invertible: in double precision, and in single.
_LEAST_NOISE = 1e-8
_ROUGH_NOISE = 1e-3
# Adam's step, at which a log stretch can cross its useful range in about 30 steps.
_RATE = 0.15
# The precision of the prior on each rotation: a standard deviation of about 0.14.
_ROTATION_PRIOR = 50.0


@stored("metric")
@dataclass(frozen=True)
class Metric:
    """A linear map of the embedded features, and a kernel on the distances after it.

    ``smoothness`` runs from 0 (the Laplace kernel) to 1 (Matern 3/2).
    """

    embedding: Embedding
    matrix: Floats
    smoothness: float
    noise: float
    # Whether the noise is large enough to hide single precision's errors. Its exp is much quicker.
    is_rough: bool = False

    def place(self, X: Floats) -> Floats:
        """Return the rows' coordinates, with the widest directions first."""
        return self.embedding.transform(X) @ self.matrix

    def kernel(self, distance: Floats) -> Floats:
        """Turn distances into similarities, in place."""
        decay = np.negative(distance, dtype=np.float32 if self.is_rough else float)
        np.exp(decay, out=decay)
        distance *= self.smoothness
        distance += 1
        distance *= decay
        return distance


def learn_metric(
    rows: Rows, train: Ints, steps: int, batch: int, rng: np.random.Generator
) -> Metric:
    """Raise the marginal likelihood of the training rows with Adam."""
    pool = rows.take(sample_of(rows.ordinary(train), min(_POOL_ROWS, steps * batch), rng))
    embedding = Embedding.fit(pool.X, pool.categorical)
    Z, y = embedding.transform(pool.X), pool.y - pool.y.mean()
    if Z.shape[1] > _MOST_COORDINATES:
        strength = np.abs(y @ Z) / (np.linalg.norm(Z, axis=0) + 1e-12)
        kept = np.sort(np.argsort(-strength)[:_MOST_COORDINATES])
        embedding, Z = embedding.select(kept), Z[:, kept]
    state = _Parameters(Z.shape[1])
    batch = min(batch, len(y))
    momentum, squares = np.zeros((2, len(state.values)))
    # Short runs take longer strides, to reach the same place.
    rates = state.rates * max(1.0, np.sqrt(60 / steps))
    for step in range(1, steps + 1):
        index = _next_batch(Z, state, batch, rng, is_local=step % 2 == 0)
        gradient = state.gradient(Z[index], y[index], pool.weight[index], batch / len(y))
        momentum = 0.7 * momentum + 0.3 * gradient
        squares = 0.9 * squares + 0.1 * gradient**2
        direction = momentum / (1 - 0.7**step) / (np.sqrt(squares / (1 - 0.9**step)) + 1e-3)
        state.move(-rates * min(1.0, 2.2 * (1 - step / steps) + 0.1) * direction)
    matrix = state.stretch[:, None] * state.rotation
    placed = Z @ matrix
    axes = np.linalg.eigh(placed.T @ placed)[1][:, ::-1]
    return Metric(
        embedding, matrix @ axes, state.smoothness, state.noise, state.noise > _ROUGH_NOISE
    )


def _next_batch(
    Z: Floats, state: "_Parameters", size: int, rng: np.random.Generator, is_local: bool
) -> Ints:
    """Random batches show the broad shape, and neighbourhoods the fine one."""
    if not is_local or len(Z) <= 4 * size:
        return rng.choice(len(Z), size, replace=False)
    placed = Z @ (state.stretch[:, None] * state.rotation)
    distance = distances(placed[[rng.integers(len(Z))]], placed)[0]
    return np.argpartition(distance, size)[:size]


class _Parameters:
    """One flat vector: log stretches, log noise, logit smoothness, and a rotation's offsets."""

    def __init__(self, d: int) -> None:
        self.d = d
        offsets = np.zeros(d * d if d <= _MOST_ROTATED else 0)
        self.values = np.r_[np.full(d, -0.5 * np.log(d) - 0.3), np.log(0.05), 1.5, offsets]
        self.rates = _RATE * np.r_[np.ones(d), 2.5, 2.5, offsets + 0.15]

    @property
    def stretch(self) -> Floats:
        return np.exp(self.values[: self.d])

    @property
    def noise(self) -> float:
        return float(np.exp(self.values[self.d]))

    @property
    def smoothness(self) -> float:
        return float(expit(self.values[self.d + 1]))

    @property
    def rotation(self) -> Floats:
        offsets = self.values[self.d + 2 :]
        return np.eye(self.d) + (offsets.reshape(self.d, self.d) if len(offsets) else 0)

    def move(self, step: Floats) -> None:
        self.values += step
        self.values[: self.d] = np.minimum(self.values[: self.d], 3.0)
        self.values[self.d] = max(self.values[self.d], np.log(_LEAST_NOISE))

    def gradient(self, Z: Floats, y: Floats, weight: Floats, prior_share: float) -> Floats:
        """Differentiate the negative log likelihood, with the kernel's height profiled out."""
        d, smoothness, rotation = self.d, self.smoothness, self.rotation
        stretched = Z * self.stretch
        placed = stretched @ rotation
        distance = distances(placed, placed)
        decay = np.exp(-distance)
        kernel = decay * (1 + smoothness * distance)
        noise = self.noise / weight
        np.fill_diagonal(kernel, 1 + noise)
        inverse = np.linalg.inv(kernel)
        solved = inverse @ y
        by_kernel = inverse - np.outer(solved, solved * (len(y) / (solved @ y + 1e-300)))
        by_decay = by_kernel * decay
        pull = by_decay * (-smoothness - (1 - smoothness) / np.maximum(distance, 1e-3))
        np.fill_diagonal(pull, 0)
        by_placed = 2 * (pull.sum(axis=1)[:, None] * placed - pull @ placed)
        log_stretch, offsets = self.values[:d], self.values[d + 2 :]
        return np.concatenate(
            [
                (by_placed @ rotation.T * stretched).sum(axis=0)
                + prior_share * (log_stretch - log_stretch.mean()),
                [by_kernel.diagonal() @ noise],
                [np.vdot(by_decay, distance) * smoothness * (1 - smoothness)],
                (stretched.T @ by_placed).ravel()[: len(offsets)]
                + prior_share * _ROTATION_PRIOR * offsets,
            ]
        )
