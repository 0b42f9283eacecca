"""The global forecasting model: members, their mix, a tube around it, and the chance of zero."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tubeloss.maths.checks import Floats, Ints
from tubeloss.series.analogues import ANALOGUE_CYCLES
from tubeloss.series.anchor import Anchor
from tubeloss.series.cases import Cases
from tubeloss.series.cycles import WINDOW_MEAN
from tubeloss.series.distribution import Distribution, Habits, Scale
from tubeloss.series.effort import LONGEST_HISTORY
from tubeloss.series.features import cases_of
from tubeloss.series.history import History, Query, from_zero
from tubeloss.series.holiday_calendar import Holidays
from tubeloss.series.members.member import Member, Reading, mixed
from tubeloss.series.members.pretrained import CONTEXT, Pretrained
from tubeloss.series.table import SeriesTable
from tubeloss.series.transform import Transform
from tubeloss.series.windows import LONGEST_HORIZON
from tubeloss.series.zero_chance import ZeroChance
from tubeloss.storage.records import require, stored
from tubeloss.threads import Workers

# These bound the memory of a prediction.
_CHUNK_CASES, _CHUNK_POINTS = 200_000, 3_000_000
# The slowest running means that a forecast turns on have forgotten what lies further back.
_REMEMBERED_POINTS, _REMEMBERED_CYCLES = 512, 14


@stored("forecast_model")
@dataclass(frozen=True)
class ForecastModel:
    """``weights`` mix the anchor's forecast, which is first, and the members'.

    ``young_stretch`` widens the tube of a series with one value, with two, and so on.
    """

    h: int
    seasons: list[int]
    holidays: Holidays
    transform: Transform
    negatives_are_usual: bool
    anchor: Anchor
    members: list[Member]
    weights: Floats
    zero_chance: ZeroChance
    refiner: Any  # A `Refiner`.
    delta: float
    young_stretch: Floats
    pretrained: Pretrained | None = None

    def check(self) -> None:
        require(1 <= self.h <= LONGEST_HORIZON, "a horizon")

    @property
    def reach(self) -> int:
        """How many of a series' latest points its next forecast and update read one by one."""
        seasons = self.anchor.seasons or [1]
        cycles = max((ANALOGUE_CYCLES + 1) * min(seasons), _REMEMBERED_CYCLES * max(seasons))
        points = max(cycles, CONTEXT if self.pretrained else _REMEMBERED_POINTS)
        return min(points, LONGEST_HISTORY) + self.h

    def without_series(self) -> "ForecastModel":
        """Drop what is kept by series, so that the model can cover another table."""
        return replace(
            self,
            transform=self.transform.take(np.arange(0)),
            anchor=self.anchor.without_series(),
            members=[member.without_series() for member in self.members],
        )

    def covering(self, table: SeriesTable, workers: Workers) -> "ForecastModel":
        """Fit what is kept by series, for the table's series that are new."""
        new = np.arange(len(self.transform.units), len(table.panel))
        if len(new) == 0:
            return self
        panel = table.panel.latest(new, LONGEST_HISTORY)
        transform = self.transform.extended(panel)
        history = History.of(table, panel, new, self.holidays, transform.take(new))
        members = [member.extended(history, workers) for member in self.members]
        anchor = self.anchor.extended(history, workers)
        return replace(self, transform=transform, anchor=anchor, members=members)

    def queries(
        self, table: SeriesTable, origins: Ints, future: Floats | None
    ) -> Iterator[tuple[Ints, Query]]:
        """Yield chunks of the sorted origins, each with a history of its own series alone.

        ``future`` holds the origins' covariates if they lie beyond the table.
        """
        whole = table.panel
        owners = whole.series[origins]
        points = np.cumsum(whole.lengths[owners] * (np.diff(owners, prepend=-1) != 0))
        chunk = np.arange(len(origins)) * self.h // _CHUNK_CASES + points // _CHUNK_POINTS
        for rows in np.split(np.arange(len(origins)), np.flatnonzero(np.diff(chunk)) + 1):
            index = origins[rows]
            series, first, place = np.unique(owners[rows], return_index=True, return_inverse=True)
            starts = np.maximum(whole.edges[series], index[first] + 1 - LONGEST_HISTORY)
            ends = np.minimum(
                whole.edges[series + 1], np.maximum.reduceat(index, first) + self.h + 1
            )
            panel = whole.excerpts(starts, ends - starts)
            history = History.of(table, panel, series, self.holidays, self.transform.take(series))
            known = whole.ahead(whole.covariates, index, self.h) if future is None else future[rows]
            positions = index + (panel.edges[:-1] - starts)[place]
            yield rows, Query(history, positions, from_zero(table, known), np.zeros(len(rows), int))

    def predict(self, query: Query, workers: Workers) -> Distribution:
        reading, habits = (
            read(self.anchor, query, workers),
            Habits.of(query, self.negatives_are_usual),
        )
        for member in self.members:
            reading.earlier.extend(member.forecast(reading, workers))
        scale, cases = combined(reading, self.weights, habits)
        zero_chance = self.zero_chance.predict(query, scale.log_size, workers)
        own = Distribution(scale, self.refiner.predict(cases, workers), zero_chance, habits)
        result = self.pretrained.mixed(query, own, workers) if self.pretrained else own
        age = query.n_known(query.history.panel.y)[:, None] - 1
        return result.stretched(np.append(self.young_stretch, 1).take(age, mode="clip"))


def read(anchor: Anchor, query: Query, workers: Workers) -> Reading:
    views = anchor.view(query, workers)
    return Reading(
        query, views, cases_of(query, views, anchor.seasons), [np.zeros(views.scale.shape)]
    )


def combined(reading: Reading, weights: Floats, habits: Habits) -> tuple[Scale, Cases]:
    """Mix the members, and add the signs of uncertainty that the mix shows."""
    views, centre = reading.views, mixed(reading.earlier, weights)
    path = views.forecast + centre * views.scale
    # Beside a sharp turn, a small slip in its timing is a large error.
    turns = np.abs(np.diff(path, prepend=path[:, :1], append=path[:, -1:]))
    rivals = np.abs(np.nan_to_num(reading.cases.shapes - centre[..., None].astype(np.float32)))
    signs = [
        np.abs(centre),
        np.std(reading.earlier, axis=0),
        np.maximum(turns[:, 1:], turns[:, :-1]) / views.scale,
        rivals.mean(axis=2),
        rivals[..., WINDOW_MEAN],
    ]
    cases = reading.cases.with_uncertainty(np.log(np.stack(signs, axis=2) + 0.2))
    return Scale.of(reading.query, path, views.scale, habits.is_whole), cases
