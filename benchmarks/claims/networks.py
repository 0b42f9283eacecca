"""The baseline networks: tubeloss's body, trainer and calibration, with other losses."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import norm

from tubeloss import NeuralTubeRegressor
from tubeloss.learners.networks.heads import BoundsNetwork, PlainNetwork
from tubeloss.maths.loss import Tube


def pinball(error, quantile):
    return error * (quantile - (error < 0).to(error.dtype))


class Baseline(BoundsNetwork, kind="baseline"):
    """Trained and stopped on its own loss. It starts at the constant, equal-tailed bounds."""

    def __init__(self, body, members, settings):
        super().__init__(body, members, settings)
        self.miss = 1 - settings.level
        self.register_buffer(
            "tails", torch.tensor([self.miss / 2, 1 - self.miss / 2]).repeat(members, 1, 1)
        )

    def start_at(self, y):
        self.start[:] = torch.tensor(np.quantile(y, [self.miss / 2, 1 - self.miss / 2]))

    @abstractmethod
    def losses(self, x, y):
        """Return one loss a member."""

    def bounds(self, x):
        return self.start + self.body(x)

    def backward(self, batch):
        self.losses(batch.x, batch.y).sum().backward()

    def score(self, batch):
        return self.losses(batch.x, batch.y)


class TwoHeads(Baseline, kind="two heads"):
    outputs, sides = 2, slice(0, 2)

    def losses(self, x, y):
        return pinball(y[..., None] - self.bounds(x), self.tails)[..., self.sides].mean(dim=(1, 2))

    def backward(self, batch):
        # By hand, as ours is, so that the times compare.
        raw = self.body(batch.x)
        with torch.no_grad():
            is_below = batch.y[..., None] < raw + self.start[..., self.sides]
            gradient = (is_below.float() - self.tails[..., self.sides]) / raw.shape[1]
        raw.backward(gradient)


class LowerQuantile(TwoHeads, kind="lower quantile"):
    outputs, sides = 1, slice(0, 1)

    def review(self, batch):
        pass

    def tube(self, x):
        return (self.bounds(x)[..., self.sides.start],) * 4


class UpperQuantile(LowerQuantile, kind="upper quantile"):
    outputs, sides = 1, slice(1, 2)


class SQR(Baseline, kind="SQR"):
    outputs, extra_inputs = 1, 1

    def at(self, x, quantile):
        position = ((quantile - 0.5) * math.sqrt(12)).expand(*x.shape[:2], 1)
        return self.body(torch.cat([x, position], dim=-1))

    def bounds(self, x):
        return torch.cat([self.at(x, tail) for tail in self.tails.split(1, dim=-1)], dim=-1)

    def losses(self, x, y):
        return pinball(y[..., None] - self.bounds(x), self.tails).mean(dim=(1, 2))

    def backward(self, batch):
        quantile = torch.rand_like(batch.y)[..., None]
        error = batch.y[..., None] - self.at(batch.x, quantile)
        pinball(error, quantile).mean(dim=(1, 2)).sum().backward()


class RQR(Baseline, kind="RQR"):
    outputs = 2

    def losses(self, x, y):
        return pinball((y[..., None] - self.bounds(x)).prod(dim=-1), self.settings.level).mean(
            dim=1
        )


class QD(Baseline, kind="QD"):
    outputs, softness, penalty = 2, 160.0, 0.1

    def losses(self, x, y):
        lower, upper = self.bounds(x).unbind(-1)
        inside = ((lower <= y) & (y <= upper)).to(y.dtype)
        width = ((upper - lower) * inside).sum(dim=1) / (inside.sum(dim=1) + 1e-3)
        soft = torch.sigmoid(self.softness * (upper - y)) * torch.sigmoid(
            self.softness * (y - lower)
        )
        shortfall = (self.settings.level - soft.mean(dim=1)).clamp_min(0)
        rows = min(y.shape[1], 128)  # The training batch, so that held-out scores weigh alike.
        return width + self.penalty * rows / (self.miss * self.settings.level) * shortfall**2


class HTS(Baseline, kind="HTS"):
    outputs, components = 2, 1

    def mixture(self, x):
        raw = self.body(x)
        mean, log_sd, logits = raw.tensor_split([self.components, 2 * self.components], dim=-1)
        # Components start apart, or they would stay equal.
        mean = mean + torch.arange(self.components) - (self.components - 1) / 2
        log_share = logits.log_softmax(-1) if self.components > 1 else torch.zeros_like(mean)
        return mean, log_sd.clamp(-9, 9), log_share

    def losses(self, x, y):
        mean, log_sd, log_share = self.mixture(x)
        log_density = -0.5 * ((y[..., None] - mean) / log_sd.exp()) ** 2 - log_sd
        return -(log_density + log_share).logsumexp(dim=-1).mean(dim=1)

    def bounds(self, x):
        mean, log_sd, log_share = (values[..., None] for values in self.mixture(x))
        ends = mean + log_sd.exp() * torch.tensor([-1, 1]) * norm.isf(self.miss / 2)
        low, high = ends.amin(dim=-2), ends.amax(dim=-2)
        for _ in range(30 if self.components > 1 else 0):
            middle = (low + high) / 2
            below = log_share.exp() * torch.special.ndtr(
                (middle[..., None, :] - mean) / log_sd.exp()
            )
            is_low = below.sum(dim=-2) < self.tails
            low, high = torch.where(is_low, middle, low), torch.where(is_low, high, middle)
        return low


class MDN(HTS, kind="MDN"):
    outputs, components = 9, 3


class LinearPenalty(PlainNetwork, kind="linear penalty"):
    """The plain Tube network as descent leaves it, so that only the penalty sets its coverage."""

    checks = 0

    def settle(self, standard, weight):
        pass

    def score(self, batch):
        self.checks += 1  # The latest state is always the best.
        return torch.full((len(batch.y),), -float(self.checks))


class QuadraticPenalty(LinearPenalty, kind="quadratic penalty"):
    """`delta` weighs half the squared width, scaled to pull alike on the clean data's tube."""

    def start_at(self, y):
        super().start_at(y)
        # The 90% width of normal noise, from quartiles, which outliers barely move.
        self.clean_width = 2.44 * np.ptp(np.quantile(y, [0.25, 0.75]))

    def backward(self, batch):
        bounds = self.bounds(batch.x)
        width = bounds.diff(dim=-1)[..., 0]
        # `loss` holds the linear penalty already.
        penalty = self.settings.delta * (width**2 / (2 * self.clean_width) - width)
        ((self.loss(bounds, batch.y) + penalty.sum()) / batch.y.shape[1]).backward()


@dataclass(frozen=True)
class Pair:
    """Bounds from two models, one for each."""

    lower: object
    upper: object
    thinnest: float = 0.0
    r = 0.5

    def predict(self, X, workers):
        ends = [self.lower.predict(X, workers).split, self.upper.predict(X, workers).split]
        middle = np.mean(ends, axis=0)
        half = np.maximum(np.ptp(ends, axis=0), self.thinnest) / 2
        return Tube(middle - half, middle, middle + half, middle)


def paired(first, second, X, workers):
    """Join two learners' results. The rows reported only size the grid, and are not held out."""
    tube = Pair(first.model, second.model).predict(X[first.rows], workers)
    model = Pair(first.model, second.model, 0.1 * np.median(tube.upper - tube.lower))
    return first._replace(model=model, tube=tube)


class BaselineRegressor(NeuralTubeRegressor):
    """`preset` names the baseline."""

    def _learn(self, sample, settings, rng, workers):
        torch.manual_seed(self.random_state)
        if self.preset != "QRNN":
            return self._train(self.preset, sample, settings, rng, workers)
        sides = ("lower quantile", "upper quantile")
        fits = [self._train(side, sample, settings, rng, workers) for side in sides]
        return paired(*fits, sample.rows.X, workers)
