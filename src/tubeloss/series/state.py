"""A fitted forecaster: its history, model and calibration, and how they move forward in time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.calibration.steps import StepCalibrator, signed_scores
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.loss import Tube
from tubeloss.series.model import ForecastModel
from tubeloss.series.table import SeriesTable
from tubeloss.storage.records import stored
from tubeloss.threads import Workers


@stored("forecast_state")
@dataclass(frozen=True)
class ForecastState:
    table: SeriesTable
    model: ForecastModel
    calibrator: StepCalibrator
    level: float

    def advanced(
        self, table: SeriesTable, workers: Workers
    ) -> tuple["ForecastState", Ints, Floats]:
        """Take in a longer table, and adapt to the errors on its new values.

        Also return those values' ticks, and the stretch before each and after the last.
        """
        old, panel, h = self.table.panel, table.panel, self.model.windows.h
        model = self.model.covering(panel)
        # A new series' past was never forecast, so it says nothing of the calibration.
        seen_until = np.r_[
            np.where(old.lengths > 0, old.last_ticks, 2**62), np.full(len(panel) - len(old), 2**62)
        ]
        candidates = panel.observed
        series, ticks = panel.series[candidates], panel.ticks(candidates)
        last = panel.last_ticks[series]
        origins = candidates[
            (ticks + h > seen_until[series]) & (ticks < last) & (last > seen_until[series])
        ]
        targets = panel.ticks(origins)[:, None] + np.arange(1, h + 1)
        scores: Floats = np.empty(targets.shape)
        if len(origins):
            tube, is_flat = model.predict(table, origins, None, workers)
            scores = signed_scores(panel.ahead(panel.y, origins, h), tube)
            scores[is_flat[:, None] | (targets <= seen_until[panel.series[origins], None])] = np.nan
        calibrator, when, stretches = self.calibrator.adapted(scores, targets, self.level)
        return replace(self, table=table, model=model, calibrator=calibrator), when, stretches

    def frame(
        self,
        origins: Ints,
        tube: Tube,
        stretch: Floats,
        levels: list[float],
        limits: tuple[Any, Any],
    ) -> pd.DataFrame:
        """Lay the forecasts out with Nixtla's column names."""
        bounds = {
            level: self.calibrator.interval(tube, level, self.level, stretch) for level in levels
        }
        columns = {"tube": tube.mean}
        columns |= {f"tube-lo-{level * 100:g}": bounds[level][0] for level in reversed(levels)}
        columns |= {f"tube-hi-{level * 100:g}": bounds[level][1] for level in levels}
        clipped = {name: np.clip(values, *limits).ravel() for name, values in columns.items()}
        return self.table.label(origins, np.arange(self.model.windows.h) + 1).assign(**clipped)
