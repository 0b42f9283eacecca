"""What a learner is given, and what it gives back."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.maths.loss import Tube
from tubeloss.parts.threads import Workers


@dataclass(frozen=True)
class Rows:
    """Training rows: encoded features, a standardised target and weights with mean 1."""

    X: Floats
    y: Floats
    weight: Floats
    categorical: Mask
    is_stray: Mask
    is_copy: Mask

    def __len__(self) -> int:
        return len(self.y)

    def take(self, index: Ints) -> "Rows":
        """Select rows by sorted, distinct positions."""
        if len(index) == len(self):
            return self
        return Rows(
            self.X[index],
            self.y[index],
            self.weight[index],
            self.categorical,
            self.is_stray[index],
            self.is_copy[index],
        )

    def ordinary(self, index: Ints) -> Ints:
        """Leave out strays and copies, which mislead any least-squares fit."""
        kept = index[~(self.is_stray | self.is_copy)[index]]
        return kept if len(kept) else index


class Aim(NamedTuple):
    """The Tube loss's settings. With ``r=None`` the learner chooses the shift."""

    level: float
    r: float | None
    delta: float


class TubeModel(Protocol):
    @property
    def r(self) -> float: ...

    def predict(self, features: Any, /, workers: Workers) -> Tube: ...


class Learned(NamedTuple):
    """A fitted model, and its tubes for ``rows``, each made without that row."""

    model: TubeModel
    rows: Ints
    tube: Tube


def sample_of(index: Ints, size: int, rng: np.random.Generator) -> Ints:
    """Return at most ``size`` of the positions, in order."""
    return index if len(index) <= size else np.sort(rng.choice(index, size, replace=False))


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31 - 1))
