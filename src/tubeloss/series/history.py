"""What the members read: the series' sizes on their own scale, and the origins to forecast from."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tubeloss.caching import cached_property
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.series.archive import Archive, Extremes
from tubeloss.series.clock import Clock
from tubeloss.series.effort import LONGEST_HISTORY
from tubeloss.series.holiday_calendar import Holidays, day_numbers
from tubeloss.series.panel import Panel
from tubeloss.series.running import running_sum
from tubeloss.series.table import SeriesTable
from tubeloss.series.transform import Transform


@dataclass(frozen=True)
class History:
    """Some series, or excerpts of them. ``ids`` are their rows in what members keep by series.

    ``categorical`` flags the future features, and then the static ones. ``earlier`` tells of the
    values that are in the ``archive``.
    """

    panel: Panel
    ids: Ints
    clock: Clock
    holidays: Holidays
    static: Floats
    categorical: Mask
    transform: Transform
    archive: Archive
    earlier: Extremes

    @classmethod
    def of(
        cls,
        table: SeriesTable,
        panel: Panel,
        series: Ints,
        holidays: Holidays,
        transform: Transform,
    ) -> "History":
        """``panel`` and ``transform`` hold these series of the table, or excerpts of them."""
        schemas = filter(None, (table.future_schema, table.static_schema))
        categorical = np.concatenate([np.empty(0, bool), *(each.categorical for each in schemas)])
        panel = replace(panel, covariates=from_zero(table, panel.covariates))
        static, archive = table.static[series], Archive.of(table)
        earlier = archive.extremes.take(series)
        earlier = earlier._replace(lowest_features=from_zero(table, earlier.lowest_features))
        return cls(
            panel, series, table.clock, holidays, static, categorical, transform, archive, earlier
        )

    @cached_property
    def sizes(self) -> Floats:
        """The transformed values. Zeros are NaN like gaps, as their chance is forecast apart."""
        return self.sizes_of(self.panel.y, self.panel.series)

    def sizes_of(self, y: Floats, series: Ints) -> Floats:
        return self.transform.forward(np.where(y == 0, np.nan, y), series)

    @cached_property
    def first_sizes(self) -> Floats:
        """What each series is taken to be until its first size: as large as a usual one."""
        usual = np.full(len(self.panel), self.transform.usual_unit)
        return self.transform.forward(usual, np.arange(len(usual)))

    @property
    def is_number(self) -> Mask:
        """Which of the future features are numbers."""
        return ~self.categorical[: self.panel.covariates.shape[1]]

    def days(self, ticks: Ints) -> Ints:
        """Return the day number of each tick."""
        first = ticks.min()
        return day_numbers(self.clock.times(np.arange(first, ticks.max() + 1)))[ticks - first]

    def is_holiday(self, ticks: Ints) -> Mask:
        return np.isin(self.days(ticks), self.holidays.days)


def from_zero(table: SeriesTable, covariates: Floats) -> Floats:
    """Undo the centring of encoded numbers, so that a price keeps its ratios."""
    zeros = np.zeros(covariates.shape[-1], np.float32)
    if schema := table.future_schema:
        for column in schema.used:
            # Far from 0, ratios say nothing more, and single precision would lose the differences.
            if column.kind == "number" and abs(column.centre) < 100 * column.spread:
                zeros[schema.positions[column.name]] = -column.centre / column.spread
    return covariates - zeros


class Query(NamedTuple):
    """Origins, which are positions in the history, and the features of the steps after each.

    In training, ``folds`` says which of a member's refits may serve each origin.
    """

    history: History
    origins: Ints
    covariates: Floats
    folds: Ints

    @property
    def h(self) -> int:
        return self.covariates.shape[1]

    @property
    def series(self) -> Ints:
        return self.history.panel.series[self.origins]

    @property
    def ticks(self) -> Ints:
        """The tick of each step, (origins, h)."""
        return self.history.panel.ticks(self.origins)[:, None] + np.arange(1, self.h + 1)

    @property
    def actual(self) -> Floats:
        """What followed each origin, with NaN where that is not known."""
        return self.history.panel.ahead(self.history.panel.y, self.origins, self.h)

    @property
    def _is_at_ends(self) -> bool:
        """Whether each series has one origin, its last point. No running total is needed then."""
        return np.array_equal(self.origins, self.history.panel.edges[1:] - 1)

    def take(self, index: Any) -> "Query":
        return Query(self.history, self.origins[index], self.covariates[index], self.folds[index])

    def so_far(self, pick: np.ufunc, values: Floats, earlier: Floats) -> Floats:
        """Return a column with the highest or lowest up to each origin, by ``np.fmax`` or ``fmin``.

        ``earlier`` is each series' own before its ``values`` begin, or NaN.
        """
        panel = self.history.panel
        if self._is_at_ends:
            return pick(pick.reduceat(values, panel.edges[:-1]), earlier)[:, None]
        result = np.empty(len(values))
        for _, positions, is_inside in panel.blocks(1_000_000):
            result[positions[is_inside]] = pick.accumulate(values[positions], axis=1)[is_inside]
        return pick(result[self.origins], earlier[self.series])[:, None]

    def fading_counts(self, flags: Mask, gains: tuple[float, ...]) -> Floats:
        """Count the flags so far, forgetting a share at each step: (gains, origins, 1)."""
        panel, result = self.history.panel, np.empty((len(gains), len(self.origins), 1))
        for series, positions, is_inside in panel.blocks(200_000):
            if self._is_at_ends:
                ages = np.arange(positions.shape[1])
                backward = flags.take(self.origins[series, None] - ages, mode="clip") & is_inside
                result[:, series, 0] = (
                    np.maximum(np.subtract(1, gains)[:, None] ** ages, 1e-30) @ backward.T
                )
                continue
            rows = np.flatnonzero(np.isin(self.series, series))
            place = (
                pd.Index(series).get_indexer(self.series[rows]),
                panel.history(self.origins[rows]) - 1,
            )
            values = flags[positions] + 1e-20  # It keeps the sums from slow, denormal numbers.
            result[:, rows, 0] = [running_sum(values, gain)[place] for gain in gains]
        return result

    def n_known(self, values: Floats, last: int = 2**62) -> Ints:
        """Count the values that are not NaN up to each origin, in all or among the ``last``."""
        if self._is_at_ends and not np.isnan(values).any():
            return self.history.panel.lengths.clip(max=last)
        known, reach = (
            np.r_[0, np.cumsum(~np.isnan(values))],
            self.history.panel.history(self.origins),
        )
        return known[self.origins + 1] - known[self.origins + 1 - reach.clip(max=last)]

    def before(self, values: Floats, distances: Ints) -> Floats:
        """Return the values at these distances before each origin, NaN before its series began."""
        result = values.take(self.origins[:, None] - distances, axis=0, mode="clip")
        result[distances >= self.history.panel.history(self.origins)[:, None]] = np.nan
        return result

    def sizes_before(self, distances: Ints) -> Floats:
        """Return the sizes at distances that may reach into the archive."""
        history, panel = self.history, self.history.panel
        result = self.before(history.sizes, distances)
        if history.archive.panels:
            is_archived = distances >= panel.history(self.origins)[:, None]
            rows, columns = np.nonzero(is_archived & (distances < LONGEST_HISTORY))
            series, ticks = self.series[rows], panel.ticks(self.origins)[rows] - distances[columns]
            y = history.archive.values(history.ids[series], ticks)
            result[rows, columns] = history.sizes_of(y, series)
        return result

    def phase_distances(self, length: int, cycles: int = 1) -> Ints:
        return length * cycles - 1 - np.arange(self.h) % length

    def in_phase(self, values: Floats, length: int, cycles: int = 1) -> Floats:
        """Return each step's value in the latest cycle that is known, or in an earlier one."""
        return self.before(values, self.phase_distances(length, cycles))

    def calendar(self) -> Floats:
        """Return the clock's fields for each step, (origins, h, fields)."""
        ticks = self.ticks
        return self.history.clock.calendar(ticks.min(), ticks.max())[ticks - ticks.min()]


def mean_of_known(values: Floats) -> Floats:
    """Return a column with each row's mean, which is 0 if all are NaN."""
    count = np.maximum((~np.isnan(values)).sum(axis=1, keepdims=True), 1)
    return np.nansum(values, axis=1, keepdims=True) / count
