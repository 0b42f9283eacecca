"""How a forecaster is checked: on the past, and on the values that have come since its fit."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from tubeloss.maths.checks import Side, check_count
from tubeloss.series.answers import ForecastAnswers, warn_if_pooled
from tubeloss.series.backtest import (
    Judging,
    NoLaterValuesError,
    backtest_evaluation,
    fit_times,
    origins_since,
    rolling_origins,
)
from tubeloss.series.backtest_result import Backtest
from tubeloss.series.state import ForecastState
from tubeloss.series.table import SeriesTable
from tubeloss.threads import Workers, start_workers


class ForecastChecks(ForecastAnswers):
    h: int
    season_length: int | None
    holidays: Any

    def cross_validation(
        self,
        df: Any,
        n_windows: int = 1,
        step_size: int = 1,
        refit: bool = False,
        level: Any = None,
    ) -> pd.DataFrame:
        """Forecast the past from several cutoffs, up to each series' last value.

        No forecast depends on any value after its cutoff. With ``refit=False`` the model is
        fitted once, and then takes in the data as `update` would. This forecaster is not changed.

        Returns
        -------
        data frame
            The columns of `predict`, with ``cutoff`` and the actual values.
        """
        table, levels = self._read(df), self._levels(level)
        return self._cross_validation(table, n_windows, step_size, refit, levels, "both")

    def evaluate(
        self,
        df: Any,
        n_windows: int = 3,
        *,
        confidence_level: float | None = None,
        side: Side = "both",
        by: str | None = None,
        tolerance: float = 0.0,
    ) -> Backtest:
        """Backtest on the table's last horizons: coverage, point errors and a verdict.

        A copy with these settings is fitted on the rows before them. This one is not changed.

        Parameters
        ----------
        df : data frame
            A table as for `fit`.
        n_windows : int
            How many horizons to forecast, one after the other.
        confidence_level, side, tolerance
            As in `TubeRegressor.evaluate`.
        by : str, optional
            An id column, the time or a feature. Coverage is shown for each of its values.
        """
        table = self._read(df)
        judging = self._judging(table, confidence_level, side, by, tolerance)
        result = self._cross_validation(table, n_windows, self.h, False, judging.levels, side)
        return backtest_evaluation(result, table, judging, self.season_length, self.holidays)

    def evaluate_forecasts(
        self,
        new: Any,
        *,
        confidence_level: float | None = None,
        side: Side = "both",
        by: str | None = None,
        tolerance: float = 0.0,
    ) -> Backtest:
        """Compare this fitted model's forecasts with the values that have come since its history.

        Call it before `update`. The first ``h`` steps are `predict`'s. If more have come, each
        further ``h`` are forecast as if the model had been updated. It is not changed.

        Parameters
        ----------
        new : data frame
            A table as for `update`. Old rows and new series are passed over.
        confidence_level, side, by, tolerance
            As in `evaluate`.

        Raises
        ------
        ValueError
            If the table has no later value of a known series.
        """
        check_is_fitted(self)
        state = self.fitted_
        judging = self._judging(state.table, confidence_level, side, by, tolerance)
        table = state.table.extended(new, may_revise=False)
        origins = origins_since(state.table.panel, table.panel, state.model.h)
        if len(origins) == 0:
            raise NoLaterValuesError(
                "The table has no values after the model's history, so there is nothing to "
                "compare its forecasts with. evaluate() runs a backtest on such a table."
            )
        shares = state.bound_shares(judging.levels, side)
        with start_workers(self.n_jobs) as workers:
            result = state.replayed(table, origins, shares, self.limits, workers)
        return backtest_evaluation(
            result.reset_index(drop=True), table, judging, self.season_length, self.holidays
        )

    def _read(self, df: Any) -> SeriesTable:
        raise NotImplementedError

    def _fit(self, table: SeriesTable, workers: Workers) -> ForecastState:
        raise NotImplementedError

    def _judging(
        self, table: SeriesTable, level: float | None, side: Side, by: str | None, tolerance: float
    ) -> Judging:
        level = self.confidence_level if level is None else level
        return Judging(level, side, by, tolerance).checked(table.columns)

    def _cross_validation(
        self,
        table: SeriesTable,
        n_windows: int,
        step_size: int,
        refit: bool,
        levels: list[float],
        side: Side,
    ) -> pd.DataFrame:
        windows = check_count("n_windows", n_windows), check_count("step_size", step_size)
        cutoffs = rolling_origins(table.panel, self.h, *windows)
        rounds = np.hsplit(cutoffs, n_windows) if refit else [cutoffs]
        frames = []
        with start_workers(self.n_jobs) as workers:
            for together in rounds:
                for tick, origins in fit_times(table.panel, together):
                    fitted = self._fit(replace(table, panel=table.panel.until(tick)), workers)
                    shares = fitted.bound_shares(levels, side)
                    frames.append(fitted.replayed(table, origins, shares, self.limits, workers))
                    warn_if_pooled(fitted, max(levels))
        return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)
