"""How far the rare errors reach beyond the tube, on each side.

A tube that is thin, or shifted to one side, says little of that. So the tails get a small quantile
regression of their own, and levels above the tube's lie between the two.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy.special import expit

from tubeloss.learners.distribution.two_part import Mixture
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Mask
from tubeloss.maths.loss import Tube
from tubeloss.storage.records import require, stored

# The share of rows beyond each outer bound, unless the tube itself leaves so few.
_OUTER_MISS = 0.005
_FEWEST_ROWS = 50
_MOST_ROWS = 10_000
# A ridge penalty, as a number of rows, toward tails that are proportional to the tube's width.
_RIDGE = 30.0
# An outer bound passes the most extreme training target by at most this share of the tube's width.
_PAST_EXTREME = 0.1
_LEAST_WIDTHS = 0.02


@stored("tails")
@dataclass(frozen=True)
class Tails:
    """A quantile regression for an outer knot on each side of the tube.

    ``stretch`` scales the raw tube to its level; without ``slopes``, that is the only knot.
    ``slopes`` has a row for each side, and ``extremes`` holds the lowest and highest target.
    """

    level: float
    thinnest_half: float
    stretch: float = 1.0
    slopes: Floats | None = None
    extremes: tuple[float, float] = (0.0, 0.0)

    def check(self) -> None:
        require(self.slopes is None or self.slopes.shape in [(2, 5), (2, 6)], "a model of tails")

    def bands(self, tube: Tube, mixture: Mixture | None) -> Bands:
        inner = Bands.of_tube(tube, self.level, self.thinnest_half)
        inner = inner._replace(below=inner.below * self.stretch, above=inner.above * self.stretch)
        if self.slopes is None:
            return inner
        knots = [
            np.column_stack([half, half + np.minimum(features @ slopes, cap)])
            for (half, features, cap), slopes in zip(
                self._sides(inner, mixture), self.slopes, strict=True
            )
        ]
        return Bands(
            inner.pivot, knots[0], knots[1], inner.mean, np.array([self.level, 1 - 2 * self._miss])
        )

    def fitted(self, y: Floats, tube: Tube, mixture: Mixture | None, is_counted: Mask) -> "Tails":
        """Learn the slopes from out-of-fold tubes."""
        index = np.flatnonzero(is_counted)[:: 1 + len(y) // _MOST_ROWS]
        if len(index) < _FEWEST_ROWS:
            return self
        tails = replace(self, extremes=(float(y[is_counted].min()), float(y[is_counted].max())))
        inner = self.bands(tube, None)
        slopes = [
            _fit_slopes(
                (sign * (y - inner.pivot) - half)[index], features[index], cap[index], self._miss
            )
            for sign, (half, features, cap) in zip(
                (-1, 1), tails._sides(inner, mixture), strict=True
            )
        ]
        return replace(tails, slopes=np.array(slopes))

    @property
    def _miss(self) -> float:
        return min(_OUTER_MISS, (1 - self.level) / 10)

    def _sides(
        self, inner: Bands, mixture: Mixture | None
    ) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield each side's half-width, the features of its tail, and that tail's longest reach."""
        width, height = inner.spread, np.maximum(inner.pivot - self.extremes[0], 0)
        for sign, half, extreme in zip(
            (-1, 1), (inner.below[:, 0], inner.above[:, 0]), self.extremes, strict=True
        ):
            room = np.maximum(sign * (extreme - inner.pivot) - half, 0)
            features = [width, half, np.ones(len(half)), height, room]
            if mixture:
                quantile = mixture.quantile(0.5 + sign * (0.5 - self._miss))
                features.append(np.maximum(sign * (quantile - inner.pivot) - half, 0))
            yield half, np.column_stack(features), room + _PAST_EXTREME * width


def _fit_slopes(excess: Floats, features: Floats, cap: Floats, miss: float) -> Floats:
    """Minimise a smoothed pinball loss, with slopes of zero or more so that bounds never cross."""
    units, n = features.mean(axis=0) + 1e-300, len(excess)
    design, width = features / units, units[0]
    # The tail's own length is the unit, which keeps the problem well scaled.
    length = max(np.ptp(np.quantile(excess, [1 - 6 * miss, 1 - miss])), _LEAST_WIDTHS * width)
    excess, cap, least = excess / length, cap / length, _LEAST_WIDTHS * width / length
    start = np.zeros(len(units))
    start[0] = max(np.quantile(excess / design[:, 0], 1 - miss), least)
    # Each row's loss is smoothed over a tenth of its own reach.
    outside = np.flatnonzero(excess >= np.quantile(excess, 1 - 20 * miss))
    smoothing = 0.1 * np.sqrt(np.minimum(design[outside, 0], 1))

    def cost(slopes: Floats) -> tuple[float, Floats]:
        reach = design @ slopes
        pull, reach, away = (reach < cap) / n, np.minimum(reach, cap), slopes - start
        beyond = (excess - reach)[outside] / smoothing
        pull[outside] *= 1 - expit(beyond) / miss
        loss = reach.sum() + smoothing @ np.logaddexp(0, beyond) / miss + _RIDGE * away @ away
        return loss / n, pull @ design + 2 * _RIDGE * away / n

    limits = [(least, None), *[(0, None)] * (len(start) - 1)]
    slopes = scipy.optimize.minimize(cost, start, jac=True, bounds=limits, tol=1e-5).x
    return np.where(units > 1e-200, slopes * length / units, 0)
