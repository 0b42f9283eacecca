"""Networks that read a window of values and give a tube for each step ahead."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tubeloss.data.rows import new_seed
from tubeloss.learners.base import LossSettings
from tubeloss.learners.networks.heads import IntervalNetwork
from tubeloss.learners.networks.stored import StoredNetwork
from tubeloss.learners.networks.trainer import (
    Examples,
    Schedule,
    choose_device,
    plain_torch,
    train,
)
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

_HIDDEN = 32
_STEP_HIDDEN = 24
# A longer window is read in patches of several values.
_LONGEST_SEQUENCE = 28


@stored("sequence_shape")
@dataclass(frozen=True)
class SequenceShape:
    body: str
    head: str
    lags: int
    h: int
    step_features: int

    def build(self, settings: LossSettings, seed: int) -> IntervalNetwork:
        cls = IntervalNetwork.kinds[self.head]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(SequenceBody(self, cls.outputs), 1, settings)


class SequenceBody(nn.Module):
    """From (1, origins, lags + h * step_features) to (1, origins * h, outputs)."""

    def __init__(self, shape: SequenceShape, outputs: int) -> None:
        super().__init__()
        self.shape = shape
        self.patch = -(-shape.lags // _LONGEST_SEQUENCE)
        if shape.body == "tcn":
            self.reader: nn.Module = _CausalConvolutions(self.patch, _HIDDEN)
        else:
            recurrent = {"lstm": nn.LSTM, "gru": nn.GRU}[shape.body]
            self.reader = recurrent(self.patch, _HIDDEN, batch_first=True)
        self.to_steps = nn.Linear(_HIDDEN, shape.h * _STEP_HIDDEN)
        self.from_features = nn.Linear(shape.step_features, _STEP_HIDDEN)
        self.last = nn.Linear(_STEP_HIDDEN, outputs)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def forward(self, x: Tensor) -> Tensor:
        lags, features = x[0].tensor_split([self.shape.lags], dim=1)
        patches = lags[:, self.shape.lags % self.patch :].reshape(len(lags), -1, self.patch)
        state = self.reader(patches)[0][:, -1]
        hidden = self.to_steps(state).view(-1, _STEP_HIDDEN)
        hidden = hidden + self.from_features(features.reshape(-1, self.shape.step_features))
        return self.last(nn.functional.silu(hidden))[None]


class _CausalConvolutions(nn.Module):
    """A temporal convolutional network, called as torch's recurrent layers are."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.first = nn.Conv1d(inputs, hidden, 1)
        self.layers = nn.ModuleList(nn.Conv1d(hidden, hidden, 3, dilation=d) for d in (1, 3, 9))

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        x = self.first(x.transpose(1, 2))
        for depth, layer in enumerate(self.layers):
            x = x + nn.functional.silu(layer(nn.functional.pad(x, (2 * 3**depth, 0))))
        return x.transpose(1, 2), None


@stored("sequence_tube")
@dataclass(frozen=True)
class SequenceTube(StoredNetwork):
    shape: SequenceShape
    level: float
    state: dict[str, Floats]

    @torch.no_grad()
    def predict(self, x: Floats) -> Floats:
        """Return the tubes in shape (origins, h, 4)."""
        tube = self._network.tube(torch.from_numpy(x).double()[None])
        return torch.stack(tube, dim=-1).view(len(x), -1, 4).numpy()

    def _untrained(self) -> IntervalNetwork:
        self._check_size(max(self.shape.h * _HIDDEN, self.shape.lags, self.shape.step_features))
        return self.shape.build(LossSettings(self.level, None, 0.0), 0)


def fit_sequence_tube(
    shape: SequenceShape,
    examples: Examples,
    split: tuple[Ints, Ints],
    schedule: Schedule,
    settings: LossSettings,
    rng: np.random.Generator,
    workers: Workers,
) -> SequenceTube:
    with plain_torch(workers.count):
        network = shape.build(settings, new_seed(rng))
        network.start_at(examples.y[examples.weight > 0])
        state = train(network, examples, [split], schedule, choose_device("auto"), rng)
    return SequenceTube(shape, settings.level, state)
