"""Which first and last periods of a roll-up the rows cover only in part."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tubeloss.maths.checks import Ints, Mask
from tubeloss.series.clock import Clock
from tubeloss.storage.records import require, stored

_RESOLUTIONS = {"D": 1, "h": 1 / 24, "min": 1 / 1440, "s": 1 / 86_400, "us": 0}
_FEWEST_GAPS = 10
_USUAL_GAP_QUANTILE = 0.99


class TableEdges(NamedTuple):
    """What some series cannot tell of their table: its partial periods and largest allowance."""

    cut_periods: Ints
    sparsest: int


@stored("rollup_source")
@dataclass(frozen=True)
class Source:
    """The grid of the rows that are rolled up, and how many of its steps may pass without a row.

    A period is partial if it lacks more steps than that before the first row, or after the last.
    So holidays, nights and slow items do not make it partial.
    """

    clock: Clock
    table_allowance: int
    ids: list[Any]
    allowances: Ints

    @classmethod
    def infer(cls, times: pd.Index, periods: Clock) -> "Source":
        return cls(_source_clock(times.unique().sort_values(), periods), 0, [], np.empty(0, int))

    def check(self) -> None:
        require(self.allowances.shape == (len(self.ids),), "the source of a roll-up")

    def cut_periods(self, times: pd.Index, periods: Clock) -> Ints:
        """Return the first and last period of a table with these times, if they are partial."""
        steps, ticks = (clock.ticks(times, resample=True) for clock in (self.clock, periods))
        together = np.zeros(len(steps), int)
        allowance = _allowances(together, steps)[0]
        return np.unique(ticks[self._are_cut(together, allowance, (-1, 1), steps, ticks, periods)])

    def sparsest(self, labels: pd.Series, times: pd.Index) -> int:
        """Return the largest allowance of these series."""
        steps = self.clock.ticks(times, resample=True)
        return int(_allowances(pd.factorize(labels)[0], steps)[0].max())

    def partial_rows(
        self,
        labels: pd.Series,
        times: pd.Index,
        periods: Clock,
        absent_is_zero: bool,
        edges: TableEdges | None = None,
    ) -> tuple["Source", Mask]:
        """Return this source with what the rows add to it, and the rows of partial periods.

        ``edges`` are those of a larger table, if the rows are only some of its series.
        """
        codes, distinct = pd.factorize(labels)
        steps = self.clock.ticks(times, resample=True)
        known = pd.Index(self.ids, dtype=object).get_indexer(distinct.astype(object))
        own, gap_counts = _allowances(codes, steps)
        # A few rows do not show a new series' habits, so it may be as sparse as any other.
        sparsest = max(own.max(), self.allowances.max(initial=edges.sparsest if edges else 0))
        earlier = np.r_[self.allowances, 0][known]
        own = np.maximum(
            own, np.where((known < 0) & (gap_counts < _FEWEST_GAPS), sparsest, earlier)
        )
        together = np.zeros(len(codes), int)
        table = max(int(_allowances(together, steps)[0][0]), self.table_allowance)
        shared = own if len(distinct) == 1 else np.array([table])

        ticks = periods.ticks(times, resample=True)
        if edges:
            is_partial = np.isin(ticks, edges.cut_periods)
        else:
            is_partial = self._are_cut(together, shared, (-1, 1), steps, ticks, periods)
        # Where no row means 0, every series runs to the table's end.
        sides = (-1,) if absent_is_zero else (-1, 1)
        is_partial |= self._are_cut(codes, own, sides, steps, ticks, periods)
        grown = replace(
            self,
            table_allowance=self.table_allowance if self.ids else table,
            ids=self.ids + distinct[known < 0].tolist(),
            allowances=np.r_[self.allowances, own[known < 0]],
        )
        return grown, is_partial

    def are_sparse(self, labels: pd.Series, times: pd.Index) -> Mask:
        """Say which rows' series have far fewer rows than in the fit, as a few corrections do."""
        codes, distinct = pd.factorize(labels)
        steps = pd.Series(self.clock.ticks(times, resample=True)).groupby(codes)
        known = pd.Index(self.ids, dtype=object).get_indexer(distinct.astype(object))
        usual_gap = np.r_[self.allowances, np.inf][known] + 1
        return np.asarray(steps.max() - steps.min() >= 2 * usual_gap * steps.nunique())[codes]

    def _are_cut(
        self,
        groups: Ints,
        allowance: Ints,
        sides: tuple[int, ...],
        steps: Ints,
        ticks: Ints,
        periods: Clock,
    ) -> Mask:
        """Say which rows lie in their group's first (-1) or last (1) period, if that is partial."""
        is_partial = np.zeros(len(groups), bool)
        for side in sides:
            edges, edge_ticks = (_outermost(each, groups, side) for each in (steps, ticks))
            expected = self.clock.times(edges + side * (allowance + 1))
            is_cut = periods.ticks(expected, resample=True) == edge_ticks
            is_partial |= is_cut[groups] & (ticks == edge_ticks[groups])
        return is_partial


def _source_clock(times: pd.Index, periods: Clock) -> Clock:
    """Return the times' own grid or, for irregular ones, that of their days, hours or minutes."""
    with suppress(ValueError):
        clock = Clock.infer(times, np.zeros(len(times), int), find_closed_times=True)
        if np.ptp(clock.ticks(times)) < 2 * len(times):
            return clock
    if not periods.is_calendar:
        return Clock.at(1, times)
    unit = next(unit for unit, days in _RESOLUTIONS.items() if 2 * days <= periods.days_per_tick())
    even = Clock.at(unit, times)
    floored = even.times(np.unique(even.ticks(times, resample=True)))
    with suppress(ValueError):
        return Clock.infer(floored, np.zeros(len(floored), int), find_closed_times=True)
    return even


def _allowances(groups: Ints, steps: Ints) -> tuple[Ints, Ints]:
    """Return for each group how many absent steps are no surprise, and its number of gaps."""
    order, count = np.lexsort((steps, groups)), groups.max() + 1
    groups, gaps = groups[order], np.diff(steps[order])
    is_gap = (groups[1:] == groups[:-1]) & (gaps > 0)
    absent = pd.Series(gaps[is_gap] - 1).groupby(groups[1:][is_gap])
    usual = absent.quantile(_USUAL_GAP_QUANTILE, "higher").reindex(range(count), fill_value=0)
    # Random gaps outrun any quantile now and then, while single holidays stay single.
    allowances = np.maximum(2 * usual.to_numpy(int) - 1, 0)
    return allowances, np.bincount(groups[1:][is_gap], minlength=count)


def _outermost(values: Ints, groups: Ints, side: int) -> Ints:
    return side * pd.Series(side * values).groupby(groups).max().to_numpy()
