"""The target's units, so that learners always see numbers near 1."""

from dataclasses import dataclass

import numpy as np

from tubeloss.maths.checks import Floats, Mask
from tubeloss.maths.loss import Tube
from tubeloss.parts.archive import stored

_STRAY_SHARE = 0.05
_STRAY_GAP = 10


def find_strays(y: Floats) -> Mask:
    """Mark the few targets that a tenfold gap parts from all the others, such as typing errors."""
    distance = np.abs(y - np.median(y))
    ranked = np.sort(distance[distance > 0])
    tail = ranked[-int(_STRAY_SHARE * len(ranked)) - 2 :]
    gaps = np.flatnonzero(tail[1:] > _STRAY_GAP * tail[:-1])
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
