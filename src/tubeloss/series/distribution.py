"""The distribution of each step: zero with some chance, and otherwise a size from a tube."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from tubeloss.calibration.limits import has_auto_floor, resolve_limits
from tubeloss.calibration.steps import signed_scores
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.maths.loss import Tube
from tubeloss.series.history import Query

# From a share of the sizes, one for all or for each case, to the signed score that it lies under.
ScoreQuantile = Callable[[Floats], Floats]

# A series has never varied if it has this many values, all equal.
_FLAT_POINTS = 8
_GOLDEN = (5**0.5 - 1) / 2


class Scale(NamedTuple):
    """Between values and the scales of a forecast. Fields are (origins, h) or (origins, 1).

    Past ``top``, a series' largest size so far or its forecast, the transform goes on as a line.
    So a wide interval does not grow exponentially.
    """

    centre: Floats
    scale: Floats
    top: Floats
    knee: Floats
    height: Floats

    @classmethod
    def of(cls, query: Query, centre: Floats, scale: Floats, is_whole: Mask) -> "Scale":
        history, series = query.history, query.series[:, None]
        earlier = np.fmax(-history.earlier.lowest, history.earlier.highest)
        earlier = history.sizes_of(earlier, np.arange(len(earlier)))
        largest = query.so_far(np.fmax, np.abs(history.sizes), earlier)
        knee, height = history.transform.knees[series], history.transform.heights[series]
        # A whole number stands for the unit around it, which is noise of its own.
        unit = height / knee / np.cosh(np.minimum(np.abs(centre) / height, 300))
        scale = np.hypot(scale, is_whole * unit / np.sqrt(12))
        return cls(centre, scale, np.fmax(largest, np.abs(centre)), knee, height)

    @property
    def log_size(self) -> Floats:
        return np.log(np.abs(self.values(np.zeros(1))) + 1e-3 * self.knee)

    def errors(self, y: Floats) -> Floats:
        bend = np.minimum(self.top / self.height, 300)
        within = np.clip(y / self.knee, -np.sinh(bend), np.sinh(bend))
        size = (np.arcsinh(within) + (y / self.knee - within) / np.cosh(bend)) * self.height
        return (size - self.centre) / self.scale

    def values(self, errors: Floats) -> Floats:
        bend = np.minimum(self.top / self.height, 300)
        size = (self.centre + errors * self.scale) / self.height
        within = np.clip(size, -bend, bend)
        return (np.sinh(within) + (size - within) * np.cosh(bend)) * self.knee


class Habits(NamedTuple):
    """What each origin's series has always been so far. Fields are (origins, 1)."""

    lowest: Floats
    floor: Floats
    is_whole: Mask
    is_flat: Mask

    @classmethod
    def of(cls, query: Query, negatives_are_usual: bool) -> "Habits":
        """Where most series go below 0, one that has not yet is held there only if it touches 0."""
        y, earlier = query.history.panel.y, query.history.earlier
        lowest = query.so_far(np.fmin, y, earlier.lowest)
        highest = query.so_far(np.fmax, y, earlier.highest)
        is_whole = query.so_far(np.fmax, y - np.floor(y), earlier.fraction) == 0
        is_long = query.n_known(y)[:, None] >= _FLAT_POINTS
        floor = np.where(lowest == 0 if negatives_are_usual else lowest >= 0, 0, -np.inf)
        return cls(lowest, floor, is_whole, (lowest == highest) & is_long)


def evidence(query: Query, habits: Habits) -> Floats:
    """Return what followed each origin, with NaN where it says nothing of a size's error.

    A whole number is spread over the unit around it. The quantiles of those, once rounded, are
    exactly the counts' own.
    """
    y = query.actual
    spread = (query.ticks * _GOLDEN + query.history.ids[query.series, None] * 2**0.5) % 1 - 0.5
    return np.where((y == 0) | habits.is_flat, np.nan, y + spread * habits.is_whole)


class Distribution(NamedTuple):
    scale: Scale
    tube: Tube
    zero_chance: Floats
    habits: Habits

    def scores(self, y: Floats) -> Floats:
        return signed_scores(self.scale.errors(y), self.tube)

    def quantile(self, share: Floats | float, score_at: ScoreQuantile) -> Floats:
        if self.zero_chance.any():
            chance = np.maximum(1 - self.zero_chance, 1e-12)
            under, over = share / chance, (share - self.zero_chance) / chance
            negative = np.where(under < 1, np.minimum(self.size_at(score_at(under)), 0), 0)
            result = negative + np.where(over > 0, np.maximum(self.size_at(score_at(over)), 0), 0)
        else:
            result = self.size_at(score_at(np.array(share)))
        return self._as_usual(result)

    def draws(self, deviations: Floats, score_at_normal: ScoreQuantile, limits: Any) -> Floats:
        """Return the quantiles at these normal deviations, within the limits.

        There are many, so this skips the parts of `quantile` that cannot matter.
        """
        if not self.zero_chance.any():
            return self.within(limits, self._as_usual(self.size_at(score_at_normal(deviations))))
        shares = ndtr(deviations)
        if np.min(self._ends(limits)[0]) < 0:
            values = self.quantile(shares, lambda each: score_at_normal(ndtri(each.clip(0, 1))))
            return self.within(limits, values)
        over = ((shares - self.zero_chance) / np.maximum(1 - self.zero_chance, 1e-12)).clip(0, 1)
        sizes = self.size_at(score_at_normal(ndtri(over)))
        return self.within(limits, self._as_usual(np.where(over > 0, sizes, 0)))

    def mean(self, score_at: ScoreQuantile) -> Floats:
        """Return the value to expect. Rare extremes, which one history cannot weigh, are left out.

        The size is averaged one deviation to either side, on the forecast's scale.
        """
        low, high = (self._error(score_at(ndtr(np.array(side)))) for side in (-1.0, 1.0))
        middle = np.clip(self.tube.mean, low, high)
        deviation = np.minimum(middle - low, high - middle)
        size = np.mean([self.scale.values(middle + side * deviation) for side in (-1, 1)], axis=0)
        return self._if_varied((1 - self.zero_chance) * size)

    def within(self, limits: Any, values: Floats) -> Floats:
        """Clip values to the ``limits`` setting. "auto" is each series' own floor."""
        return np.clip(values, *self._ends(limits))

    @classmethod
    def joined(cls, chunks: list["Distribution"]) -> "Distribution":
        scales, tubes, chances, habits = zip(*chunks, strict=True)
        scale, tube, habit = (
            parts[0]._make(map(np.concatenate, zip(*parts, strict=True)))
            for parts in (scales, tubes, habits)
        )
        return cls(scale, tube, np.concatenate(chances), habit)

    def take(self, origins: Ints | slice) -> "Distribution":
        parts: list[Any] = [self.scale, self.tube, self.habits]
        scale, tube, habits = (part._make(each[origins] for each in part) for part in parts)
        return Distribution(scale, tube, self.zero_chance[origins], habits)

    def stretched(self, factor: Floats | float) -> "Distribution":
        lower, split, upper, mean = self.tube
        tube = Tube(split - (split - lower) * factor, split, split + (upper - split) * factor, mean)
        return self._replace(tube=tube)

    def _error(self, score: Floats) -> Floats:
        lower, split, upper, _ = self.tube
        return split + score * np.where(score > 0, upper - split, split - lower)

    def size_at(self, score: Floats) -> Floats:
        return self.scale.values(self._error(score))

    def _ends(self, limits: Any) -> tuple[Any, Any]:
        low, high = resolve_limits(limits, 0)
        return self.habits.floor if has_auto_floor(limits) else low, high

    def _as_usual(self, values: Floats) -> Floats:
        """Round the values of counts, and keep a series that has never varied where it is."""
        if self.habits.is_whole.any():
            values = np.where(self.habits.is_whole, values.round() + 0.0, values)
        return self._if_varied(values)

    def _if_varied(self, values: Floats) -> Floats:
        # An item that has not sold yet may still, as often as such items have.
        return np.where(self.habits.is_flat & (self.habits.lowest != 0), self.habits.lowest, values)
