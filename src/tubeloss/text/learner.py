"""Kernel ridge regression of a pair's score, whose prediction feeds the Tube networks."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from tubeloss.data.folds import Folds
from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.base import TubeModel
from tubeloss.learners.embedding import Embedding
from tubeloss.learners.kernel.design import Design
from tubeloss.learners.kernel.features import gaussian
from tubeloss.maths.checks import Floats
from tubeloss.maths.loss import Tube
from tubeloss.storage.records import stored
from tubeloss.text.pairs import Comparison, layout
from tubeloss.threads import Workers

logger = logging.getLogger(__name__)

# The sizes bound time and memory. The other settings were tuned on the STS Benchmark's development
# split, and on blocks of its training split.
_LANDMARKS = 1200
_MOST_ROWS = 40_000
_FOLDS = 5
_PENALTY = 1.0
_SHARPNESS = 0.3
# The variance of all summaries together, where each half of the details has 1.
_SUMMARY_VARIANCE = 2.0
_CHUNK_ROWS = 256


@stored("pair_kernel")
@dataclass(frozen=True)
class PairKernel:
    """Kernel ridge regression on how two texts differ and agree."""

    comparison: Comparison
    summaries: Embedding
    summary_weight: float
    spreads: Floats
    landmarks: Floats
    coefficients: Floats

    @property
    def encoded_width(self) -> int:
        n_details = self.landmarks.shape[1] - len(self.summaries.role)
        return int(layout(self.comparison)[1].start + n_details)

    def coordinates(self, X: Floats) -> Floats:
        summaries, details = (X[:, part] for part in layout(self.comparison))
        return np.column_stack(
            [
                details / np.repeat(self.spreads, details.shape[1] // 2),
                self.summaries.transform(summaries) * self.summary_weight,
            ]
        ).astype(np.float32)

    def features(self, X: Floats) -> Floats:
        similarity = gaussian(self.coordinates(X), self.landmarks, _SHARPNESS)
        summaries = self.summaries.transform(X[:, layout(self.comparison)[0]])
        return np.column_stack([similarity, summaries, np.ones(len(X))])


@stored("pair_tube")
@dataclass(frozen=True)
class PairTube:
    kernel: PairKernel
    network: TubeModel
    # The encoder's vectors for fixed sentences, to notice changed weights. None for a function.
    probe: Floats | None

    @property
    def r(self) -> float:
        return self.network.r

    def predict(self, X: Floats, workers: Workers) -> Tube:
        if len(X) == 0:
            return Tube(*np.empty((4, 0)))
        kernel = self.kernel
        if X.shape[1] != kernel.encoded_width:
            raise ValueError(
                "The encoder's vectors differ in size from those that this model was fitted with. "
                "Use the same encoder, or fit the model again."
            )
        predictions = workers.map_rows(
            lambda rows: kernel.features(rows) @ kernel.coefficients, X, _CHUNK_ROWS
        )
        return self.network.predict(_network_inputs(X, kernel.comparison, predictions), workers)


def fit_pair_kernel(
    rows: Rows, comparison: Comparison, folds: Folds, rng: np.random.Generator, workers: Workers
) -> tuple[PairKernel, Rows]:
    """Return the kernel model, and the networks' rows, whose predictions are out of fold."""
    logger.info("Fitting the kernel model")
    index = sample_of(rows.ordinary(np.arange(len(rows))), _MOST_ROWS, rng)
    kernel = _unfitted_kernel(rows.X[sample_of(index, _LANDMARKS, rng)], comparison)
    is_held = folds.masks(_FOLDS)
    design = Design.of(
        lambda i: kernel.features(rows.X[i]), index, rows.weight[index], is_held[index], workers
    )
    predictions = np.empty(len(rows))
    by_fold, predictions[index] = design.huber_ridge(rows.y[index], _penalty(kernel), workers)
    others = np.setdiff1d(np.arange(len(rows)), index)
    predictions[others] = workers.map_rows(
        lambda i: (kernel.features(rows.X[i]) @ by_fold)[is_held[i]], others, _CHUNK_ROWS
    )
    X = _network_inputs(rows.X, comparison, predictions)
    network_rows = replace(rows, X=X, categorical=np.zeros(X.shape[1], bool))
    return replace(kernel, coefficients=by_fold.mean(axis=1)), network_rows


def _unfitted_kernel(X: Floats, comparison: Comparison) -> PairKernel:
    """The rows of ``X`` become the landmarks, and set the scales."""
    summaries, details = (X[:, part] for part in layout(comparison))
    embedding = Embedding.fit(summaries, np.zeros(summaries.shape[1], bool))
    weight = float(np.sqrt(_SUMMARY_VARIANCE / len(embedding.role)))
    # Without a floor, details that never vary would swamp the rest with their rounding errors.
    spreads = np.sqrt([max(half.var(axis=0).sum(), 1e-4) for half in np.hsplit(details, 2)])
    kernel = PairKernel(comparison, embedding, weight, spreads, np.empty(0), np.empty(0))
    return replace(kernel, landmarks=kernel.coordinates(X))


def _penalty(kernel: PairKernel) -> Floats:
    landmarks = kernel.landmarks.astype(float)
    prior = gaussian(landmarks, landmarks, _SHARPNESS) + 1e-4 * np.eye(len(landmarks))
    return block_diag(_PENALTY * prior, np.eye(len(kernel.summaries.role)), 1e-6)


def _network_inputs(X: Floats, comparison: Comparison, predictions: Floats) -> Floats:
    return np.column_stack([X[:, layout(comparison)[0]], predictions])
