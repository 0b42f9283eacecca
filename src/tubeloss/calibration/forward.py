"""Coverage forward in time: how errors grow with the distance from the training period."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from scipy.special import ndtri

from tubeloss.calibration.limits import Limits
from tubeloss.data.columns import Column
from tubeloss.data.schema import Schema
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Mask
from tubeloss.metrics import interval_score
from tubeloss.storage.records import stored

_YEAR = 365.25
# A shortfall counts unless chance alone would give it this often. Missing a drift costs coverage
# and a false alarm only a little width, so the bar is low.
_CHANCE = 0.05
# The fitted sizes, in order: the stretch of the lower and of the upper side; a constant error; one
# that grows with the distance; and the time effect's doubt. Few folds say little of the future, so
# each has a floor, and is held toward what it would be if the model knew itself well.
_LEAST = np.array([0.8, 0.8, 0.0, 0.1, 0.8])
_EXPECTED = np.array([1.0, 1.0, 0.03, 0.3, 1.0])
_PULL = np.array([0.02, 0.02, 0.2, 0.02, 0.005])
# The interval score alone would undo the tube's shift, and with it the tube's narrowness.
_PULL_TO_EVEN = 0.15
# Fewer later rows than this may show that more width is needed, but not that less will do.
_ROWS_TO_NARROW = 200


@stored("forward")
@dataclass(frozen=True)
class Forward:
    """How models fitted on the earlier rows covered ``rows`` later ones, before any widening.

    If ``is_applied``, rows after ``until`` have a model and a calibration of their own.
    """

    column: str
    until: str
    encoded_until: float
    rows: int
    coverage: float
    is_applied: bool

    def ending_with(self, column: Column, cells: pd.Series) -> "Forward":
        """End the training period with the latest of these dates."""
        latest = cells.iloc[[np.nanargmax(column.measure(cells)[0])]]
        until = str(pd.Timestamp(round(column.measure(latest)[0][0]), unit="s"))
        encoded = float(np.float32(column.encode(latest)[0][0][0]))
        return replace(self, until=until.removesuffix(" 00:00:00"), encoded_until=encoded)

    def is_later(self, schema: Schema, encoded: Floats) -> Mask:
        return encoded[:, schema.positions[self.column]] > self.encoded_until


@stored("period")
@dataclass(frozen=True)
class Period:
    """The training period in the encoded column at ``place``, whose unit is ``unit_days`` long."""

    place: int
    first: float
    last: float
    unit_days: float

    @property
    def days(self) -> float:
        return (self.last - self.first) * self.unit_days

    def days_after(self, encoded: Floats) -> Floats:
        """Negative within the period. A row without a date counts as its last day."""
        return np.nan_to_num(encoded[:, self.place].astype(float) - self.last) * self.unit_days


class Remoteness(NamedTuple):
    """For each row: the days after training, and the time effect's standard deviation there."""

    days: Floats
    doubt: Floats


@stored("drift")
@dataclass(frozen=True)
class Drift:
    """How much more later rows err than rows of the training period. See `_LEAST` for ``sizes``."""

    period: Period
    sizes: Floats
    level: float

    @classmethod
    def fit(
        cls,
        period: Period,
        y: Floats,
        bands: Bands,
        remoteness: Remoteness,
        level: float,
        limits: Limits,
    ) -> tuple["Drift", float]:
        """Return the sizes that give forward folds the best interval score, and that score.

        They are then scaled together, so that the folds are covered at the level.
        """
        halves, error = np.abs(bands.at_level(level) - bands.pivot), y - bands.pivot
        terms = _variances(period, bands, remoteness, level) * ndtri((1 + level) / 2) ** 2

        def reach(sizes: Floats) -> Floats:
            return np.sqrt((sizes[:2, None] * halves) ** 2 + terms @ sizes[2:] ** 2)

        def score(sizes: Floats) -> float:
            lower, upper = np.clip(bands.pivot + np.array([[-1], [1]]) * reach(sizes), *limits)
            return interval_score(y, lower, upper, level) + 1e-300

        def cost(sizes: Floats) -> float:
            lopsidedness = _PULL_TO_EVEN * (sizes[0] - sizes[1]) ** 2
            return np.log(score(sizes)) + _PULL @ (sizes - _EXPECTED) ** 2 + lopsidedness

        sizes = scipy.optimize.minimize(
            cost,
            _EXPECTED + 0.05,
            method="Nelder-Mead",
            bounds=[(least, None) for least in _LEAST],
            options={"xatol": 0.02, "fatol": 1e-4},
        ).x
        below, above = reach(sizes) + 1e-300
        needed = np.quantile(np.where(error > 0, error / above, -error / below), level)
        sizes *= np.clip(needed, 0.5, 10)
        if len(y) < _ROWS_TO_NARROW:
            return cls(period, np.maximum(sizes, _EXPECTED), level), score(sizes)
        return cls(period, sizes, level), score(sizes)

    def applied(self, bands: Bands, remoteness: Remoteness) -> Bands:
        sizes = self.sizes
        if self.period.days < _YEAR:
            # Folds in the seasons that were seen are no reason to narrow in the others.
            sizes = np.r_[sizes[:2] / min(sizes[:2].mean(), 1), sizes[2:4], max(sizes[4], 1)]
        deviation = np.sqrt(_variances(self.period, bands, remoteness, self.level) @ sizes[2:] ** 2)
        wider = bands._replace(below=bands.below * sizes[0], above=bands.above * sizes[1])
        return wider.with_further_error(deviation, deviation)


def _variances(period: Period, bands: Bands, remoteness: Remoteness, level: float) -> Floats:
    """The second grows as a random walk's does, and equals the first after one more period."""
    unit = (bands.spread / 2 / ndtri((1 + level) / 2)) ** 2
    distance = np.maximum(remoteness.days, 0) / period.days
    return np.column_stack([unit, unit * distance, remoteness.doubt**2])


def falls_short(covered: Mask, level: float, calibration_rows: int) -> bool:
    """Allow for chance both in the rows that were tested and in those that were calibrated on."""
    size = calibration_rows + 1
    return bool(
        scipy.stats.betabinom.cdf(covered.sum(), len(covered), size * level, size * (1 - level))
        < _CHANCE
    )
