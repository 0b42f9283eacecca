"""The old part of a long history, set aside so that updates and forecasts do not grow with it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tubeloss.maths.checks import Floats, Ints
from tubeloss.series.effort import LONGEST_HISTORY
from tubeloss.series.panel import Panel
from tubeloss.series.table import SeriesTable

# Series are cut at multiples of this tick, so seldom, and alike however their rows arrived.
_CUT_EVERY = 64
# A level skips zeros and gaps, so a slow item keeps as many points as hold this many other values.
_FEWEST_SIZES = 200


class Extremes(NamedTuple):
    """A row for each series, with NaN where it has no values. ``fraction`` is 0 for counts."""

    lowest: Floats
    highest: Floats
    fraction: Floats
    lowest_features: Floats

    @classmethod
    def of(cls, panel: Panel) -> "Extremes":
        def reduced(pick: np.ufunc, values: Floats) -> Floats:
            result = np.full((len(panel), *values.shape[1:]), np.nan, values.dtype)
            result[panel.lengths > 0] = pick.reduceat(values, panel.edges[:-1][panel.lengths > 0])
            return result

        y = panel.y
        return cls(
            reduced(np.fmin, y),
            reduced(np.fmax, y),
            reduced(np.fmax, y - np.floor(y)),
            reduced(np.fmin, panel.covariates),
        )

    def take(self, series: Ints) -> "Extremes":
        """Series that came later have none."""
        rows = np.minimum(series, len(self.lowest))
        return Extremes._make(np.insert(each, len(each), np.nan, axis=0)[rows] for each in self)


class Archive(NamedTuple):
    """Each of the ``panels`` has a later stretch of each series than the one before it."""

    panels: list[Panel]
    extremes: Extremes

    @classmethod
    def of(cls, table: SeriesTable) -> "Archive":
        if isinstance(table, RecentTable):
            return table.archive
        return cls([], Extremes.of(table.panel.latest(np.empty(0, int), 0)))

    def extended(self, panel: Panel) -> "Archive":
        panels = [*self.panels, panel]
        # Joining only panels of like size keeps them few, and copies each value just a few times.
        while len(panels) > 1 and len(panels[-2].y) <= 2 * len(panels[-1].y):
            panels[-2:] = [Panel.joined(panels[-2:])]
        picks = np.fmin, np.fmax, np.fmax, np.fmin
        both = zip(
            picks, self.extremes.take(np.arange(len(panel))), Extremes.of(panel), strict=True
        )
        return Archive(panels, Extremes._make(pick(old, new) for pick, old, new in both))

    def values(self, series: Ints, ticks: Ints) -> Floats:
        """Return the value of each series at its tick, or NaN."""
        result = np.full(len(series), np.nan)
        for panel in self.panels:
            result = np.fmax(result, panel.at(panel.y, series, ticks))
        return result


@dataclass(frozen=True, kw_only=True)
class RecentTable(SeriesTable):
    """A table whose panel holds only each series' latest points. Files hold its `whole`."""

    archive: Archive

    def whole(self) -> SeriesTable:
        panel = Panel.joined([*self.archive.panels, self.panel])
        return SeriesTable(**self.stored_fields(panel=panel))

    def refuse_strays(self, times: Any) -> None:
        try:
            super().refuse_strays(times)
        except ValueError:  # A longer history allows a longer pause.
            self.whole().refuse_strays(times)


def with_archive(table: SeriesTable, reach: int) -> SeriesTable:
    """Archive what lies more than about ``reach`` points before each series' end."""
    panel = table.panel
    if panel.lengths.max(initial=0) <= reach:
        return table
    sizes = np.r_[-(2**62), np.flatnonzero(np.abs(panel.y) > 0)]
    ends = panel.edges[1:]
    holding_sizes = ends - sizes[np.maximum(np.searchsorted(sizes, ends) - _FEWEST_SIZES, 0)]
    needed = np.maximum(reach, np.minimum(holding_sizes, LONGEST_HISTORY))
    cuts = (panel.last_ticks + 1 - needed) // _CUT_EVERY * _CUT_EVERY
    old = np.maximum(cuts - panel.first_ticks, 0)
    if not old.any():
        return table
    starts = panel.edges[:-1]
    recent = panel.excerpts(starts + old, panel.lengths - old)
    archive = Archive.of(table).extended(panel.excerpts(starts, old))
    return RecentTable(**table.stored_fields(panel=recent), archive=archive)
