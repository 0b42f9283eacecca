"""Quantiles of the normal distribution and of weighted samples."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from tubeloss.maths.checks import Floats


def z_value(level: Any) -> Any:
    """Return the half-width, in standard deviations, of a normal interval: 1.645 at 0.9."""
    return ndtri((1 + level) / 2)


def interpolated_quantiles(sample: Floats, weight: Floats, shares: ArrayLike) -> Floats:
    """Return weighted quantiles by the midpoint (Hazen) rule, which NumPy has only unweighted."""
    order = np.argsort(sample)
    mass = weight[order]
    ranks = (np.cumsum(mass) - mass / 2) / mass.sum()
    return np.interp(np.asarray(shares), ranks, sample[order])
