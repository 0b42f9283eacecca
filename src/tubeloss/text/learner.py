"""An ensemble of Tube networks on a pair's summaries and on a kernel model's prediction."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from tubeloss.data.folds import Folds
from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.base import TubeModel
from tubeloss.learners.embedding import Embedding
from tubeloss.learners.ridge import huber_ridge
from tubeloss.maths.checks import Floats
from tubeloss.maths.distances import distances
from tubeloss.maths.loss import Tube
from tubeloss.storage.records import stored
from tubeloss.text.pairs import DETAILS, SUMMARIES
from tubeloss.threads import Workers

logger = logging.getLogger(__name__)

# The kernel model's size bounds its time. Its shape was tuned on STS Benchmark's dev split.
_LANDMARKS = 2000
_MOST_ROWS = 20_000
_FOLDS = 10
_PENALTY = 1.0
_SHARPNESS = 0.3
_SUMMARY_WEIGHT = 0.1


@stored("pair_kernel")
@dataclass(frozen=True)
class PairKernel:
    """Kernel ridge regression on where two embeddings differ and agree."""

    summaries: Embedding
    spreads: Floats
    landmarks: Floats
    coefficients: Floats

    @property
    def encoded_width(self) -> int:
        return int(DETAILS.start + self.landmarks.shape[1] - len(self.summaries.role))

    def place(self, X: Floats) -> Floats:
        details = X[:, DETAILS]
        summaries = self.summaries.transform(X[:, SUMMARIES]) * _SUMMARY_WEIGHT
        return np.column_stack(
            [details / np.repeat(self.spreads, details.shape[1] // 2), summaries]
        ).astype(np.float32)

    def features(self, X: Floats) -> Floats:
        if X.shape[1] != self.encoded_width:
            raise ValueError(
                "The encoder's vectors have another size than when the model was fitted."
            )
        similarity = _similarity(self.place(X), self.landmarks)
        return np.column_stack(
            [similarity, self.summaries.transform(X[:, SUMMARIES]), np.ones(len(X))]
        )


@stored("pair_tube")
@dataclass(frozen=True)
class PairTube:
    kernel: PairKernel
    network: TubeModel
    # The encoder's `probe`, where the encoder is named and not held.
    probe: Floats | None

    @property
    def r(self) -> float:
        return self.network.r

    def predict(self, X: Floats, workers: Workers) -> Tube:
        if len(X) == 0:
            return Tube(*np.empty((4, 0)))
        return self.network.predict(self.inputs(X, workers), workers)

    def inputs(self, X: Floats, workers: Workers) -> Floats:
        """Return what the networks read."""
        kernel_prediction = workers.map_rows(
            lambda rows: self.kernel.features(rows) @ self.kernel.coefficients, X, 256
        )
        return np.column_stack([X[:, SUMMARIES], kernel_prediction])


def fit_pair_kernel(
    rows: Rows, folds: Folds, rng: np.random.Generator, workers: Workers
) -> tuple[PairKernel, Rows]:
    """Return the kernel model, and the networks' rows, whose predictions are out of fold."""
    logger.info("Fitting the kernel model")
    index = sample_of(rows.ordinary(np.arange(len(rows))), _MOST_ROWS, rng)
    train = rows.take(index)
    summaries = Embedding.fit(train.X[:, SUMMARIES], rows.categorical[SUMMARIES])
    spreads = np.array(
        [np.sqrt(half.var(axis=0).sum()) + 1e-12 for half in np.hsplit(train.X[:, DETAILS], 2)]
    )
    kernel = PairKernel(summaries, spreads, np.empty(0), np.empty(0))
    landmarks = kernel.place(train.X[sample_of(np.arange(len(train)), _LANDMARKS, rng)])
    kernel = replace(kernel, landmarks=landmarks)

    prior = _similarity(landmarks, landmarks) + 1e-4 * np.eye(len(landmarks))
    penalty = block_diag(_PENALTY * prior, np.eye(len(summaries.role)), 1e-6)
    is_held = folds.masks(_FOLDS)
    features = workers.map_rows(kernel.features, train.X, 256)
    by_fold = huber_ridge(features, train.y, train.weight, penalty, is_held[index])
    predictions = np.empty(is_held.shape)
    predictions[index] = features @ by_fold
    if len(others := np.setdiff1d(np.arange(len(rows)), index)):
        predictions[others] = workers.map_rows(
            lambda chunk: kernel.features(rows.X[chunk]) @ by_fold, others, 256
        )
    X = np.column_stack([rows.X[:, SUMMARIES], predictions[is_held]])
    return replace(kernel, coefficients=by_fold.mean(axis=1)), replace(
        rows, X=X, categorical=np.zeros(X.shape[1], bool)
    )


def _similarity(placed: Floats, landmarks: Floats) -> Floats:
    return np.exp(-_SHARPNESS * distances(placed, landmarks).astype(float) ** 2)
