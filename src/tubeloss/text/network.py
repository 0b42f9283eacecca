"""Small Tube networks around the kernel model's prediction.

They are in NumPy: importing torch takes more memory than the encoder does.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from tubeloss.data.folds import Folds
from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.learners.bounds.centred_outputs import output_gradient, read_outputs, tube_of_outputs
from tubeloss.learners.embedding import Embedding
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.loss import Tube
from tubeloss.maths.shift import constant_tube, equal_tail_tube
from tubeloss.storage.records import require, stored
from tubeloss.threads import Workers

logger = logging.getLogger(__name__)

_FOLDS = 5
_HIDDEN = 32
_BATCH_ROWS = 128
_LEARNING_RATE = 0.01
# The weight penalty, in rows, is this over the number of pairs, kept within the limits. So a few
# hundred pairs give a nearly constant tube.
_RIDGE, _RIDGE_LIMITS = 35_000, (5, 100)
# The Tube loss's weight is high, as a score's skew reverses from one end of its range to the other.
_TUBE_WEIGHT = 2.0
_CHUNK_ROWS = 512


@stored("pair_network")
@dataclass(frozen=True)
class PairNetwork:
    """An ensemble of MLPs. Every array has the member as its first axis.

    Inputs are held within ``ranges``, or texts of another kind could get any width at all.
    With ``is_residual``, the outputs are relative to the last input.
    """

    ranges: Floats
    embedding: Embedding
    weights: list[Floats]
    biases: list[Floats]
    start: Floats
    mean: Floats
    unit: float
    is_residual: bool
    r: float

    def check(self) -> None:
        arrays = [*self.weights, *self.biases, self.start, self.mean[..., None]]
        require({(each.ndim, len(each)) for each in arrays} == {(3, len(self.mean))}, "a network")

    def predict(self, X: Floats, workers: Workers) -> Tube:
        return Tube(*workers.map_rows(lambda rows: self.by_member(rows).mean(0), X, _CHUNK_ROWS).T)

    def by_member(self, X: Floats) -> Floats:
        """Return the tubes in shape (members, rows, 4)."""
        tubes = np.stack(tube_of_outputs(self.outputs(X), self.start, self.mean), axis=-1)
        return tubes * self.unit + X[:, -1:] * self.is_residual

    def inputs(self, X: Floats) -> Floats:
        return self.embedding.transform(np.clip(X, *self.ranges))

    def outputs(self, X: Floats) -> Floats:
        values = self.inputs(X)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = (values * expit(values) if layer else values) @ weight + bias
        return values


def fit_pair_network(
    rows: Rows,
    folds: Folds,
    n_members: int,
    is_cross: bool,
    settings: LossSettings,
    rng: np.random.Generator,
    workers: Workers,
) -> Learned:
    """Each member leaves out one fold. With ``is_cross``, every fold has ``n_members`` of them."""
    logger.info("Training the networks")
    splits = folds.splits(_FOLDS)
    fold_of = np.arange(n_members * (len(splits) if is_cross else 1)) % len(splits)
    sample = rows.take(sample_of(rows.ordinary(np.arange(len(rows))), 5000, rng))
    network = _untrained(sample, len(fold_of), settings, rng)
    _train(network, rows, [splits[fold][0] for fold in fold_of], settings, rng)

    def centres_and_scales(X: Floats) -> Floats:
        return np.transpose(read_outputs(network.outputs(X), network.start)[:2])

    centre, scale = workers.map_rows(centres_and_scales, sample.X, _CHUNK_ROWS).T
    excess = _residuals(sample) / network.unit - centre
    network = replace(network, mean=((excess @ sample.weight) / (scale @ sample.weight))[:, None])

    is_held = folds.masks(_FOLDS)[:, fold_of]

    def held_out(index: Ints) -> Floats:
        shares = is_held[index] / is_held[index].sum(axis=1, keepdims=True)
        return np.einsum("mrk,rm->rk", network.by_member(rows.X[index]), shares)

    held = np.flatnonzero(is_held.any(axis=1))
    return Learned(network, held, Tube(*workers.map_rows(held_out, held, _CHUNK_ROWS).T))


def _residuals(rows: Rows) -> Floats:
    return rows.y - rows.X[:, -1]


def _untrained(
    rows: Rows, members: int, settings: LossSettings, rng: np.random.Generator
) -> PairNetwork:
    """Return networks that give the constant tube."""
    embedding = Embedding.fit(rows.X, rows.categorical)
    unit = max(float(np.abs(_residuals(rows)).mean()), 1e-9)
    errors, inputs = _residuals(rows) / unit, len(embedding.role)
    if settings.r is None:  # The half-widths learn each pair's skew, as no single shift can.
        tube = equal_tail_tube(errors, settings.level, settings.delta, rows.weight)
    else:
        tube = constant_tube(errors, *settings, rows.weight)
    first = rng.uniform(-1, 1, (members, inputs, _HIDDEN)) / np.sqrt(inputs)
    first_bias = rng.uniform(-0.5, 0.5, (members, 1, _HIDDEN))
    weights: list[Floats] = [first.astype(np.float32), np.zeros((members, _HIDDEN, 4), np.float32)]
    biases: list[Floats] = [first_bias.astype(np.float32), np.zeros((members, 1, 4), np.float32)]
    start, mean = np.tile(tube.as_start(), (members, 1, 1)), np.zeros((members, 1))
    ranges = np.quantile(rows.X, [0.005, 0.995], axis=0)
    return PairNetwork(ranges, embedding, weights, biases, start, mean, unit, True, tube.r)


def _train(
    network: PairNetwork,
    rows: Rows,
    own_rows: list[Ints],
    settings: LossSettings,
    rng: np.random.Generator,
) -> None:
    """Run Adam on the network's arrays in place, each member on its own rows."""
    x, y, weight, start = (
        values.astype(np.float32)
        for values in (
            network.inputs(rows.X),
            _residuals(rows) / network.unit,
            rows.weight,
            network.start,
        )
    )
    first, second, first_bias, second_bias = parameters = [*network.weights, *network.biases]
    means, squares = ([np.zeros_like(each) for each in parameters] for _ in range(2))
    sizes = np.array([[len(index)] for index in own_rows])
    pool, offsets = np.concatenate(own_rows), np.cumsum(sizes)[:, None] - sizes
    steps = int(np.clip(10 * np.sqrt(len(rows)), 200, 5000))
    ridge = float(np.clip(_RIDGE / len(rows), *_RIDGE_LIMITS)) / len(rows)
    for step in range(steps):
        batch = pool[offsets + rng.integers(sizes, size=(len(sizes), _BATCH_ROWS))]
        inputs = x[batch]
        linear = inputs @ first + first_bias
        gate = 0.5 + 0.5 * np.tanh(linear / 2)
        hidden = linear * gate
        raw = hidden @ second + second_bias
        by_output = output_gradient(raw, start, y[batch], weight[batch], settings, _TUBE_WEIGHT)
        by_linear = by_output @ second.mT * (gate + hidden * (1 - gate))
        gradients = [
            inputs.mT @ by_linear + ridge * first,
            hidden.mT @ by_output + ridge * second,
            by_linear.sum(axis=1, keepdims=True),
            by_output.sum(axis=1, keepdims=True),
        ]
        unbiased = (1 - 0.99 ** (step + 1)) ** 0.5 / (1 - 0.9 ** (step + 1))
        rate = _LEARNING_RATE * (1 - step / steps) * unbiased
        for values, gradient, mean, square in zip(
            parameters, gradients, means, squares, strict=True
        ):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            values -= rate * mean / (np.sqrt(square) + 1e-8)
