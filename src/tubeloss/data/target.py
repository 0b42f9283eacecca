"""The target's units, so that learners always see numbers near 1."""

from dataclasses import dataclass

import numpy as np

from tubeloss.maths.checks import Floats
from tubeloss.storage.records import stored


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
