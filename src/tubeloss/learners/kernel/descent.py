"""Move bounds that are linear in some features along a gradient, with a ridge penalty."""

from collections.abc import Callable

import numpy as np

from tubeloss.maths.checks import Floats, Mask
from tubeloss.threads import Workers

# The steps shrink to zero: a gradient made of signs never settles by itself.
_STEPS = 40
_PENALTIES = (100.0, 10.0, 1.0)
# Along weaker axes even the lightest penalty allows no move.
_WEAKEST_AXIS = 0.01


class Descent:
    """Preconditioned steps, for every fold at once.

    ``features`` has ones in its first column, and ``start`` is (bounds, rows). ``levels`` holds
    the share of rows that belongs below each bound. ``slopes`` maps targets and bounds of shape
    (bounds, folds, rows) to the gradient.
    """

    def __init__(
        self,
        features: Floats,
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
        self.offset = weight @ features[:, 1:] / weight.sum()
        centred = np.subtract(features[:, 1:], self.offset, dtype=np.float32)
        spectrum, axes = np.linalg.eigh((centred.T * self.weight) @ centred)
        kept = spectrum > _WEAKEST_AXIS
        self.axes, self.spectrum = axes[:, kept], np.r_[weight.sum(), spectrum[kept]]
        self.design = np.column_stack([np.ones(len(y), np.float32), centred @ self.axes])
        # The curvature of a bound's loss is the density of the targets at that bound.
        self.tails = np.minimum(self.levels, 1 - self.levels)
        spans = [
            np.ptp(np.quantile(self.y - bound, [level - tail / 2, level + tail / 2]))
            for bound, level, tail in zip(self.start, self.levels, self.tails, strict=True)
        ]
        self.density = self.tails / np.maximum(spans, 0.02)

    def best(self, penalty: float | None, is_held: Mask, workers: Workers) -> tuple[Floats, Floats]:
        """Return the change of coefficients, (features, bounds), and the held-out bounds.

        With no ``penalty``, each weaker one must gain more than luck, beginning from no move.
        """
        fits = workers.map(
            lambda p: self._descend(p, is_held), [penalty] if penalty else _PENALTIES
        )
        still = np.zeros((len(self.start), len(self.spectrum))), self.start.T
        best = fits[0] if penalty else still
        for fit in fits:
            gains = self._losses(best[1]) - self._losses(fit[1])
            if gains.mean() > gains.std() / np.sqrt(len(gains)):
                best = fit
        moves, held_out = best
        by_feature = self.axes @ moves[:, 1:].T
        change = np.vstack([moves[:, 0] - self.offset @ by_feature, by_feature])
        return change * self.width, held_out.astype(float) * self.width

    def _descend(self, strength: float, is_held: Mask) -> tuple[Floats, Floats]:
        counted = self.weight * ~is_held.T
        # A bound in a thin tail has a noisy gradient, and is held the harder for it.
        penalty = strength * np.outer(self.tails / self.density, np.arange(len(self.spectrum)) > 0)
        curvature = self.density[:, None] * self.spectrum + penalty
        moves = np.zeros((len(self.start), len(counted), len(self.spectrum)), np.float32)
        for step in range(_STEPS):
            pulls = self.slopes(self.y, self._bounds(moves)) * counted
            gradient = pulls @ self.design + penalty[:, None] * moves
            moves -= 0.6 * (1 - step / _STEPS) * gradient / curvature[:, None]
        return moves.mean(axis=1), self._bounds(moves).T[is_held]

    def _bounds(self, moves: Floats) -> Floats:
        flat = moves.reshape(-1, moves.shape[-1]) @ self.design.T
        return flat.reshape(*moves.shape[:2], -1) + self.start[:, None]

    def _losses(self, bounds: Floats) -> Floats:
        """Pinball losses at the bounds' own levels. Unlike the Tube loss, they hold at any r."""
        error = self.y[:, None] - bounds
        return (error * (self.levels - (error < 0))).sum(axis=1) * self.weight
