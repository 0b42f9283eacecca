"""Rows as features whose inner products are a kernel: exact on few rows, Nystrom on many."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.embedding import Embedding
from tubeloss.learners.ridge import best_penalty
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored

KERNELS = ("rbf", "linear", "poly")
_BANDWIDTHS = 2.0 ** np.arange(-4, 3)
_PILOT_ROWS = 3000
_PILOT_LANDMARKS = 150
_MOST_MAGNIFICATION = 1000
KERNEL_LEVELS = 50


@stored("kernel")
@dataclass(frozen=True)
class Kernel:
    """A kernel between rows and fixed landmarks, on standardised features."""

    name: str
    degree: int
    bandwidth: float
    embedding: Embedding
    landmarks: Floats

    def __call__(self, X: Floats) -> Floats:
        return self.between(self.embedding.transform(X))

    def between(self, Z: Floats) -> Floats:
        if self.name == "rbf":
            return gaussian(Z, self.landmarks, 0.5 / self.bandwidth**2)
        products = Z @ self.landmarks.T / self.bandwidth**2
        return products if self.name == "linear" else ((1 + products) / 2) ** self.degree

    def basis(self) -> Floats:
        """Return the matrix that turns kernel values into features, less the null directions."""
        values, vectors = np.linalg.eigh(self.between(self.landmarks))
        kept = values > 1e-10 * values[-1] + 1e-300
        return vectors[:, kept] / np.sqrt(values[kept])

    def feature_map(self, basis: Floats) -> Callable[[Floats], Floats]:
        """Return the function from rows to a column of ones and their features."""
        lengths = np.linalg.norm(basis, axis=0)
        # Single precision takes half the time, but a weak direction would magnify its rounding.
        is_robust = lengths.max(initial=0) < _MOST_MAGNIFICATION * lengths.min(initial=np.inf)
        padded = np.pad(basis, [(0, 0), (1, 0)]).astype(np.float32 if is_robust else float)

        def features(X: Floats) -> Floats:
            values = self(X).astype(padded.dtype, copy=False) @ padded
            values[:, 0] = 1
            return values

        return features


def gaussian(A: Floats, B: Floats, sharpness: float) -> Floats:
    """Return ``exp(-sharpness * distance**2)`` between rows, in place and without a square root."""
    exponent = (2 * sharpness * A) @ B.T
    exponent -= sharpness * np.einsum("ij,ij->i", A, A)[:, None]
    exponent -= sharpness * np.einsum("ij,ij->i", B, B)
    return np.exp(np.minimum(exponent, 0, out=exponent), out=exponent)


def choose_kernel(
    rows: Rows,
    independent: Ints,
    name: str,
    degree: int,
    bandwidth: float | None,
    landmarks: int,
    rng: np.random.Generator,
) -> Kernel:
    """Place the landmarks and, if none is given, pick the bandwidth by marginal likelihood."""
    usable = rows.ordinary(np.arange(len(rows)))
    pilot = rows.take(sample_of(independent, _PILOT_ROWS, rng))
    embedding = Embedding.fit(
        rows.X[sample_of(usable, 10_000, rng)],
        rows.categorical,
        KERNEL_LEVELS,
        is_linear=name != "rbf",
    )
    points = embedding.transform(rows.X[sample_of(usable, landmarks, rng)])
    radius = float(np.sqrt((points**2).sum(axis=1).mean())) or 1.0
    kernel = Kernel(name, degree, bandwidth or radius, embedding, points)
    if bandwidth or name != "rbf":
        return kernel
    few = points[sample_of(np.arange(len(points)), _PILOT_LANDMARKS, rng)]
    Z, y = embedding.transform(pilot.X), pilot.y - np.average(pilot.y, weights=pilot.weight)

    def cost(factor: float) -> float:
        trial = replace(kernel, bandwidth=factor * radius, landmarks=few)
        return best_penalty(trial.between(Z) @ trial.basis(), y, pilot.weight)[1]

    return replace(kernel, bandwidth=float(min(_BANDWIDTHS, key=cost) * radius))
