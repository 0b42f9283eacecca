"""Conformal calibration: stretch each half of a tube until held-out rows are covered."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from tubeloss.calibration.grid import Grid
from tubeloss.maths.checks import Floats, as_vectors, check_level, check_r, is_number
from tubeloss.maths.conformal import conformal_quantile, rows_needed
from tubeloss.maths.loss import split_point
from tubeloss.storage.migrations import FORMAT_VERSION
from tubeloss.storage.models import restored
from tubeloss.storage.records import require, stored, to_plain

Limits = tuple[float, float]
Side = Literal["both", "upper", "lower"]
SIDES = get_args(Side)
NO_LIMITS = (-np.inf, np.inf)
_THINNEST_HALF = 1e-3
# A row that ties with the chosen score must not fall outside by a rounding error.
_SLACK = 1 + 1e-12


def resolve_limits(limits: Any, lowest_target: float) -> Limits:
    """Turn the ``limits`` argument into two numbers."""
    if isinstance(limits, str) and limits == "auto":
        return (0.0, np.inf) if lowest_target >= 0 else NO_LIMITS
    if limits is None:
        return NO_LIMITS
    if isinstance(limits, tuple | list) and len(limits) == 2:
        low, high = (
            open_end if end is None else end
            for end, open_end in zip(limits, NO_LIMITS, strict=True)
        )
        if is_number(low) and is_number(high) and low < high:
            return float(low), float(high)
    raise ValueError(
        f"limits must be 'auto' or (low, high) with low < high and None for no limit; "
        f"got {limits!r}."
    )


@stored("calibrator")
@dataclass(frozen=True)
class Calibrator:
    """Sorted, signed scores: how many half-widths each held-out target lay from its split point.

    Scores allow for the limits and the grid, so a row is covered exactly when the size of its
    score is at most the factor by which the halves are stretched.
    """

    scores: Floats
    thinnest_half: float
    limits: Limits = NO_LIMITS
    grid: Grid = field(default_factory=Grid)

    @classmethod
    def fit(
        cls,
        y: Floats,
        lower: Floats,
        split: Floats,
        upper: Floats,
        limits: Limits = NO_LIMITS,
        grid: Grid | None = None,
    ) -> "Calibrator":
        widths = (upper - lower)[upper > lower]
        thinnest = _THINNEST_HALF * float(np.median(widths)) if len(widths) else 1.0
        empty = cls(np.empty(0), thinnest, limits, grid or Grid())
        return replace(empty, scores=np.sort(empty.score(y, lower, split, upper)))

    def check(self) -> None:
        require(
            self.scores.shape == (max(self.scores.size, 1),)
            and (self.scores[1:] >= self.scores[:-1]).all(),
            "a calibration",
        )

    def interval(self, lower: Floats, split: Floats, upper: Floats, level: float) -> Floats:
        return self.stretch(lower, split, upper, self.factor(level))

    def stretch(
        self, lower: Floats, split: Floats, upper: Floats, factor: Any, side: Side = "both"
    ) -> Floats:
        """A one-sided factor can be negative, which takes its bound across the split point."""
        below, pivot, above = self._halves(lower, split, upper)
        # The grid value nearest the pivot is always inside, so rounding never empties an interval.
        anchor, reach = self.grid.nearest(pivot), factor * _SLACK
        low = np.minimum(self.grid.up(pivot - reach * below), anchor)
        high = np.maximum(self.grid.down(pivot + reach * above), anchor)
        if side == "upper":
            across = np.minimum(pivot + factor / _SLACK * below, np.nextafter(anchor, -np.inf))
            high = np.where(factor < 0, self.grid.down(across), high)
            low = np.full_like(low, -np.inf)
        if side == "lower":
            across = np.maximum(pivot - factor / _SLACK * above, np.nextafter(anchor, np.inf))
            low = np.where(factor < 0, self.grid.up(across), low)
            high = np.full_like(high, np.inf)
        return np.clip(np.column_stack([low, high]), *self.limits)

    def factor(self, level: float, side: Side = "both") -> float:
        sizes = self._sizes if side == "both" else _toward(self.scores, side)
        factor = conformal_quantile(sizes, level)
        if factor == np.inf:
            raise ValueError(
                f"{np.isinf(self.scores).mean():.1%} of the calibration targets lie outside "
                f"limits={self.limits}, so no interval within them covers {level * 100:g}%."
            )
        return factor

    def factor_on(self, scores: Floats, level: float, side: Side = "both") -> float:
        """Return the factor of other sorted scores.

        If they are too few for the level, it is their largest or this calibrator's own.
        """
        if len(scores) >= rows_needed(level):
            return replace(self, scores=scores).factor(level, side)
        return max(
            _toward(scores[np.isfinite(scores)], side).max(initial=-np.inf),
            self.factor(level, side),
        )

    @cached_property
    def _sizes(self) -> Floats:
        return _toward(self.scores, "both")

    def score(self, y: Floats, lower: Floats, split: Floats, upper: Floats) -> Floats:
        below, pivot, above = self._halves(lower, split, upper)
        anchor = self.grid.nearest(pivot)
        return np.select(
            [y < self.limits[0], y > self.limits[1], y < anchor, y > anchor],
            [
                -np.inf,
                np.inf,
                (self.grid.down(y) - pivot) / below,
                (self.grid.up(y) - pivot) / above,
            ],
        )

    def _halves(self, lower: Floats, split: Floats, upper: Floats) -> tuple[Floats, Floats, Floats]:
        below = np.maximum(split - lower, self.thinnest_half)
        above = np.maximum(upper - split, self.thinnest_half)
        return below, np.clip(split, *self.limits), above


def _toward(scores: Floats, side: Side) -> Floats:
    """Turn sorted, signed scores into sorted distances toward the bounds that count."""
    if side == "both":
        return np.sort(np.abs(scores))
    return scores if side == "upper" else -scores[::-1]


@stored("calibration")
@dataclass(frozen=True)
class Calibration:
    """A correction for one model's bounds, made by `calibrate`."""

    confidence_level: float
    r: float
    _calibrator: Calibrator = field(repr=False)

    def apply(
        self, lower: ArrayLike, upper: ArrayLike, confidence_level: float | None = None
    ) -> Floats:
        """Return corrected bounds, of shape (n, 2). Intervals at different levels are nested."""
        level = self.confidence_level if confidence_level is None else confidence_level
        lower, upper = as_vectors(lower=lower, upper=upper)
        return self._calibrator.interval(*_ordered(lower, upper, self.r), check_level(level))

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
    calibrator = Calibrator.fit(y, *_ordered(lower, upper, r), resolve_limits(limits, y.min()))
    calibrator.factor(level)  # Too few rows are best refused here.
    return Calibration(level, r, calibrator)


def _ordered(lower: Floats, upper: Floats, r: float) -> tuple[Floats, Floats, Floats]:
    lower, upper = np.minimum(lower, upper), np.maximum(lower, upper)
    return lower, split_point(lower, upper, r), upper
