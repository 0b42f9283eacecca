"""The values that a target can take: whole numbers or other even steps, between two ends."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tubeloss.maths.checks import Floats
from tubeloss.storage.records import stored

_DIGITS = 9
# The lowest or highest value is an end if this many rows, and this share of them, stop there.
_ROWS_AT_AN_END, _SHARE_AT_AN_END = 5, 0.02


@stored("target_values")
@dataclass(frozen=True)
class TargetValues:
    """With a ``step`` of 0, any number from ``low`` to ``high``."""

    step: float
    origin: float
    low: float
    high: float

    @classmethod
    def find(cls, y: Floats, limits: tuple[float, float]) -> "TargetValues":
        values, counts = np.unique(y, return_counts=True)
        is_end = counts[[0, -1]] >= max(_ROWS_AT_AN_END, _SHARE_AT_AN_END * len(y))
        ends = np.where(is_end & (len(values) > 1), values[[0, -1]], limits).clip(*limits).tolist()
        # Among a few distinct numbers, even steps may be chance.
        gap = np.diff(values).min() if 1 < len(values) < len(y) / 2 else 0.0
        origin = float(values[np.abs(values).argmin()])
        for found in (cls(round(float(gap), _DIGITS), origin, *ends), cls(1.0, 0.0, *ends)):
            if found.step and found._are_on_steps(values):
                return found
        return cls(0.0, 0.0, *ends)

    def allowing(self, y: Floats, limits: tuple[float, float]) -> "TargetValues":
        """Drop the steps, and each end, that these further targets do not keep to."""
        low = self.low if y.min() >= self.low else limits[0]
        high = self.high if y.max() <= self.high else limits[1]
        return replace(self, step=self.step * self._are_on_steps(y), low=low, high=high)

    def of_sums(self, counts: Any) -> "TargetValues":
        """Return the values that sums of so many rows can take."""
        return TargetValues(self.step, *(counts * x for x in (self.origin, self.low, self.high)))

    def nearest(self, values: Floats) -> Floats:
        return np.clip(self._rounded(values) if self.step else values, self.low, self.high)

    def inward(self, low: Floats, middle: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Return the outermost values inside each interval, or else the one nearest its middle."""
        anchor, half = self.nearest(middle), 0.4999 * self.step
        return np.minimum(self.nearest(low + half), anchor), np.maximum(
            self.nearest(high - half), anchor
        )

    def edge(self, values: Floats, is_upper: bool) -> Floats:
        """Return where numbers begin to round to more than each value, or to less than it."""
        if self.step:
            steps = ((values - self.origin) / self.step).round(_DIGITS - 3)
            steps = np.floor(steps) + 0.5 if is_upper else np.ceil(steps) - 0.5
        between = self.origin + self.step * steps if self.step else values
        if is_upper:
            return np.select([values >= self.high, values < self.low], [np.inf, -np.inf], between)
        return np.select([values > self.high, values <= self.low], [np.inf, -np.inf], between)

    def _rounded(self, values: Floats) -> Floats:
        result = np.rint((values - self.origin) / self.step) * self.step + self.origin
        # 3 * 0.1 would miss a target of 0.3.
        return result if self.step % 1 == 0 == np.max(self.origin % 1) else result.round(_DIGITS)

    def _are_on_steps(self, y: Floats) -> bool:
        return bool(self.step) and np.array_equal(self._rounded(y), y)
