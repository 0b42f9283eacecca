"""The target's units, so that learners always see numbers near 1."""

from dataclasses import dataclass

import numpy as np

from tubeloss.maths.checks import Floats, Mask
from tubeloss.maths.loss import Tube
from tubeloss.storage.records import stored

_OUTLIER_SHARE = 0.05
_OUTLIER_GAP = 10


def find_outliers(y: Floats) -> Mask:
    """Mark the few targets more than 10 times as far out as any other, such as typing errors."""
    distance = np.abs(y - np.median(y))
    ranked = np.sort(distance[distance > 0])
    tail = ranked[-int(_OUTLIER_SHARE * len(ranked)) - 2 :]
    gaps = np.flatnonzero(tail[1:] > _OUTLIER_GAP * tail[:-1])
    return distance > (tail[gaps[0]] if len(gaps) else np.inf)


@stored("target")
@dataclass(frozen=True)
class Target:
    name: str | None
    centre: float
    spread: float
    lowest: float

    @classmethod
    def describe(cls, name: str | None, y: Floats) -> "Target":
        centre = np.median(y)
        distance = np.abs(y - centre)
        spread = np.median(distance[distance > 0]) if distance.any() else abs(centre) or 1.0
        return cls(name, float(centre), float(spread), float(y.min()))

    def standardise(self, y: Floats) -> Floats:
        return (y - self.centre) / self.spread

    def restore(self, tube: Tube) -> Tube:
        return Tube(*(values * self.spread + self.centre for values in tube))
