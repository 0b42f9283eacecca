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
    """A correction for one model's bounds, made by `calibrate`."""

    confidence_level: float
    r: float
    _calibrator: Calibrator = field(repr=False)
    _thinnest_half: float = field(repr=False)

    def apply(
        self, lower: ArrayLike, upper: ArrayLike, confidence_level: float | None = None
    ) -> Floats:
        """Return corrected bounds, of shape (n, 2). Intervals at different levels are nested."""
        level = self.confidence_level if confidence_level is None else confidence_level
        lower, upper = as_vectors(lower=lower, upper=upper)
        bands = Bands.of_tube(_ordered(lower, upper, self.r), level, self._thinnest_half)
        return self._calibrator.interval(bands, check_level(level))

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

    On new rows exchangeable with these, corrected intervals cover at least the level.

    Parameters
    ----------
    y, lower, upper : array-like of shape (n,)
        Targets and the model's bounds. For a point model, give its predictions as both.
    confidence_level : float
        The level that `Calibration.apply` uses unless it is given another.
    r : float
        The shift that the bounds were trained with. They stretch about that split point.
    limits : (low, high), "auto" or None
        Limits of the target; "auto" is a floor at 0 if no ``y`` is negative.

    Examples
    --------
    >>> calibration = calibrate(y=range(1, 20), lower=9.0, upper=11.0)
    >>> calibration.apply([99.0], [101.0]).round(6)
    array([[ 91., 109.]])
    """
    level, r = check_level(confidence_level), check_r(r)
    y, lower, upper = as_vectors(y=y, lower=lower, upper=upper)
    tube = _ordered(lower, upper, r)
    bands = Bands.of_tube(tube, level, thinnest_half(tube))
    calibrator = Calibrator.fit(y, bands, resolve_limits(limits, y.min()), Grid())
    calibrator.threshold(level)  # Too few rows are best refused here.
    return Calibration(level, r, calibrator, thinnest_half(tube))


def _ordered(lower: Floats, upper: Floats, r: float) -> Tube:
    lower, upper = np.minimum(lower, upper), np.maximum(lower, upper)
    split = split_point(lower, upper, r)
    return Tube(lower, split, upper, split)
