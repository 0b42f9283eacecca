"""The three losses that trees are boosted on: for the centre, the scale and the bounds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tubeloss.learners.bounds.scale import scale_gradient, scale_loss
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.loss import loss_from_slopes, slopes

Gradient = Callable[[Floats], tuple[Floats, Floats]]

_TINY = 1e-12
# The tube's curvature in log half-width, per unit of miss rate, on roughly normal noise.
_TUBE_CURVATURE = 2.5


class Objective(Protocol):
    """A loss on the trees' output, of shape (rows, outputs), which starts at zero."""

    outputs: int

    def gradient_on(self, index: Ints) -> Gradient:
        """Return the function from these rows' output to their gradient and Hessian."""

    def losses(self, output: Floats, index: Ints) -> Floats: ...


@dataclass
class Huber:
    """Huber loss by reweighted least squares, with its threshold at the mean absolute residual.

    ``typical`` weighs the rows in that mean; it is zero for outliers.
    """

    y: Floats
    weight: Floats
    typical: Floats
    outputs: int = 1

    def gradient_on(self, index: Ints) -> Gradient:
        y, weight, typical = (
            v[index].astype(np.float32) for v in (self.y, self.weight, self.typical)
        )
        typical /= max(typical.sum(), _TINY)

        def gradient(output: Floats) -> tuple[Floats, Floats]:
            residual = output[:, 0].astype(np.float32) - y
            size = np.abs(residual)
            threshold = np.float32(size @ typical + _TINY)
            hessian = weight * threshold / np.maximum(size, threshold)
            return hessian * residual, hessian

        return gradient

    def losses(self, output: Floats, index: Ints) -> Floats:
        return np.abs(output[:, 0] - self.y[index]) * self.typical[index]


@dataclass
class LogScale:
    """Laplace likelihood of a log scale, given each residual's size in starting scales."""

    size: Floats
    weight: Floats
    outputs: int = 1

    def gradient_on(self, index: Ints) -> Gradient:
        size, weight = self.size[index, None], self.weight[index, None]
        return lambda output: (weight * scale_gradient(size * np.exp(-output)), weight)

    def losses(self, output: Floats, index: Ints) -> Floats:
        return scale_loss(output[:, 0], self.size[index]) * self.weight[index]


@dataclass
class TubeHalves:
    """The Tube loss on the logs of the two half-widths, so the bounds cannot cross.

    The split point stays at zero. That makes the loss convex, and so valid for early stopping
    at any ``r``. ``y`` and ``halves`` are in units of each row's ``scale``.
    """

    y: Floats
    halves: Floats
    scale: Floats
    weight: Floats
    level: float
    delta: float
    outputs: int = 2

    def slopes(self, y: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        return slopes(y, lower, 0.0, upper, self.level, self.delta)

    def curvature(self, y: Floats) -> Floats:
        """Each row bears on the bound on its own side of the split point."""
        return np.column_stack([y < 0, y >= 0]) + self.delta + 1e-6

    def gradient_on(self, index: Ints) -> Gradient:
        y, halves, weight = self.y[index], self.halves[index], self.weight[index, None]
        hessian = weight * self.curvature(y) * _TUBE_CURVATURE * (1 - self.level)

        def gradient(output: Floats) -> tuple[Floats, Floats]:
            below, above = (halves * np.exp(output)).T
            d_lower, d_upper = self.slopes(y, -below, above)
            return weight * np.column_stack([-d_lower, d_upper]), hessian

        return gradient

    def losses(self, output: Floats, index: Ints) -> Floats:
        y, (below, above) = self.y[index], (self.halves[index] * np.exp(output)).T
        losses = loss_from_slopes(y, -below, above, *self.slopes(y, -below, above))
        return losses * self.weight[index] * self.scale[index]
