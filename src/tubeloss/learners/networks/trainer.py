"""Train all members of an ensemble at once, each on its own rows and stopped on its own."""

import copy
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from tubeloss.data.rows import sample_of
from tubeloss.learners.networks.heads import Batch, IntervalNetwork
from tubeloss.maths.checks import Floats, Ints

# Held-out rows are scored this often in a fit, which ends after `_PATIENCE` without progress.
_CHECKS = 30
_PATIENCE = 8
_CHECK_ROWS = 3000
_WARM_UP = 0.05
_AVERAGE_EVERY = 4


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.02


class Examples(NamedTuple):
    """All rows, with one target or several each.

    ``typical`` is the weight with outliers at zero, for early stopping and the constants.
    """

    x: Floats
    y: Floats
    weight: Floats
    typical: Floats


def choose_device(device: str) -> torch.device:
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ValueError(
            f"device must be 'auto' or one that works here; got {device!r}."
        ) from error


@contextmanager
def plain_torch(threads: int) -> Iterator[None]:
    """Set aside the caller's default type and device, autocast and inference mode."""
    before = torch.get_num_threads(), torch.get_default_dtype()
    torch.set_num_threads(threads)
    torch.set_default_dtype(torch.float32)
    try:
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            # A device context slows every torch call, so it is entered only if needed.
            if torch.get_default_device().type != "cpu":
                stack.enter_context(torch.device("cpu"))
            for device in filter(torch.is_autocast_enabled, ["cpu", "cuda"]):
                stack.enter_context(torch.autocast(device, enabled=False))
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.set_default_dtype(before[1])


@torch.enable_grad()
def train(
    network: IntervalNetwork,
    examples: Examples,
    splits: list[tuple[Ints, Ints]],
    schedule: Schedule,
    device: torch.device,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """Return the state of ``network``, each member as it was at its best on its held-out rows.

    A moving average of the weights is scored and kept. The untrained network is a candidate too.
    """
    x, y, weight, typical = (
        torch.tensor(values, dtype=torch.float32, device=device) for values in examples
    )

    def batch(index: Tensor, weights: Tensor) -> Batch:
        return Batch(x[index], y[index].flatten(1), weights[index].flatten(1))

    check_rows = min(_CHECK_ROWS, 10 * _CHECK_ROWS // y[0].numel())
    seen, held = (
        batch(_padded([sample_of(rows, check_rows, rng) for rows in side]).to(device), typical)
        for side in zip(*splits, strict=True)
    )
    network.to(device)
    best = _EarlyStopping(network)
    live, averaged = list(network.parameters()), list(best.averaged.parameters())
    optimiser = torch.optim.AdamW(
        live, schedule.learning_rate, (0.9, 0.99), weight_decay=schedule.weight_decay, fused=True
    )
    average = get_ema_multi_avg_fn(0.85)  # type: ignore[no-untyped-call]
    stride = math.ceil(schedule.steps / _CHECKS)
    for first in range(0, schedule.steps, stride):
        if best.check(network, seen, held) >= _PATIENCE:
            break
        steps = range(first, min(first + stride, schedule.steps))
        order = _batches([rows for rows, _ in splits], len(steps), schedule.batch_size, rng)
        for step, index in zip(steps, order.to(device), strict=True):
            optimiser.param_groups[0]["lr"] = schedule.learning_rate * _warm_up_and_cosine(
                step / schedule.steps
            )
            optimiser.zero_grad()
            network.backward(batch(index, weight))
            optimiser.step()
            if step % _AVERAGE_EVERY == 0:
                average(averaged, live, step)
    else:
        best.check(network, seen, held)
    return {name: values.cpu().numpy() for name, values in best.state.items()}


class _EarlyStopping:
    def __init__(self, network: IntervalNetwork) -> None:
        self.averaged = copy.deepcopy(network)
        self.state = copy.deepcopy(network.state_dict())
        self.scores = torch.full_like(network.r[:, 0], torch.inf)
        self.checks_since_progress = 0

    @torch.no_grad()
    def check(self, network: IntervalNetwork, seen: Batch, held: Batch) -> int:
        """Keep the members that have improved; return the checks since any last did."""
        self.averaged.review(seen)
        for buffer, reviewed in zip(network.buffers(), self.averaged.buffers(), strict=True):
            buffer.copy_(reviewed)
        scores = self.averaged.score(held)
        improved = scores < self.scores
        self.scores[improved] = scores[improved]
        for name, values in self.averaged.state_dict().items():
            # A lone member's layers need no member axis.
            members = improved if len(improved) > 1 else improved.expand(len(values))
            self.state[name][members] = values[members]
        self.checks_since_progress = 0 if improved.any() else self.checks_since_progress + 1
        return self.checks_since_progress


def _warm_up_and_cosine(progress: float) -> float:
    return min(1.0, 0.1 + progress / _WARM_UP) * (1 + math.cos(math.pi * progress)) / 2


def _padded(rows: list[Ints]) -> Tensor:
    size = max(map(len, rows))
    return torch.from_numpy(np.stack([np.resize(index, size) for index in rows]))


def _batches(rows: list[Ints], steps: int, size: int, rng: np.random.Generator) -> Tensor:
    """Return row numbers of shape (steps, members, size), drawn in whole shuffled passes."""
    size = min(size, max(map(len, rows)))
    needed = steps * size

    def draw(index: Ints) -> Ints:
        if len(index) > needed:
            return rng.choice(index, needed, replace=False)
        passes = np.tile(index, (needed // len(index) + 1, 1))
        return rng.permuted(passes, axis=1).ravel()[:needed]

    return torch.from_numpy(np.stack([draw(index).reshape(steps, size) for index in rows], axis=1))
