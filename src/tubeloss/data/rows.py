"""Encoded training rows, as every learner takes them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from tubeloss.maths.checks import Floats, Ints, Mask


@dataclass(frozen=True)
class Rows:
    """Training rows: encoded features, a standardised target and weights with mean 1."""

    X: Floats
    y: Floats
    weight: Floats
    categorical: Mask
    is_outlier: Mask
    is_copy: Mask

    def __len__(self) -> int:
        return len(self.y)

    @property
    def typical_weight(self) -> Floats:
        """The weights with outliers at zero, for measuring the usual size of an error."""
        return self.weight * ~self.is_outlier

    def take(self, index: Ints) -> "Rows":
        """Select rows by sorted, distinct positions."""
        return self if len(index) == len(self) else self.repeated(index)

    def repeated(self, index: Ints) -> "Rows":
        return Rows(
            self.X[index],
            self.y[index],
            self.weight[index],
            self.categorical,
            self.is_outlier[index],
            self.is_copy[index],
        )

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        names = [field.name for field in fields(cls) if field.name != "categorical"]
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return replace(parts[0], **columns)

    def with_numbers(self, X: Floats) -> "Rows":
        """``X`` has further columns of numbers in front of these rows' own."""
        return replace(
            self, X=X, categorical=np.pad(self.categorical, (X.shape[1] - self.X.shape[1], 0))
        )

    def ordinary(self, index: Ints) -> Ints:
        """Leave out outliers and copies, which mislead any least-squares fit."""
        kept = index[~(self.is_outlier | self.is_copy)[index]]
        return kept if len(kept) else index


def sample_of(index: Ints, size: int, rng: np.random.Generator) -> Ints:
    """Return at most ``size`` of the positions, in order."""
    return index if len(index) <= size else np.sort(rng.choice(index, size, replace=False))


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31 - 1))
