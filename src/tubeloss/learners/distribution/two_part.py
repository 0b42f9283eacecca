"""A two-part model for targets that often take one value, as costs are often exactly zero.

It learns the chance of any other value and that value's size. A robust centre cannot: wherever
most rows are zero, it sees only zeros.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tubeloss.data.outliers import typing_errors
from tubeloss.data.rows import Rows
from tubeloss.learners.distribution.regression import Regression, TreeBooster, fit_regression
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored

# Share of the rows from which one value counts as a point mass.
_LEAST_SHARE = 0.2
_SHAPE_POINTS = 1001
_KNOT_LEVELS = np.array(
    [0.2, 0.4, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999]
)


class Mixture(NamedTuple):
    """Each row's distribution: ``mass`` or, with ``chance``, that plus ``size`` times a draw.

    ``shape`` holds evenly spaced quantiles of the draws.
    """

    mass: float
    chance: Floats
    size: Floats
    shape: Floats
    shape_mean: float

    @property
    def mean(self) -> Floats:
        return self.mass + self.chance * self.size * self.shape_mean

    def quantile(self, share: Any) -> Floats:
        """``share`` is a number, or has the rows on its last axis."""
        under, chance = self.chance * np.mean(self.shape < 0), self.chance
        place = np.where(share < under, share, share - (1 - chance)) / chance
        draw = self.shape[(np.clip(place, 0, 1) * (len(self.shape) - 1)).round().astype(int)]
        is_mass = (share >= under) & (share <= under + 1 - chance)
        return self.mass + np.where(is_mass, 0, self.size * draw)

    def bounds(self, level: Any) -> Floats:
        """Return equal-tailed bounds. Misses that one side cannot use go to the other."""
        miss = 1 - level
        under = self.chance * np.mean(self.shape < 0)
        below, above = (
            np.minimum(miss / 2, np.maximum(beyond, miss - (1 - self.chance)))
            for beyond in (under, self.chance - under)
        )
        return np.array([self.quantile(miss - above), self.quantile(1 - miss + below)])

    def bands(self) -> Bands:
        """Return bands with ``at_least`` set, or calibration would cover only the safe rows."""
        pivot, (lower, upper) = self.quantile(0.5), self.bounds(_KNOT_LEVELS[:, None])
        below, above = (
            np.maximum.accumulate(np.maximum(distance, 0)).T
            for distance in (pivot - lower, upper - pivot)
        )
        # A last knot, a size further out, lets calibration reach any value.
        below, above = (
            np.column_stack([knots, knots[:, -1] + self.size]) for knots in (below, above)
        )
        return Bands(pivot, below, above, self.mean, np.r_[_KNOT_LEVELS, 0.9999], self.bounds)


@stored("two_part")
@dataclass(frozen=True)
class TwoPart:
    mass: float
    chance: Regression
    size: Regression
    shape: Floats
    shape_mean: float

    def predict(self, X: Floats) -> Mixture:
        return self.mixture(self.chance.predict(X), self.size.predict(X))

    def mixture(self, chance: Floats, size: Floats) -> Mixture:
        return Mixture(self.mass, np.maximum(chance, 1e-9), size, self.shape, self.shape_mean)


def find_point_mass(y: Floats) -> float | None:
    """Return the commonest value, if it is most of the rows, or many and the lowest or highest."""
    values, counts = np.unique(y, return_counts=True)
    top, share = int(np.argmax(counts)), counts.max() / len(y)
    is_mass = share > 0.5 or (share >= _LEAST_SHARE and top in (0, len(values) - 1))
    return float(values[top]) if is_mass and len(values) > 1 else None


def fit_two_part(
    mass: float, rows: Rows, fold_groups: Ints, trees: TreeBooster | None, rng: np.random.Generator
) -> tuple[TwoPart, Mixture]:
    """Return the model, and each row's out-of-fold distribution."""
    is_other = rows.y != mass
    chance_model, chance = fit_regression(
        "logit", replace(rows, y=is_other * 1.0), fold_groups, trees, 0.0, rng
    )
    counted = is_other & ~typing_errors(rows.y, rows.is_outlier)
    index = np.flatnonzero(counted if counted.any() else is_other)
    others, distance = rows.take(index), rows.y[index] - mass
    size_model, own = fit_regression(
        "log", replace(others, y=np.abs(distance)), fold_groups[index], trees, 0.5, rng
    )
    size = size_model.predict(rows.X)
    size[index] = own
    points = np.linspace(0, 1, _SHAPE_POINTS)
    shape = np.quantile(distance / own, points, method="inverted_cdf", weights=others.weight)
    model = TwoPart(
        mass,
        chance_model,
        size_model,
        shape,
        float(others.weight @ distance / (others.weight @ own)),
    )
    return model, model.mixture(chance, size)
