"""`model="lstm"`, `"gru"` and `"tcn"`: both bounds from one network, on the shared trainer."""

from dataclasses import dataclass

import numpy as np

from tubeloss.data.rows import sample_of
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.learners.embedding import Embedding
from tubeloss.learners.networks.sequences import SequenceShape, SequenceTube, fit_sequence_tube
from tubeloss.learners.networks.trainer import Examples, Schedule, plain_torch
from tubeloss.maths.checks import Floats
from tubeloss.maths.loss import Tube
from tubeloss.maths.shift import equal_tail_tube
from tubeloss.series.cases import Cases, TrainingCases
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

_HEAD = "centred"
_MOST_CASES = 400_000
_STOPPING_SHARE = 0.25
_PLAIN_TUBE = np.array([-2.0, 0.0, 2.0, 0.0])
# This many late origins calibrate 95% to within about a point.
_ENOUGH_LATE = 1000


@stored("network_refiner")
@dataclass(frozen=True)
class NetworkRefiner:
    """The network's tube counts for the share ``belief``, and a plain one for the rest."""

    embedding: Embedding
    network: SequenceTube
    belief: float

    @property
    def r(self) -> float:
        return self.network.r

    def predict(self, cases: Cases, workers: Workers) -> Tube:
        def predict(origins: np.ndarray) -> Floats:
            return self.network.predict(_inputs(cases.take(origins), self.embedding))

        with plain_torch(1):
            tubes = workers.map_rows(predict, np.arange(len(cases.X)), 256)
        return Tube(*np.moveaxis(_PLAIN_TUBE + self.belief * (tubes - _PLAIN_TUBE), -1, 0))


def fit_network_refiner(
    body: str,
    training: TrainingCases,
    settings: LossSettings,
    rng: np.random.Generator,
    workers: Workers,
) -> Learned:
    """Train on the earlier errors, and return the tubes of the later ones."""
    h = training.y.shape[1]
    ticks = training.ticks[:, None] + np.arange(h)
    late_share = np.clip(_ENOUGH_LATE * h**0.25 / len(ticks), 0.2, 0.5)
    is_late = ticks > np.quantile(ticks[training.known], 1 - late_share)
    is_early = training.known & ~is_late
    origins = sample_of(np.flatnonzero(is_early.any(axis=1)), _MOST_CASES // h, rng)
    cases, known = training.cases.take(origins), is_early[origins]
    if settings.r is None and training.equal_tails:
        errors = training.y[is_early]
        settings = settings._replace(
            r=equal_tail_tube(errors, settings.level, 0, np.ones(len(errors))).r
        )
    sample = cases.X[known]
    embedding = Embedding.fit(sample[:: 1 + len(sample) // 20_000], cases.categorical)
    x = workers.map_rows(lambda i: _inputs(cases.take(i), embedding), np.arange(len(origins)), 256)
    # Training stops on the latest origins, never on random ones.
    order = np.argsort(training.ticks[origins], kind="stable")
    cut = max(1, int(len(order) * (1 - _STOPPING_SHARE)))
    split = order[:cut], order[min(cut, len(order) - 1) :]
    y = np.where(known, training.y[origins], 0).clip(-100, 100)
    shape = SequenceShape(body, _HEAD, cases.lags.shape[1], h, len(embedding.role))
    steps = int(np.clip(8 * np.sqrt(known.sum()), 150, 2000))
    schedule = Schedule(steps, batch_size=64, learning_rate=0.005, weight_decay=0.1)
    examples = Examples(x, y, known * 1.0, known * 1.0)
    network = fit_sequence_tube(shape, examples, split, schedule, settings, rng, workers)
    refiner = NetworkRefiner(embedding, network, 0.4 if training.has_few_errors else 1.0)
    is_held = training.known & (is_late | ~is_late[training.known].any())
    late = is_held.any(axis=1)
    tube = np.array(refiner.predict(training.cases.take(late), workers))[:, is_held[late]]
    return Learned(refiner, np.flatnonzero(is_held), Tube(*tube))


def _inputs(cases: Cases, embedding: Embedding) -> Floats:
    """One row an origin: its recent values, then each step's features."""
    by_step = embedding.transform(cases.X.reshape(-1, cases.X.shape[2])).reshape(len(cases.X), -1)
    return np.column_stack([np.arcsinh(cases.lags / 2), by_step]).astype(np.float32)
