"""What a network's outputs mean, how they are trained, and how they are judged."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tubeloss.learners.base import LossSettings
from tubeloss.learners.bounds.centred_outputs import (
    LOG_RANGE,
    output_gradient,
    read_outputs,
    tube_of_outputs,
)
from tubeloss.maths.checks import Floats
from tubeloss.maths.loss import split_point
from tubeloss.maths.shift import ConstantTube, constant_tube
from tubeloss.torch import TubeLoss, middle_and_reach, ordered_bounds

_THINNEST = 0.1
# With this many held-out rows, the log of the stretch fitted on them is shrunk by half.
_STRETCH_PRIOR_ROWS = 100
# The weight of the Tube loss, where the centre's loss has 1.
_TUBE_WEIGHT = 0.3


class Batch(NamedTuple):
    """Each member's own rows: ``x`` is (members, rows, ...), the others (members, rows)."""

    x: Tensor
    y: Tensor
    weight: Tensor


class IntervalNetwork(nn.Module, ABC):
    """A body, and the meaning of its outputs. Each tensor of its state has a row a member."""

    kinds: ClassVar[dict[str, type["IntervalNetwork"]]] = {}
    kind: ClassVar[str]
    outputs: ClassVar[int]
    extra_inputs: ClassVar[int] = 0
    r: Tensor
    mean: Tensor

    def __init_subclass__(cls, kind: str, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.kind = kind
        cls.kinds[kind] = cls

    def __init__(self, body: nn.Module, members: int, settings: LossSettings) -> None:
        super().__init__()
        self.body, self.settings = body, settings
        self.register_buffer("r", torch.full((members, 1), settings.r or 0.5))
        self.register_buffer("mean", torch.zeros(members, 1))

    def start_at(self, y: Floats) -> None:
        """Set the first tube from the targets, before any training."""

    @abstractmethod
    def backward(self, batch: Batch) -> None:
        """Accumulate the gradient of the members' summed, mean losses."""

    @abstractmethod
    def tube(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the lower bound, split point, upper bound and mean."""

    @abstractmethod
    def review(self, batch: Batch) -> None:
        """Refit, on training rows, whatever gradients do not train."""

    def score(self, batch: Batch) -> Tensor:
        """Judge each member on held-out rows; lower is better.

        The Tube loss jumps at the split point, so it cannot be used. This stretches the tube to
        the level, and takes the mean of its width and its interval score.
        """
        lower, split, upper, _ = self.tube(batch.x)
        width = (upper - lower).abs()
        half = torch.where(batch.y < split, split - lower, upper - split).clamp_min(1e-9)
        distance = (batch.y - split).abs()
        scores = (distance / half).where(batch.weight > 0, torch.nan)
        stretch = scores.nanquantile(self.settings.level, dim=1, keepdim=True).nan_to_num(1.0)
        # A stretch fitted on few rows would hide an overfitted, thin tube.
        stretch = stretch ** (batch.y.shape[1] / (batch.y.shape[1] + _STRETCH_PRIOR_ROWS))
        miss = (distance - stretch * half).clamp_min(0)
        return ((stretch * width + miss / (1 - self.settings.level)) * batch.weight).mean(dim=1)


class BoundsNetwork(IntervalNetwork, kind="bounds"):
    """A network that gives nothing but two bounds."""

    start: Tensor
    thinnest: Tensor
    offsets: Tensor

    def __init__(self, body: nn.Module, members: int, settings: LossSettings) -> None:
        super().__init__(body, members, settings)
        self.register_buffer("start", torch.zeros(members, 1, 2))
        self.register_buffer("thinnest", torch.zeros(members, 1))
        self.register_buffer(
            "offsets", torch.tensor([0.0, 0.0, 1.0]) - self.r[..., None] * torch.tensor([1, 0, 1])
        )

    @abstractmethod
    def bounds(self, x: Tensor) -> Tensor: ...

    def tube(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        split, width = self._read(x)
        lower, middle, upper = (split + offset * width for offset in self.offsets.unbind(-1))
        return lower, middle, upper, split + self.mean * width

    def review(self, batch: Batch) -> None:
        self.thinnest.zero_()
        split, width = self._read(batch.x)
        # Calibration stretches by a factor, which a tube pinched to nothing would blow up.
        self.thinnest.copy_(_THINNEST * width.median(dim=1, keepdim=True).values + 1e-9)
        width = width.maximum(self.thinnest)
        self.mean.copy_(_ratio_of_totals(batch.y - split, width, batch.weight))
        self.settle((batch.y - split) / width, batch.weight)

    def settle(self, standard: Tensor, weight: Tensor) -> None:
        """Adjust ``offsets``, given the targets in widths from the split point."""

    def _read(self, x: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper = self.bounds(x).aminmax(dim=-1)
        return split_point(lower, upper, self.r), (upper - lower).maximum(self.thinnest)


class PlainNetwork(BoundsNetwork, kind="plain"):
    """The paper's network: two outputs, trained on the Tube loss alone."""

    outputs = 2

    def __init__(self, body: nn.Module, members: int, settings: LossSettings) -> None:
        super().__init__(body, members, settings)
        self.loss = TubeLoss(settings.level, settings.r or 0.5, settings.delta, reduction="sum")

    def start_at(self, y: Floats) -> None:
        self.start[:] = torch.tensor(middle_and_reach(y))

    def bounds(self, x: Tensor) -> Tensor:
        return self.start[..., :1] + self.start[..., 1:] * ordered_bounds(self.body(x))

    def backward(self, batch: Batch) -> None:
        self.loss(self.bounds(batch.x), batch.y, batch.weight / batch.y.shape[1]).backward()

    def settle(self, standard: Tensor, weight: Tensor) -> None:
        """Move the whole tube to where the mean gradient is zero; descent only wanders near it."""
        for member, tube in enumerate(
            _constant_tubes(standard, weight, self.settings._replace(r=self.loss.r))
        ):
            self.offsets[member, 0] = torch.tensor(tube[:3])


class CentredNetwork(IntervalNetwork, kind="centred"):
    """Outputs for a centre, a log scale, and the log stretch of each half of the tube.

    The centre has a Huber loss, which finds a location far sooner than the Tube loss. The
    halves follow the Tube gradient about a split point that they cannot move.
    """

    outputs = 4
    start: Tensor

    def __init__(self, body: nn.Module, members: int, settings: LossSettings) -> None:
        super().__init__(body, members, settings)
        # The split point and both half-widths of the constant tube, in scales.
        self.register_buffer("start", torch.ones(members, 1, 3))

    def backward(self, batch: Batch) -> None:
        raw = self.body(batch.x)
        # Dozens of tiny operations, which NumPy runs several times faster than torch.
        outputs, start, y, weight = (
            values.numpy(force=True) for values in (raw, self.start, batch.y, batch.weight)
        )
        gradient = output_gradient(outputs, start, y, weight, self.settings, _TUBE_WEIGHT)
        raw.backward(torch.from_numpy(gradient).to(raw.device))

    def tube(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return tube_of_outputs(self.body(x), self.start, self.mean, torch.exp)

    def review(self, batch: Batch) -> None:
        raw = self.body(batch.x)
        centre, scale, _, _ = read_outputs(raw, self.start, torch.exp)
        self.mean.copy_(_ratio_of_totals(batch.y - centre, scale, batch.weight))
        drift = raw[..., 2:].mean(dim=1).clamp(-LOG_RANGE, LOG_RANGE).exp().cpu().numpy()
        for member, tube in enumerate(
            _constant_tubes((batch.y - centre) / scale, batch.weight, self.settings)
        ):
            # The stretches only vary the halves; their typical size is the constant tube's.
            self.start[member, 0] = torch.tensor(tube.as_start() / np.r_[1, drift[member]])
            self.r[member] = tube.r


def _constant_tubes(standard: Tensor, weight: Tensor, settings: LossSettings) -> list[ConstantTube]:
    members = zip(standard.cpu().numpy(), weight.cpu().double().numpy() + 1e-12, strict=True)
    return [constant_tube(sample, *settings, weights) for sample, weights in members]


def _ratio_of_totals(top: Tensor, bottom: Tensor, weight: Tensor) -> Tensor:
    return ((top * weight).sum(dim=1) / (bottom * weight).sum(dim=1).clamp_min(1e-20))[:, None]
