"""Constant tubes: where the Tube gradient is zero on a sample, and which shift is best.

A constant tube is fixed by the share ``b`` of its misses that fall below it. Its split point
is the sample's ``b`` quantile, and ``r`` follows from the three points.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tubeloss.maths.checks import Floats, as_vectors, check_level
from tubeloss.maths.quantiles import interpolated_quantiles

_R_MARGIN = 0.01
_THINNEST_HALF = 0.01
_SHARES = np.linspace(0.02, 0.98, 97)
# Closer together near 0 and 1, where r changes fastest.
_FINE_SHARES = (1 - np.cos(np.linspace(0, np.pi, 2001))) / 2


class ConstantTube(NamedTuple):
    lower: float
    split: float
    upper: float
    r: float

    def as_start(self) -> Floats:
        """Return the split point and both half-widths, floored so that they can be scaled up."""
        thinnest = _THINNEST_HALF * max(self.upper - self.lower, 0.1)
        halves = np.maximum([self.split - self.lower, self.upper - self.split], thinnest)
        return np.r_[self.split, halves]


def choose_r(residuals: ArrayLike, confidence_level: float = 0.9) -> float:
    """Return the shift ``r`` that makes an interval around these residuals narrowest.

    Parameters
    ----------
    residuals : array-like of shape (n,)
        ``y - prediction`` of a point model, on rows that will not be used to calibrate.
    confidence_level : float, default=0.9
        The share of rows that the interval should cover.

    Returns
    -------
    r : float
        From 0.01 to 0.99, for `tube_loss`: about 0.5 for symmetric residuals, and lower for
        right-skewed ones. On few rows it is shrunk toward equal misses on both sides.

    Examples
    --------
    >>> noise = np.random.default_rng(0).lognormal(size=5000)
    >>> choose_r(noise) < 0.1
    True
    """
    (sample,) = as_vectors(residuals=residuals)
    return constant_tube(sample, check_level(confidence_level)).r


def equal_tail_tube(errors: Floats, level: float, delta: float, weight: Floats) -> ConstantTube:
    """Return the tube that splits at an error of zero, and misses as often below as above."""
    tail = min((1 - level) / 2 + delta, 0.45)
    low, high = np.quantile(errors, [tail, 1 - tail], weights=weight, method="inverted_cdf")
    thinnest = (high - low) / 10
    lower, upper = float(min(low, -thinnest)), float(max(high, thinnest))
    r = -lower / (upper - lower) if upper > lower else 0.5
    return ConstantTube(lower, 0.0, upper, float(np.clip(r, _R_MARGIN, 1 - _R_MARGIN)))


def constant_tube(
    sample: Floats,
    level: float,
    r: float | None = None,
    delta: float = 0.0,
    weight: Floats | None = None,
) -> ConstantTube:
    """Return the zero-gradient tube of a sample, for a given ``r`` or for the best one."""
    weight = np.ones(len(sample)) if weight is None else weight
    shares = _SHARES if r is None else _FINE_SHARES
    below = np.minimum((1 - level) * shares + delta, shares)
    above = np.minimum((1 - level) * (1 - shares) + delta, 1 - shares)
    lower, split, upper = interpolated_quantiles(sample, weight, [below, shares, 1 - above])
    width = upper - lower
    shift = np.divide(split - lower, width, out=np.full_like(width, 0.5), where=width > 0)
    if r is None:
        best = _shortest_after_penalty(width, weight.sum() ** 2 / (weight**2).sum() * (1 - level))
        r = float(np.clip(shift[best], _R_MARGIN, 1 - _R_MARGIN))
    else:
        best = _narrowest_root(shift - r, width)
    return ConstantTube(float(lower[best]), float(split[best]), float(upper[best]), r)


def _shortest_after_penalty(width: Floats, expected_misses: float) -> int:
    """The narrowest tube is narrow partly by chance, so unequal tails are penalised that much."""
    asymmetry = (2 * _SHARES - 1) ** 2
    noise = 0.4 * width[len(width) // 2] / np.sqrt(expected_misses)
    return int(np.lexsort((asymmetry, width + noise * asymmetry))[0])


def _narrowest_root(excess: Floats, width: Floats) -> int:
    crossings = np.flatnonzero(excess[:-1] * excess[1:] <= 0)
    if len(crossings) == 0:
        return int(np.argmin(np.abs(excess)))
    return int(crossings[np.argmin(width[crossings])])
