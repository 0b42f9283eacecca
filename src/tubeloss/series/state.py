"""A fitted forecaster: its history, model and calibration, and how they move forward in time."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.caching import cached_property
from tubeloss.calibration.steps import StepCalibrator
from tubeloss.maths.checks import Floats, Ints, Side, first_few
from tubeloss.series.archive import with_archive
from tubeloss.series.dependence import Dependence
from tubeloss.series.distribution import Distribution, evidence
from tubeloss.series.model import ForecastModel
from tubeloss.series.panel import Panel, runs
from tubeloss.series.past_errors import past_errors
from tubeloss.series.revisions import UpdateCounts, revisions
from tubeloss.series.table import SeriesTable
from tubeloss.series.warnings import warn
from tubeloss.storage.records import stored
from tubeloss.threads import Workers
from tubeloss.wording import amount

# The calibration learns as surely from this many forecasts of one date as from more.
_SCORED_SERIES = 1000


@stored("forecast_history")
@dataclass(frozen=True)
class HistoryAlone:
    """What is left of a saved forecaster whose model this release cannot run."""

    table: SeriesTable


@stored("forecast_state")
@dataclass(frozen=True)
class ForecastState:
    table: SeriesTable
    model: ForecastModel
    calibrator: StepCalibrator
    level: float
    last_update: UpdateCounts | None = None
    # How the command line read the table, so that it reads later ones alike.
    conventions: dict[str, Any] | None = None

    def updated(self, df: Any, workers: Workers) -> "ForecastState":
        """Take in an export that may repeat or revise the history, and count what it brought."""
        table = self.table.extended(df)
        before = (self.table if type(table) is type(self.table) else self.table.whole()).panel
        series, ticks, old, new = revisions(before, table.panel)
        if len(series):
            changes = (
                f"{table.name(*cell)} from {amount(was)} to {amount(now)}"
                for *cell, was, now in islice(zip(series, ticks, old, new, strict=True), 4)
            )
            warn(f"The table revises {len(series):,} of the old values: {first_few(changes, 3)}.")
        added = len(table.panel.observed) - len(before.observed)
        counts = UpdateCounts(added, len(series), len(table.ids) - len(before))
        return replace(self.advanced(table, workers)[0], last_update=counts).archived()

    def archived(self) -> "ForecastState":
        """Set aside the part of the history that is too old for the model to read."""
        return replace(self, table=with_archive(self.table, self.model.reach))

    def advanced(
        self, table: SeriesTable, workers: Workers
    ) -> tuple["ForecastState", Ints, Floats]:
        """Take in a longer table, and adapt to the errors on its new values.

        Also return those values' ticks, and the stretch before each and after the last.
        """
        old, panel, h = self.table.panel, table.panel, self.model.h
        model = self.model.covering(table, workers)
        # A new series' past was never forecast, so it says nothing of the calibration.
        seen_until = np.r_[
            np.where(old.lengths > 0, old.last_ticks, 2**62), np.full(len(panel) - len(old), 2**62)
        ]
        firsts = np.maximum(seen_until - h + 1, panel.first_ticks)
        counts = np.where(panel.last_ticks > seen_until, panel.last_ticks - firsts, 0)
        origins = runs(panel.edges[1:] - 1 - counts, counts)
        origins = self._worth_scoring(panel, origins[~np.isnan(panel.y[origins])])
        targets = panel.ticks(origins)[:, None] + np.arange(1, h + 1)
        scores: Floats = np.empty(targets.shape)
        # Chronos-2 is too slow for this many origins, and its scores are as large as our own.
        own = replace(model, pretrained=None)
        for rows, query in own.queries(table, origins, None) if len(origins) else []:
            forecast = own.predict(query, workers)
            scores[rows] = forecast.scores(evidence(query, forecast.habits))
        scores[targets <= seen_until[panel.series[origins], None]] = np.nan
        calibrator, when, stretches = self.calibrator.adapted(scores, targets, self.level)
        return replace(self, table=table, model=model, calibrator=calibrator), when, stretches

    def replayed(
        self,
        table: SeriesTable,
        origins: Ints,
        shares: dict[str, float],
        limits: Any,
        workers: Workers,
    ) -> pd.DataFrame:
        """Forecast from origins in a longer table, as if `update` had brought each one's past.

        Return the steps that have a value, with it and their cutoff, indexed by their origins.
        """
        panel, ticks, h = table.panel, table.panel.ticks(origins), self.model.h
        _, when, stretches = self.advanced(replace(table, panel=panel.until(ticks.max())), workers)
        stretch = stretches[np.searchsorted(when, ticks, side="right")]
        frame = replace(self, table=table).frame(origins, None, stretch, shares, limits, workers)
        place, target = frame.columns.get_loc("tube"), table.columns.target
        frame.insert(place, "cutoff", table.clock.times(np.repeat(ticks, h)))
        frame.insert(place + 1, target, panel.ahead(panel.y, origins, h).ravel())
        return frame.set_axis(np.repeat(origins, h)).dropna(subset=target)

    def _worth_scoring(self, panel: Panel, origins: Ints) -> Ints:
        """Keep enough origins of each date, from the same series at each."""
        most = max(_SCORED_SERIES, self.calibrator.errors_for_full_pace)
        if len(panel) <= most:
            return origins
        lots = np.random.default_rng(0).random(len(panel))[panel.series[origins]]
        return origins[pd.Series(lots).groupby(panel.ticks(origins)).rank().to_numpy() <= most]

    def bound_shares(self, levels: list[float], side: Side = "both") -> dict[str, float]:
        """Return Nixtla's name for each bound, and the share of the values that lie under it."""
        tails = {
            level: self.calibrator.tails(level) if side == "both" else (1 - level, level)
            for level in levels
        }
        lower = {f"tube-lo-{level * 100:g}": tails[level][0] for level in reversed(levels)}
        upper = {f"tube-hi-{level * 100:g}": tails[level][1] for level in levels}
        return {"both": lower | upper, "lower": lower, "upper": upper}[side]

    def frame(
        self,
        origins: Ints,
        future: Floats | None,
        stretch: Floats,
        shares: dict[str, float],
        limits: Any,
        workers: Workers,
    ) -> pd.DataFrame:
        """Give the forecast, and a column for each named quantile. ``stretch`` may be by origin."""
        h, parts = self.model.h, []
        stretch = np.broadcast_to(stretch, (len(origins), h))
        for rows, query in self.model.queries(self.table, origins, future):
            forecast = self.model.predict(query, workers)
            columns = self.columns(forecast, stretch[rows], list(shares.values()), limits)
            parts.append(columns.reshape(len(columns), -1))
        named = dict(zip(["tube", *shares], np.hstack(parts), strict=True))
        return self.table.label(origins, np.arange(h) + 1).assign(**named)

    def columns(
        self, forecast: Distribution, stretch: Floats, shares: list[float], limits: Any
    ) -> Floats:
        """Return the point forecast and these quantiles, (columns, origins, h)."""
        score_at = partial(self.calibrator.score_at, stretch=stretch)
        quantiles = [forecast.quantile(share, score_at) for share in shares]
        return forecast.within(
            limits, np.array([forecast.mean(self.calibrator.score_at), *quantiles])
        )

    def dependence(self, workers: Workers) -> Dependence:
        """Measure how the errors go together, once for each history. It is not saved."""
        if not self._measured:
            past = past_errors(self.table.whole(), self.model, workers)
            self._measured.append(Dependence.fit(past, self.table))
        return self._measured[0]

    @cached_property
    def _measured(self) -> list[Dependence]:
        return []
