"""Nested intervals for each row, at every level."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.maths.loss import Tube
from tubeloss.maths.quantiles import z_value


class Bands(NamedTuple):
    """Intervals around ``pivot``, given at a few knots and linear between and beyond them.

    ``below`` and ``above`` are (rows, knots): how far each knot's bounds lie from the pivot.
    A knot is meant to cover its entry of ``levels``. A *score* counts knots: 1.5 lies halfway from
    the first to the second. Calibration picks the score that covers a level.

    ``at_least`` maps a level to bounds, (2, rows), that every interval must contain. If the
    target has a point mass, each row has its value, ``mass``, the ``chance`` of any other value,
    and the ``size``: that other value's expected distance from the mass.
    """

    pivot: Floats
    below: Floats
    above: Floats
    mean: Floats
    levels: Floats
    at_least: Callable[[float], Floats] | None = None
    chance: Floats | None = None
    size: Floats | None = None
    mass: Floats | None = None

    @classmethod
    def of_tube(cls, tube: Tube, level: float, thinnest_half: float) -> "Bands":
        """One knot, so that a score is a multiple of the tube's half-widths."""
        below, above = np.maximum([tube.split - tube.lower, tube.upper - tube.split], thinnest_half)
        return cls(tube.split, below[:, None], above[:, None], tube.mean, np.array([level]))

    @classmethod
    def joined(cls, parts: list["Bands"]) -> "Bands":
        """Join several models' rows, on the knots of the model that has most."""
        levels = max((part.levels for part in parts), key=len)
        aligned = [
            (
                part.pivot,
                *np.abs(
                    np.stack([part.at_level(each) for each in levels], axis=2) - part.pivot[:, None]
                ),
                part.mean,
            )
            for part in parts
        ]
        pivot, below, above, mean = map(np.concatenate, zip(*aligned, strict=True))
        return cls(pivot, below, above, mean, levels)

    def at_level(self, level: float) -> Floats:
        """Return the bounds, (2, rows), that are meant to cover a level before any calibration."""
        deviations = z_value(np.r_[0, self.levels, level])
        score = np.interp(deviations[-1], deviations[:-1], np.arange(len(self.levels) + 1))
        score += max(deviations[-1] - deviations[-2], 0) / (deviations[-2] - deviations[-3])
        return self.pivot + np.array(
            [-distance_at(self.below, score), distance_at(self.above, score)]
        )

    def signed_scores(self, y: Floats) -> Floats:
        """Return the score that just reaches each value. It is negative below the pivot."""
        return score_at(self.above, y - self.pivot) - score_at(self.below, self.pivot - y)

    def values_at(self, scores: Floats) -> Floats:
        """Return (rows, scores), for signed scores that all rows share."""
        count = self.below.shape[1]
        below, above = _segment_shares(-scores, count).T, _segment_shares(scores, count).T
        return (
            self.pivot[:, None]
            + _segment_lengths(self.above) @ above
            - _segment_lengths(self.below) @ below
        )

    def stretch(self, score: float, level: float) -> float:
        """Return the total width at a score, over the uncalibrated width at the level."""
        width = distance_at(self.below, score) + distance_at(self.above, score)
        meant = np.ptp(self.at_level(level), axis=0).sum()
        return float(width.sum() / meant) if meant else 1.0

    @property
    def spread(self) -> Floats:
        """The width at the outermost knot: a measure of uncertainty, even for a thin tube."""
        return self.below[:, -1] + self.above[:, -1]

    def take(self, index: Ints | Mask | slice) -> "Bands":
        inner = self.at_least
        at_least = inner and (lambda level: inner(level)[:, index])
        pivot, below, above, mean = (part[index] for part in self[:4])
        two_part = (None if part is None else part[index] for part in self[-3:])
        return Bands(pivot, below, above, mean, self.levels, at_least, *two_part)

    def moved(self, scale: Any, shift: Any) -> "Bands":
        """Return the bands of ``y * scale + shift``. Each is a number, or has one for each row."""
        inner, column = self.at_least, np.reshape(scale, (-1, 1))
        at_least = inner and (lambda level: inner(level) * scale + shift)
        pivot, mean = self.pivot * scale + shift, self.mean * scale + shift
        below, above = self.below * column, self.above * column
        size = None if self.size is None else self.size * scale
        mass = None if self.mass is None else self.mass * scale + shift
        return Bands(pivot, below, above, mean, self.levels, at_least, self.chance, size, mass)

    def with_further_error(self, below: Floats, above: Floats) -> "Bands":
        """Add an independent error, with these standard deviations on each side."""
        deviations = z_value(self.levels)
        return self._replace(
            below=np.hypot(self.below, np.outer(below, deviations)),
            above=np.hypot(self.above, np.outer(above, deviations)),
        )


def thinnest_half(tube: Tube) -> float:
    """A floor for half-widths, so that a tube without width can still be stretched."""
    widths = (tube.upper - tube.lower)[tube.upper > tube.lower]
    return 1e-3 * float(np.median(widths)) if len(widths) else 1.0


def distance_at(knots: Floats, score: Any) -> Floats:
    """Return each row's distance from its pivot at a score of 0 or more, shared or its own."""
    return (_segment_lengths(knots) * _segment_shares(score, knots.shape[1])).sum(axis=1)


def score_at(knots: Floats, distance: Floats) -> Floats:
    """Return the lowest score that reaches each row's distance."""
    steps, starts = _segment_lengths(knots), np.pad(knots[:, :-1], [(0, 0), (1, 0)])
    with np.errstate(over="ignore"):
        passed = np.maximum(distance[:, None] - starts, 0) / np.maximum(steps, 1e-300)
    return np.minimum(passed[:, :-1], 1).sum(axis=1) + passed[:, -1]


def _segment_shares(score: Any, n_knots: int) -> Floats:
    """Return the share of each segment between knots that a score covers. The last is unbounded."""
    passed = np.maximum(np.reshape(score, (-1, 1)) - np.arange(n_knots), 0)
    passed[:, :-1] = np.minimum(passed[:, :-1], 1)
    return passed


def _segment_lengths(knots: Floats) -> Floats:
    steps = knots.copy()
    steps[:, 1:] -= knots[:, :-1]
    return steps
