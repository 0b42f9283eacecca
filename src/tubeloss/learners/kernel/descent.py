"""Move bounds that are linear in some features along a gradient, with a ridge penalty."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle

import numpy as np

from tubeloss.learners.crossfit import is_progress
from tubeloss.learners.kernel.design import Design
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.threads import Workers, chunks

# The step size decays to zero, as a piecewise-constant gradient never vanishes by itself.
_STEPS, _SETTLING_STEPS = 40, 12
# On a large table each step reads one batch.
_BATCH_ROWS, _MOST_BATCHES = 8000, 10
_CHUNK_ROWS = 1024
_PENALTIES = (100.0, 10.0, 1.0)
# Along weaker axes even the lightest penalty allows no move.
_WEAKEST_AXIS = 0.01


class Descent:
    """Preconditioned steps, for every penalty and fold at once.

    ``design`` has ones in its first column, and ``start`` is (bounds, rows). ``levels`` holds
    the share of rows that belongs below each bound. ``slopes`` maps targets and bounds of shape
    (bounds, penalties, folds, rows) to the gradient.
    """

    def __init__(
        self,
        design: Design,
        y: Floats,
        weight: Floats,
        start: Floats,
        levels: Floats,
        slopes: Callable[[Floats, Floats], Floats],
    ) -> None:
        self.levels, self.slopes = np.clip(levels, 1e-6, 1 - 1e-6), slopes
        self.weight = weight.astype(np.float32)
        self.width = float(max(np.ptp(np.quantile(y, [0.05, 0.95])), np.abs(start).mean(), 1e-9))
        self.y, self.start = ((values / self.width).astype(np.float32) for values in (y, start))
        # Along the features' principal axes the curvature is diagonal.
        self.features, gram = design.features, design.gram(weight)
        offset = gram[0, 1:] / gram[0, 0]
        spectrum, axes = np.linalg.eigh(gram[1:, 1:] - np.outer(gram[0, 1:], offset))
        kept = spectrum > _WEAKEST_AXIS
        self.spectrum = np.r_[gram[0, 0], spectrum[kept]]
        # Each row holds the change of coefficients that a unit move along one axis makes.
        self.axes = np.vstack([np.eye(1, len(gram)), np.c_[-offset @ axes, axes.T][kept]])
        # The curvature of a bound's loss is the density of the targets at that bound.
        self.tails = np.minimum(self.levels, 1 - self.levels)
        spans = [
            np.ptp(np.quantile(self.y - bound, [level - tail / 2, level + tail / 2]))
            for bound, level, tail in zip(self.start, self.levels, self.tails, strict=True)
        ]
        self.density = self.tails / np.maximum(spans, 0.02)

    def best(self, penalty: float | None, is_held: Mask, workers: Workers) -> tuple[Floats, Floats]:
        """Return the change of coefficients, (features, bounds), and the held-out bounds.

        With no ``penalty``, each weaker one must do significantly better, starting from no move.
        """
        fits = self._descend([penalty] if penalty else _PENALTIES, is_held, workers)
        no_move = np.zeros((len(self.start), len(self.spectrum))), self.start.T
        best = fits[0] if penalty else no_move
        for fit in fits:
            if is_progress(self._losses(best[1]), self._losses(fit[1]), evidence=1.0):
                best = fit
        moves, held_out = best
        return (moves @ self.axes).T * self.width, held_out.astype(float) * self.width

    def _descend(
        self, strengths: Sequence[float], is_held: Mask, workers: Workers
    ) -> list[tuple[Floats, Floats]]:
        """Return the moves and the held-out bounds for each strength of the penalty."""
        counted = self.weight * ~is_held.T
        # A bound in a thin tail has a noisy gradient, so it gets a stronger penalty.
        by_bound = np.outer(self.tails / self.density, strengths)[..., None, None]
        penalty = by_bound * (np.arange(len(self.spectrum)) > 0)
        curvature = np.multiply.outer(self.density, self.spectrum)[:, None, None] + penalty
        moves = np.zeros((len(self.start), len(strengths), len(counted), len(self.spectrum)))

        def gradient_of(rows: Ints, change: Floats) -> Floats:
            features = self.features[rows]
            slopes = self.slopes(self.y[rows], self._bounds(change, features, rows))
            return _product(slopes * counted[:, rows], features)

        def held_out(rows: Ints) -> Floats:
            return self._bounds(change, self.features[rows], rows).T[is_held[rows]]

        n_rows = len(self.y)
        order = np.random.default_rng(0).permutation(n_rows)
        batches = np.array_split(order, np.clip(n_rows // _BATCH_ROWS, 1, _MOST_BATCHES))
        turns = cycle(batches)
        change = _product(moves, self.axes).astype(np.float32)
        for step in range(_STEPS):
            # The last steps read more rows, so that they leave little of the batches' noise.
            count = min(len(batches), 1 if step < _STEPS - _SETTLING_STEPS else 2)
            batch = np.concatenate([next(turns) for _ in range(count)])
            parts = (batch[chunk] for chunk in chunks(len(batch), _CHUNK_ROWS))
            sums = np.sum(
                workers.map(partial(gradient_of, change=change), parts), axis=0, dtype=float
            )
            gradient = _product(sums, self.axes.T) * n_rows / len(batch) + penalty * moves
            moves -= 0.6 * (1 - step / _STEPS) * gradient / curvature
            change = _product(moves, self.axes).astype(np.float32)
        bounds = workers.map_rows(held_out, np.arange(n_rows), _CHUNK_ROWS)
        return [(moves[:, i].mean(axis=1), bounds[:, i]) for i in range(len(strengths))]

    def _bounds(self, change: Floats, features: Floats, rows: Ints) -> Floats:
        return _product(change, features.T) + self.start[:, None, None, rows]

    def _losses(self, bounds: Floats) -> Floats:
        """Pinball losses at the bounds' own levels. Unlike the Tube loss, they hold at any r."""
        error = self.y[:, None] - bounds
        return (error * (self.levels - (error < 0))).sum(axis=1) * self.weight


def _product(stack: Floats, matrix: Floats) -> Floats:
    """Multiply as one large matrix. With ``@`` on a stack, each part reads ``matrix`` again."""
    return np.tensordot(stack, matrix, axes=1)
