"""`calibrate`: a correction for the bounds of any model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tubeloss.calibration.calibrator import Calibrator
from tubeloss.calibration.grid import Grid
from tubeloss.calibration.limits import resolve_limits
from tubeloss.maths.bands import Bands, thinnest_half
from tubeloss.maths.checks import Floats, as_vectors, check_level, check_r
from tubeloss.maths.loss import Tube, split_point
from tubeloss.storage.container import FORMAT_VERSION
from tubeloss.storage.models import restored
from tubeloss.storage.records import stored, to_plain


@stored("calibration")
@dataclass(frozen=True)
class Calibration:
    """A correction for one model's bounds, as `calibrate` returns it.

    It scales both sides of each interval by one factor, which is chosen so that the calibration
    rows are covered. It can be pickled.

    Attributes
    ----------
    confidence_level : float
        The level that `apply` uses unless it is given another.
    r : float
        The bounds are scaled about the point ``lower + r * (upper - lower)``.
    """

    confidence_level: float
    r: float
    _calibrator: Calibrator = field(repr=False)
    _thinnest_half: float = field(repr=False)

    def apply(
        self, lower: ArrayLike, upper: ArrayLike, confidence_level: float | None = None
    ) -> Floats:
        """Correct the model's bounds for new rows.

        Parameters
        ----------
        lower, upper : array-like of shape (n,), or float
            Bounds from the same model that was calibrated. Crossed bounds are swapped.
        confidence_level : float, optional
            By default, the level given to `calibrate`. Intervals at different levels are nested.

        Returns
        -------
        bounds : ndarray of shape (n, 2)
            The lower and the upper bound of each row.
        """
        level = check_level(self.confidence_level if confidence_level is None else confidence_level)
        lower, upper = as_vectors(lower=lower, upper=upper)
        bands = Bands.of_tube(_ordered(lower, upper, self.r), level, self._thinnest_half)
        return self._calibrator.interval(bands, level)

    def __reduce__(self) -> tuple[Any, ...]:
        return restored, (to_plain(self), FORMAT_VERSION)


def calibrate(
    y: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    confidence_level: float = 0.9,
    r: float = 0.5,
    limits: Any = None,
) -> Calibration:
    """Calibrate any model's bounds on rows that it has never seen (split conformal).

    On new rows that are exchangeable with these, such as a random sample from the same source,
    the corrected intervals cover at least the level.

    Parameters
    ----------
    y : array-like of shape (n,)
        The true values. A 90% interval needs at least 9 rows; a few hundred make it steady.
    lower, upper : array-like of shape (n,), or float
        The model's bounds for those rows. For a point model, give its predictions as both.
    confidence_level : float, default=0.9
        The level that `Calibration.apply` uses unless it is given another.
    r : float, default=0.5
        The shift that the bounds were trained with. They are scaled about the point
        ``lower + r * (upper - lower)``.
    limits : (low, high) or "auto", optional
        The lowest and highest possible target, with None for no limit. Bounds stay within them.
        "auto" is a floor at 0 if no ``y`` is negative.

    Returns
    -------
    calibration : Calibration
        Call its `Calibration.apply` on the bounds of new rows.

    Examples
    --------
    >>> calibration = calibrate(y=range(1, 20), lower=9.0, upper=11.0)
    >>> calibration.apply([99.0], [101.0]).round(6)
    array([[ 91., 109.]])
    """
    level, r = check_level(confidence_level), check_r(r)
    y, lower, upper = as_vectors(y=y, lower=lower, upper=upper)
    tube = _ordered(lower, upper, r)
    thinnest = thinnest_half(tube)
    bands = Bands.of_tube(tube, level, thinnest)
    calibrator = Calibrator.fit(y, bands, resolve_limits(limits, y.min()), Grid())
    calibrator.threshold(level)  # Raises now, not in `apply`, if the rows are too few.
    return Calibration(level, r, calibrator, thinnest)


def _ordered(lower: Floats, upper: Floats, r: float) -> Tube:
    lower, upper = np.minimum(lower, upper), np.maximum(lower, upper)
    split = split_point(lower, upper, r)
    return Tube(lower, split, upper, split)
