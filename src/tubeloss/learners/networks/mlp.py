"""The learner of `NeuralTubeRegressor`: an ensemble of MLPs on a table's rows."""

import logging
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from tubeloss.data.folds import Folds
from tubeloss.data.rows import Rows, new_seed, sample_of
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.learners.embedding import Embedding
from tubeloss.learners.networks.bodies import BatchedMLP
from tubeloss.learners.networks.heads import IntervalNetwork
from tubeloss.learners.networks.stored import StoredNetwork
from tubeloss.learners.networks.trainer import Examples, Schedule, plain_torch, train
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.loss import Tube
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

logger = logging.getLogger(__name__)

NETWORK_LEVELS = 100
_CROSS_FOLDS = 5
_STOPPING_FOLDS = 7
_CHUNK = 2048
_MOST_REPORTED = 20_000


@stored("mlp_tube")
@dataclass(frozen=True)
class MLPTube(StoredNetwork):
    embedding: Embedding
    unit: float
    kind: str
    hidden: tuple[int, ...]
    level: float
    state: dict[str, Floats]

    def predict(self, X: Floats, workers: Workers) -> Tube:
        with plain_torch(1):
            return Tube(*workers.map_rows(lambda rows: self.by_member(rows).mean(0), X, _CHUNK).T)

    @torch.no_grad()
    def by_member(self, X: Floats) -> Floats:
        """Return the tubes in shape (members, rows, 4)."""
        x = torch.from_numpy(self.embedding.transform(X)).expand(len(self.state["r"]), -1, -1)
        return torch.stack(self._network.tube(x), dim=-1).numpy() * self.unit

    def _untrained(self) -> IntervalNetwork:
        inputs, members = len(self.embedding.role), len(self.state["r"])
        self._check_size(members * sum(max(a * b, 1) for a, b in pairwise([inputs, *self.hidden])))
        return _build(
            self.kind, inputs, self.hidden, members, LossSettings(self.level, None, 0.0), 0
        )


@dataclass(frozen=True)
class MLPLearner:
    kind: str
    hidden: tuple[int, ...]
    members: int
    schedule: Schedule
    device: torch.device

    def fit(
        self,
        rows: Rows,
        folds: Folds,
        is_cross: bool,
        settings: LossSettings,
        rng: np.random.Generator,
        workers: Workers,
    ) -> Learned:
        """With ``is_cross``, each fold gets its own members, which neither train nor stop on it."""
        logger.info("Training the network")
        everything = np.arange(len(rows))
        sample = rows.take(sample_of(rows.ordinary(everything), 10_000, rng))
        embedding = Embedding.fit(sample.X, rows.categorical, NETWORK_LEVELS)
        unit = float(np.abs(sample.y).mean()) or 1.0
        outer = folds.splits(_CROSS_FOLDS) if is_cross else [(everything, everything[:0])]
        splits = [split for usable, _ in outer for split in self._stopping_splits(folds, usable)]
        x = workers.map_rows(lambda X: embedding.transform(X).astype(np.float32), rows.X)
        examples = Examples(x, rows.y / unit, rows.weight, rows.typical_weight)
        with plain_torch(workers.count):
            network = _build(
                self.kind, x.shape[1], self.hidden, len(splits), settings, new_seed(rng)
            )
            network.start_at(sample.y / unit)
            state = train(network, examples, splits, self.schedule, self.device, rng)
            model = MLPTube(embedding, unit, self.kind, self.hidden, settings.level, state)
            if is_cross:
                return _held_out(model, rows, [held for _, held in outer], self.members)
            stopped_on = [held for _, held in splits[:_STOPPING_FOLDS]]
            return _held_out(
                model, rows, [sample_of(i, _MOST_REPORTED, rng) for i in stopped_on], 1
            )

    def _stopping_splits(self, folds: Folds, usable: Ints) -> list[tuple[Ints, Ints]]:
        """Members stop on different rows, so that together they train on all of them."""
        splits = Folds(folds.ids[usable]).splits(_STOPPING_FOLDS)
        chosen = (splits[member % len(splits)] for member in range(self.members))
        return [(usable[rest if len(rest) else held], usable[held]) for rest, held in chosen]


def _build(
    kind: str, inputs: int, hidden: tuple[int, ...], members: int, settings: LossSettings, seed: int
) -> IntervalNetwork:
    cls = IntervalNetwork.kinds[kind]
    sizes = [inputs + cls.extra_inputs, *hidden, cls.outputs]
    return cls(BatchedMLP(members, sizes, torch.Generator().manual_seed(seed)), members, settings)


def _held_out(model: MLPTube, rows: Rows, folds: list[Ints], members_each: int) -> Learned:
    def predict(fold: int) -> Floats:
        own = slice(fold * members_each, (fold + 1) * members_each)
        return Workers().map_rows(lambda X: model.by_member(X)[own].mean(0), rows.X[folds[fold]])

    tubes = np.concatenate([predict(fold) for fold in range(len(folds))])
    positions, first = np.unique(np.concatenate(folds), return_index=True)
    return Learned(model, positions, Tube(*tubes[first].T), generalises=True)
