"""The size of each row's error, on a log scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from tubeloss.maths.checks import Floats
from tubeloss.maths.loss import Tube
from tubeloss.storage.records import stored

# An error counts as at most this many scales, so that a few wild ones cannot widen every interval.
LARGEST_SCALED_ERROR = 6.0
# The ridge penalty on the slopes, as a number of rows.
_RIDGE = 20.0


def scale_loss(log_scale: Floats, size: Floats) -> Floats:
    """The Laplace likelihood, growing only logarithmically beyond the largest scaled error."""
    ratio = size * np.exp(-log_scale)
    beyond = LARGEST_SCALED_ERROR * np.log(np.maximum(ratio / LARGEST_SCALED_ERROR, 1))
    return log_scale + np.minimum(ratio, LARGEST_SCALED_ERROR) + beyond


def scale_gradient(ratio: Floats) -> Floats:
    """The slope of `scale_loss` in the log scale, for errors of ``ratio`` scales."""
    return 1 - np.minimum(ratio, LARGEST_SCALED_ERROR)


def tube_around(centre: Any, scale: Any, offset: Any, below: Any, above: Any, mean: Any) -> Tube:
    """Build a tube, of arrays or of tensors, from distances that are in units of ``scale``.

    The split point lies ``offset`` from the centre, and the expected value ``mean`` from it.
    """
    split = centre + offset * scale
    return Tube(split - below * scale, split, split + above * scale, centre + mean * scale)


@stored("log_linear")
@dataclass(frozen=True)
class LogLinear:
    """A log scale that is linear in uncertainty features, within their training range."""

    lowest: Floats
    highest: Floats
    slopes: Floats
    intercept: float

    @classmethod
    def fit(cls, uncertainty: Floats, size: Floats, weight: Floats, unit: float) -> "LogLinear":
        """``size`` holds the errors' sizes, and ``unit`` a typical one."""
        lowest, highest = np.quantile(uncertainty, [0.002, 0.998], axis=0)
        uncertainty = np.clip(uncertainty, lowest, highest)
        mean, spread = uncertainty.mean(axis=0), uncertainty.std(axis=0) + 1e-6
        design = np.column_stack([(uncertainty - mean) / spread, np.ones(len(size))])
        ridge, size = np.r_[np.full(len(mean), _RIDGE), 1e-3], size / unit

        def cost(beta: Floats) -> tuple[float, Floats]:
            log_scale = design @ beta
            loss = weight @ scale_loss(log_scale, size) + ridge @ beta**2 / 2
            slope = weight * scale_gradient(size * np.exp(-log_scale)) @ design + ridge * beta
            return loss / len(size), slope / len(size)

        # Uncertainty features get non-negative slopes: a negative one comes from leaky folds.
        # The intercept's limits keep the scale above zero where most errors are exactly zero.
        limits = [*[(0, 5)] * len(mean), (-8, 8)]
        beta = scipy.optimize.minimize(
            cost, np.zeros(len(ridge)), jac=True, bounds=limits, tol=1e-6
        ).x
        slopes = beta[:-1] / spread
        return cls(lowest, highest, slopes, float(beta[-1] - mean @ slopes + np.log(unit)))

    def predict(self, uncertainty: Floats) -> Floats:
        return np.clip(uncertainty, self.lowest, self.highest) @ self.slopes + self.intercept
