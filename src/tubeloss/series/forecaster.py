"""Forecast intervals for one series or many."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from tubeloss.calibration.limits import NO_LIMITS, resolve_limits
from tubeloss.data.rows import new_seed
from tubeloss.estimator import TubeEstimator
from tubeloss.evaluation import CURVE_LEVELS
from tubeloss.learners.base import LossSettings
from tubeloss.learners.width_penalty import recalibrate_delta
from tubeloss.maths.checks import Floats, Ints, check_choice, check_count, is_number
from tubeloss.maths.shift import equal_tail_r
from tubeloss.series.backtest import backtest_evaluation, fit_times, rolling_origins
from tubeloss.series.backtest_result import Backtest
from tubeloss.series.cases import Refiner, TrainingCases
from tubeloss.series.future import origins_and_future, refuse_far_horizon
from tubeloss.series.model import ForecastOptions, fit_forecast_model
from tubeloss.series.state import ForecastState
from tubeloss.series.table import Columns, ForecastWarning, SeriesTable
from tubeloss.series.windows import LONGEST_HORIZON
from tubeloss.threads import Workers, start_workers

MODELS = ("auto", "lstm", "gru", "tcn")


class TubeForecaster(TubeEstimator):
    """One global model that forecasts every series of a long table, with a band for each step.

    Parameters
    ----------
    h : int
        Steps to forecast.
    model : {"auto", "lstm", "gru", "tcn"}
        "auto" uses the table learners. The networks need the torch extra.
    confidence_level : float, default=0.95
    season_length : int, optional
        Steps in the main season. By default it is inferred; 1 means none.
    freq : str or int, optional
        A pandas frequency, or a step for integer times, to resample to. By default it is inferred.
    id_col, time_col, target_col : str
        The table's columns. The id column may be absent for a single series.
    future_features, static_features : list of str, optional
        Columns that are known in advance for each time, and columns that are fixed for a series.
        No other column is used.
    missing : {"zero", "gap"}, optional
        What a time without a row means.
    aggregate : {"sum", "mean", "first"}, optional
        How to merge rows of one series and time.
    tails : {"equal", "shortest"}
        "equal" puts half the misses on each side, as Nixtla's tools assume. "shortest" lets the
        tube shift to where the errors are dense.
    r, delta, limits, n_jobs, random_state
        As in `TubeRegressor`.

    Examples
    --------
    >>> days = np.arange(400)
    >>> y = 20 + 5 * (days % 7 == 5) + np.random.default_rng(0).normal(size=400)
    >>> df = pd.DataFrame({"ds": pd.date_range("2024-01-01", periods=400), "y": y})
    >>> list(TubeForecaster(h=7).fit(df).predict())
    ['unique_id', 'ds', 'tube', 'tube-lo-95', 'tube-hi-95']
    """

    _kind = "forecaster"
    fitted_: ForecastState

    def __init__(
        self,
        h: int,
        model: str = "auto",
        *,
        confidence_level: float = 0.95,
        season_length: int | None = None,
        freq: str | int | None = None,
        id_col: str = "unique_id",
        time_col: str = "ds",
        target_col: str = "y",
        future_features: list[str] | None = None,
        static_features: list[str] | None = None,
        missing: str | None = None,
        aggregate: str | None = None,
        tails: str = "equal",
        r: float | str = "auto",
        delta: float | str = 0.0,
        limits: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.h = h
        self.model = model
        self.confidence_level = confidence_level
        self.season_length = season_length
        self.freq = freq
        self.id_col = id_col
        self.time_col = time_col
        self.target_col = target_col
        self.future_features = future_features
        self.static_features = static_features
        self.missing = missing
        self.aggregate = aggregate
        self.tails = tails
        self.r = r
        self.delta = delta
        self.limits = limits
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, df: Any) -> Self:
        """Fit on a long table, and calibrate on its later errors."""
        table = self._read(df)
        with start_workers(self.n_jobs) as workers:
            self.fitted_ = self._fit(table, workers)
        return self

    def predict(self, X_df: Any = None, level: Any = None) -> pd.DataFrame:
        """Forecast ``h`` steps past each series' last value.

        A series that ended ``h`` or more steps before the others is left out, with a warning.

        Parameters
        ----------
        X_df : data frame, optional
            The id, time and future features of every step to forecast. It is not needed for
            steps that the table gave as last rows with features and no target.
        level : list of float, optional
            Levels in percent, as in Nixtla, such as ``[80, 95]``. They are nested.
        """
        check_is_fitted(self)
        state, levels = self.fitted_, self._levels(level)
        table = state.table
        origins, future = origins_and_future(table, X_df, state.model.windows.h)
        with start_workers(self.n_jobs) as workers:
            tube, _ = state.model.predict(table, origins, future, workers)
        limits = resolve_limits(self.limits, float(np.nanmin(table.panel.y)))
        result = state.frame(origins, tube, state.calibrator.stretch, levels, limits)
        _warn_if_pooled(state, max(levels))
        return result

    def update(self, new: Any) -> Self:
        """Take in later observations, without retraining, and adapt the calibration to them."""
        check_is_fitted(self)
        with start_workers(self.n_jobs) as workers:
            self.fitted_, _, _ = self.fitted_.advanced(self.fitted_.table.extended(new), workers)
        return self

    def cross_validation(
        self,
        df: Any,
        n_windows: int = 1,
        step_size: int = 1,
        refit: bool = False,
        level: Any = None,
    ) -> pd.DataFrame:
        """Backtest from rolling origins; the last window ends with each series' last value.

        No forecast depends on any value after its cutoff. With ``refit=False`` the model is
        fitted once, and then takes in the data as `update` would. This forecaster is not changed.

        Returns
        -------
        The columns of `predict`, with ``cutoff`` and the actual values.
        """
        return self._cross_validation(self._read(df), n_windows, step_size, refit, level)

    def evaluate(self, df: Any, n_windows: int = 3) -> Backtest:
        """Backtest on the latest ``n_windows`` horizons: coverage, point errors and a verdict."""
        table, level = self._read(df), self._loss_settings().level
        levels = [other * 100 for other in {level, *CURVE_LEVELS} if other <= level]
        result = self._cross_validation(table, n_windows, self.h, False, levels)
        return backtest_evaluation(result, table, self.season_length)

    @property
    def season_lengths_(self) -> list[int]:
        """The seasons that are used, the main one first."""
        return list(self.fitted_.model.windows.seasons)

    @property
    def history_(self) -> pd.DataFrame:
        """The values that the forecaster holds, on their regular grid, with NaN in the gaps."""
        return self.fitted_.table.history()

    @property
    def r_(self) -> float:
        return float(self.fitted_.model.refiner.r)

    @property
    def delta_(self) -> float:
        return float(self.fitted_.model.delta)

    def _read(self, df: Any) -> SeriesTable:
        self._loss_settings()
        check_choice("model", self.model, MODELS)
        check_choice("tails", self.tails, ["equal", "shortest"])
        resolve_limits(self.limits, 0)
        if check_count("h", self.h) > LONGEST_HORIZON:
            raise ValueError(
                f"h must be at most {LONGEST_HORIZON}; resample with freq= to see further."
            )
        if self.season_length is not None:
            check_count("season_length", self.season_length)
        future, static = (
            [names] if isinstance(names, str) else list(names or [])
            for names in (self.future_features, self.static_features)
        )
        names = self.id_col, self.time_col, self.target_col
        table = SeriesTable.read(
            df, Columns(*names, future, static, self.freq, self.aggregate, self.missing)
        )
        refuse_far_horizon(table, self.h)
        return table

    def _fit(self, table: SeriesTable, workers: Workers) -> ForecastState:
        rng, level = self._generator(), self._loss_settings().level
        refine = partial(self._refine_with_delta, seed=new_seed(rng), workers=workers)
        options = ForecastOptions(
            self.h, self.season_length, self.tails == "equal", self.model == "auto", refine
        )
        return ForecastState(table, *fit_forecast_model(table, options, rng, workers), level)

    def _refine_with_delta(
        self, training: TrainingCases, seed: int, workers: Workers
    ) -> tuple[Any, float]:
        settings = self._loss_settings()
        if self.tails == "equal" and settings.r is None:
            settings = settings._replace(r=equal_tail_r(training.y[training.known], settings.level))

        def learn(delta: float) -> Refiner:
            return self._refine(
                training, settings._replace(delta=delta), np.random.default_rng(seed), workers
            )

        if self.delta != "auto":
            return learn(settings.delta), settings.delta
        learned, delta = recalibrate_delta(
            lambda delta: training.tried_on_latest(learn(delta), workers),
            training.y.ravel(),
            settings.level,
        )
        return learned.model, delta

    def _refine(
        self,
        training: TrainingCases,
        settings: LossSettings,
        rng: np.random.Generator,
        workers: Workers,
    ) -> Refiner:
        # Imported here so that one process never holds both LightGBM and torch.
        if self.model == "auto":
            from tubeloss.series.tree_refiner import fit_tree_refiner

            return fit_tree_refiner(training, settings, rng, workers)
        from tubeloss.series.network_refiner import fit_network_refiner

        return fit_network_refiner(self.model, training, settings, rng, workers)

    def _cross_validation(
        self, table: SeriesTable, n_windows: int, step_size: int, refit: bool, level: Any
    ) -> pd.DataFrame:
        levels = self._levels(level)
        windows = check_count("n_windows", n_windows), check_count("step_size", step_size)
        cutoffs = rolling_origins(table.panel, self.h, *windows)
        rounds = np.hsplit(cutoffs, n_windows) if refit else [cutoffs]
        with start_workers(self.n_jobs) as workers:
            frames = [
                self._backtest(table, tick, origins, levels, workers)
                for together in rounds
                for tick, origins in fit_times(table.panel, together)
            ]
        return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)

    def _backtest(
        self, table: SeriesTable, tick: int, origins: Ints, levels: list[float], workers: Workers
    ) -> pd.DataFrame:
        panel, ticks = table.panel, table.panel.ticks(origins)
        fitted = self._fit(replace(table, panel=panel.until(tick)), workers)
        _, when, stretches = fitted.advanced(
            replace(table, panel=panel.until(ticks.max())), workers
        )
        tube, _ = fitted.model.predict(table, origins, None, workers)
        stretch = stretches[np.searchsorted(when, ticks, side="right")]
        # An automatic floor at 0 holds until the first negative value has been seen.
        first_negative = panel.ticks(np.flatnonzero(panel.y < 0)).min(initial=2**62)
        before, after = (np.array(resolve_limits(self.limits, lowest)) for lowest in (0, -1))
        limits = np.where(ticks < first_negative, before[:, None], after[:, None])[..., None]
        frame = replace(fitted, table=table).frame(origins, tube, stretch, levels, tuple(limits))
        _warn_if_pooled(fitted, max(levels))
        frame.insert(2, "cutoff", table.clock.times(np.repeat(ticks, self.h)))
        frame.insert(3, self.target_col, panel.ahead(panel.y, origins, self.h).ravel())
        return frame.set_axis(np.repeat(origins, self.h)).dropna(subset=self.target_col)

    def _levels(self, level: Any) -> list[float]:
        if level is None:
            return [self._loss_settings().level]
        levels = list(level) if isinstance(level, Iterable) else [level]
        if not levels or not all(is_number(percent) and 1 < percent < 100 for percent in levels):
            raise ValueError(f"level must list percentages, such as [80, 95]; got {level!r}.")
        return sorted({percent / 100 for percent in levels})

    def _trial_prediction(self) -> Floats:
        state, panel = self.fitted_, self.fitted_.table.panel
        origins, future = (
            panel.edges[-1:] - 1,
            np.zeros((1, state.model.windows.h, panel.covariates.shape[1])),
        )
        tube, _ = state.model.predict(state.table, origins, future, Workers())
        return (
            state.frame(origins, tube, state.calibrator.stretch, [0.5], NO_LIMITS)
            .iloc[:, 2:]
            .to_numpy()
        )

    def _import_stored_classes(self) -> None:
        import_module(f"tubeloss.series.{'tree' if self.model == 'auto' else 'network'}_refiner")


def _warn_if_pooled(state: ForecastState, level: float) -> None:
    steps = np.flatnonzero(state.calibrator.pooled_steps(level)) + 1
    if len(steps):
        warnings.warn(
            f"The history is too short for exact {level * 100:g}% ranks at {len(steps)} of "
            f"{state.model.windows.h} steps, so errors are pooled across steps and series, and "
            "coverage is approximate.",
            ForecastWarning,
            stacklevel=3,
        )
