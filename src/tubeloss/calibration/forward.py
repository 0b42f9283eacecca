"""Coverage forward in time: how errors grow with the distance from the training period."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from tubeloss.calibration.limits import Limits
from tubeloss.data.calendar import Calendar, times_of
from tubeloss.data.columns import Column
from tubeloss.data.schema import Schema
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Mask
from tubeloss.maths.quantiles import z_value
from tubeloss.metrics import interval_score
from tubeloss.storage.records import stored

_YEAR = 365.25
# The p-value below which coverage counts as short. Missing a drift costs coverage and a false alarm
# only a little width, so the test is lenient.
_SIGNIFICANCE = 0.05
# The fitted sizes, in order: factors for the lower and the upper half-width; a constant extra
# error; one that grows with the time since training; and a factor for the time effect's standard
# deviation. A few folds say little of the future, so each has a floor and a prior.
_LOWEST_SIZES = np.array([0.8, 0.8, 0.0, 0.1, 0.8])
_PRIOR_SIZES = np.array([1.0, 1.0, 0.03, 0.3, 1.0])
_PRIOR_STRENGTHS = np.array([0.02, 0.02, 0.2, 0.02, 0.005])
# The interval score alone would make both tails equal, and so undo the narrowing that `r` gives.
_ASYMMETRY_PENALTY = 0.15
# Fewer later rows than this may show that more width is needed, but not that less will do.
_ROWS_TO_NARROW = 200


@stored("forward")
@dataclass(frozen=True)
class Forward:
    """How models fitted on the earlier rows covered ``rows`` later ones, before any widening.

    If ``is_applied``, rows after ``until`` have a model and a calibration of their own. With a
    ``calendar`` the time stands in several columns, and ``column`` lists them.
    """

    column: str
    until: str
    encoded_until: float
    rows: int
    coverage: float
    is_applied: bool
    calendar: Calendar | None = None

    def ending_with(self, column: Column, cells: pd.Series) -> "Forward":
        """End the training period with the latest of these dates."""
        latest = cells.iloc[[np.nanargmax(column.measure(cells)[0])]]
        until = str(pd.Timestamp(round(column.measure(latest)[0][0]), unit="s"))
        encoded = float(np.float32(column.encode(latest)[0][0][0]))
        return replace(self, until=until.removesuffix(" 00:00:00"), encoded_until=encoded)

    def is_later(self, schema: Schema, encoded: Floats) -> Mask:
        place = schema.positions.get(self.column, -1)
        return times_of(encoded, place, self.calendar) > self.encoded_until


@stored("period")
@dataclass(frozen=True)
class Period:
    """The training period in the encoded column at ``place``, whose unit is ``unit_days`` long."""

    place: int
    first: float
    last: float
    unit_days: float
    calendar: Calendar | None = None

    @property
    def days(self) -> float:
        return (self.last - self.first) * self.unit_days

    def times(self, encoded: Floats) -> Floats:
        return times_of(encoded, self.place, self.calendar)

    def days_after(self, encoded: Floats) -> Floats:
        """Negative within the period. A row without a date counts as its last day."""
        return np.nan_to_num(self.times(encoded).astype(float) - self.last) * self.unit_days


class Remoteness(NamedTuple):
    """For each row: the days after training, and the time effect's standard deviation there."""

    days: Floats
    effect_std: Floats


@stored("drift")
@dataclass(frozen=True)
class Drift:
    """The extra error of rows after the training period. `_LOWEST_SIZES` explains ``sizes``."""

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
        """Return the drift that gives the forward folds the best interval score, and that score.

        Its sizes are then scaled together, so that the folds are covered at the level.
        """
        halves, error = np.abs(bands.at_level(level) - bands.pivot), y - bands.pivot
        terms = _variances(period, bands, remoteness, level) * z_value(level) ** 2

        def half_widths(sizes: Floats) -> Floats:
            return np.sqrt((sizes[:2, None] * halves) ** 2 + terms @ sizes[2:] ** 2)

        def score(sizes: Floats) -> float:
            lower, upper = np.clip(
                bands.pivot + np.array([[-1], [1]]) * half_widths(sizes), *limits
            )
            return interval_score(y, lower, upper, level) + 1e-300

        def cost(sizes: Floats) -> float:
            asymmetry = _ASYMMETRY_PENALTY * (sizes[0] - sizes[1]) ** 2
            return np.log(score(sizes)) + _PRIOR_STRENGTHS @ (sizes - _PRIOR_SIZES) ** 2 + asymmetry

        sizes = scipy.optimize.minimize(
            cost,
            _PRIOR_SIZES + 0.05,
            method="Nelder-Mead",
            bounds=[(least, None) for least in _LOWEST_SIZES],
            options={"xatol": 0.02, "fatol": 1e-4},
        ).x
        below, above = half_widths(sizes) + 1e-300
        needed = np.quantile(np.where(error > 0, error / above, -error / below), level)
        sizes *= np.clip(needed, 0.5, 10)
        if len(y) < _ROWS_TO_NARROW:
            return cls(period, np.maximum(sizes, _PRIOR_SIZES), level), score(sizes)
        return cls(period, sizes, level), score(sizes)

    def applied(self, bands: Bands, remoteness: Remoteness) -> Bands:
        sizes = self.sizes
        if self.period.days < _YEAR:
            # Under a year of data says nothing of the other seasons, so it may not narrow.
            sizes = np.r_[sizes[:2] / min(sizes[:2].mean(), 1), sizes[2:4], max(sizes[4], 1)]
        deviation = np.sqrt(_variances(self.period, bands, remoteness, self.level) @ sizes[2:] ** 2)
        wider = bands._replace(below=bands.below * sizes[0], above=bands.above * sizes[1])
        return wider.with_further_error(deviation, deviation)


def _variances(period: Period, bands: Bands, remoteness: Remoteness, level: float) -> Floats:
    """Return a column for each extra variance: constant, growing, and the time effect's.

    The second grows as a random walk's does, and equals the first after one more training period.
    """
    unit = (bands.spread / 2 / z_value(level)) ** 2
    distance = np.maximum(remoteness.days, 0) / period.days
    return np.column_stack([unit, unit * distance, remoteness.effect_std**2])


def falls_short(covered: Mask, level: float, calibration_rows: int) -> bool:
    """Test whether coverage is below the level, allowing for noise in the calibration too."""
    size = calibration_rows + 1
    return bool(
        scipy.stats.betabinom.cdf(covered.sum(), len(covered), size * level, size * (1 - level))
        < _SIGNIFICANCE
    )
