"""Forecast intervals for one series or many."""

from copy import copy
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from tubeloss.calibration.limits import resolve_limits
from tubeloss.data.rows import new_seed
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.learners.plans import PRESETS
from tubeloss.learners.width_penalty import recalibrate_delta
from tubeloss.maths.checks import Floats, check_choice, check_count
from tubeloss.series.cases import TrainingCases
from tubeloss.series.checking import ForecastChecks
from tubeloss.series.columns import Columns
from tubeloss.series.future import refuse_far_horizon
from tubeloss.series.holiday_calendar import holiday_table
from tubeloss.series.members.pretrained import check_installed
from tubeloss.series.options import TREE_MODELS, ForecastOptions
from tubeloss.series.revisions import UpdateCounts
from tubeloss.series.state import ForecastState, HistoryAlone
from tubeloss.series.table import SeriesTable
from tubeloss.series.training import fit_forecast_model
from tubeloss.series.warnings import warn
from tubeloss.series.windows import LONGEST_HORIZON
from tubeloss.threads import Workers, start_workers

MODELS = ("auto", "chronos", "lstm", "gru", "tcn")


class TubeForecaster(ForecastChecks):
    """Forecast one series or many, with an interval at each step. One model serves them all.

    Parameters
    ----------
    h : int
        Steps to forecast: at most 2,000, and at most ten times the history.
    model : {"auto", "chronos", "lstm", "gru", "tcn"}
        "auto" mixes smoothing, regression and trees. "chronos" adds the pretrained Chronos-2, and
        needs the pretrained extra. The networks need the torch extra.
    confidence_level : float, default=0.95
        The share of values that the intervals should cover.
    season_length : int, optional
        Steps in the main season. By default it is inferred; 1 means none.
    freq : str or int, optional
        A pandas frequency, or a step for integer times, to resample to. By default it is inferred.
    id_col : str or list of str, default="unique_id"
        The column that names each series, or several, such as ``["shop", "item"]``. A single
        series needs none. "North" and "NORTH" are one series, unless both have a row at the same
        time and ``aggregate`` is not set.
    time_col : str, default="ds"
        The column of dates, of periods such as "2023Q1", or of whole numbers that count steps.
    target_col : str, default="y"
        The column to forecast.
    future_features, static_features : list of str, optional
        Columns that are known in advance for each time, and columns that are fixed for a series.
        No other column is used.
    holidays : str or data frame, optional
        A country such as "US", a region such as "DE-BY", or a table of ``ds`` and ``holiday``.
        Three days on either side count too. A model keeps a country's dates for 50 years.
    missing : {"zero", "gap"}, optional
        What a time without a row means. Zeros run up to the table's last time.
    aggregate : {"sum", "mean", "first"}, optional
        How to merge rows of one series and time.
    tails : {"equal", "shortest"}
        "equal" puts half the misses on each side, as Nixtla's tools assume. "shortest" lets the
        tube shift to where the errors are dense.
    preset : {"default", "fast"}
        "fast" grows no trees, and learns from fewer past forecasts.
    limits : "auto" or (low, high)
        The lowest and highest possible value, with ``None`` for no limit. "auto" keeps a series
        at 0 or above if it has never been below. If most series go below 0, it must also have
        touched 0. "auto" may stand for ``low`` alone, as in ``("auto", 100)``.
    r, delta, n_jobs, random_state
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

    def __init__(
        self,
        h: int,
        model: str = "auto",
        *,
        confidence_level: float = 0.95,
        season_length: int | None = None,
        freq: str | int | None = None,
        id_col: str | list[str] = "unique_id",
        time_col: str = "ds",
        target_col: str = "y",
        future_features: list[str] | None = None,
        static_features: list[str] | None = None,
        holidays: Any = None,
        missing: str | None = None,
        aggregate: str | None = None,
        tails: str = "equal",
        preset: str = "default",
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
        self.holidays = holidays
        self.missing = missing
        self.aggregate = aggregate
        self.tails = tails
        self.preset = preset
        self.r = r
        self.delta = delta
        self.limits = limits
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, df: Any) -> Self:
        """Learn from a table with a row for each series and time.

        The intervals are calibrated on the errors of forecasts from many past dates. Last rows
        that have future features and no target are kept for `predict`.
        """
        table = self._read(df)
        with start_workers(self.n_jobs) as workers:
            self.fitted_ = self._fit(table, workers).archived()
        return self

    def update(self, new: Any) -> Self:
        """Take in the latest values, and adapt the intervals to them. Nothing is trained again.

        Parameters
        ----------
        new : data frame
            The columns that `fit` read. It may be only the new rows, or a whole export again: a
            value that differs replaces the old one, with a warning, and new series join. A row
            that is absent or empty leaves the old value as it is. `last_update_` has the counts.
        """
        check_is_fitted(self)
        with start_workers(self.n_jobs) as workers:
            self.fitted_ = self.fitted_.updated(new, workers)
        return self

    @property
    def season_lengths_(self) -> list[int]:
        """The seasons that are used, the main one first."""
        return list(self.fitted_.model.seasons)

    @property
    def history_(self) -> pd.DataFrame:
        """The values that the forecaster holds, on their regular grid, with NaN in the gaps."""
        return self.fitted_.table.whole().history()

    @property
    def last_update_(self) -> UpdateCounts | None:
        """``new_values``, ``revised_values`` and ``new_series`` of the latest `update`."""
        return self.fitted_.last_update

    @property
    def file_conventions_(self) -> dict[str, Any]:
        """How the training file was laid out and read. The command line sets this."""
        return self.fitted_.conventions or {}

    @file_conventions_.setter
    def file_conventions_(self, conventions: dict[str, Any]) -> None:
        self.fitted_ = replace(self.fitted_, conventions=conventions)

    @property
    def r_(self) -> float:
        """The shift that was used."""
        return float(self.fitted_.model.refiner.r)

    @property
    def delta_(self) -> float:
        """The width penalty that was used."""
        return float(self.fitted_.model.delta)

    def __getstate__(self) -> dict[str, Any]:
        saved = copy(self)
        if hasattr(self, "fitted_"):
            saved.fitted_ = replace(self.fitted_, table=self.fitted_.table.whole())
        return super(TubeForecaster, saved).__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(saved := getattr(self, "fitted_", None), HistoryAlone):
            self._check_settings()
            seeded = copy(self).set_params(random_state=self.random_state or 0)
            with start_workers(self.n_jobs) as workers:
                self.fitted_ = seeded._fit(saved.table, workers)
            warn(
                "This forecaster was saved by an earlier release. It has been refitted on its own "
                "history with its own settings, so its forecasts differ. Save it to keep this fit."
            )
        if saved is not None:
            self.fitted_ = self.fitted_.archived()

    def _check_settings(self) -> None:
        self._loss_settings()
        check_choice("model", self.model, MODELS)
        check_choice("tails", self.tails, ["equal", "shortest"])
        check_choice("preset", self.preset, PRESETS)
        resolve_limits(self.limits, 0)
        if check_count("h", self.h) > LONGEST_HORIZON:
            raise ValueError(
                f"h must be at most {LONGEST_HORIZON}; resample with freq= to see further."
            )
        if self.season_length is not None:
            check_count("season_length", self.season_length)
        if self.model == "chronos":
            check_installed()

    def _columns(self) -> Columns:
        self._check_settings()
        ids, future, static = (
            [names] if isinstance(names, str) else list(names or [])
            for names in (self.id_col, self.future_features, self.static_features)
        )
        if not ids:
            raise ValueError(f"id_col must name one column or several; got {self.id_col!r}.")
        names = ids if len(ids) > 1 else ids[0], self.time_col, self.target_col
        return Columns(*names, future, static, self.freq, self.aggregate, self.missing)

    def _read(self, df: Any) -> SeriesTable:
        table = SeriesTable.read(df, self._columns())
        refuse_far_horizon(table, self.h)
        return table

    def _fit(self, table: SeriesTable, workers: Workers) -> ForecastState:
        rng, settings = self._generator(), self._loss_settings()
        options = ForecastOptions(
            self.h,
            self.season_length,
            self.holidays,
            self.model,
            self.preset,
            settings,
            self.tails == "equal",
            partial(self._refine_with_delta, seed=new_seed(rng), workers=workers),
        )
        return ForecastState(
            table, *fit_forecast_model(table, options, rng, workers), settings.level
        )

    def _refine_with_delta(
        self, training: TrainingCases, seed: int, workers: Workers
    ) -> tuple[Learned, float]:
        settings = self._loss_settings()

        @cache
        def learn(delta: float) -> Learned:
            rng = np.random.default_rng(seed)
            return self._refine(training, settings._replace(delta=delta), rng, workers)

        delta = settings.delta
        if self.delta == "auto":
            _, delta = recalibrate_delta(
                lambda delta: training.on_latest(learn(delta)), training.y.ravel(), settings.level
            )
        return learn(delta), delta

    def _refine(
        self,
        training: TrainingCases,
        settings: LossSettings,
        rng: np.random.Generator,
        workers: Workers,
    ) -> Learned:
        # Imported here so that one process never holds both LightGBM and torch.
        if self.model in TREE_MODELS:
            from tubeloss.series.tree_refiner import fit_tree_refiner

            return fit_tree_refiner(training, settings, self.preset != "fast", rng, workers)
        from tubeloss.series.network_refiner import fit_network_refiner

        return fit_network_refiner(self.model, training, settings, rng, workers)

    def _trial_prediction(self) -> Floats:
        # Opening a file must not download a model.
        state = replace(self.fitted_, model=replace(self.fitted_.model, pretrained=None))
        panel, stretch = state.table.panel, state.calibrator.stretch
        future = np.zeros((1, state.model.h, panel.covariates.shape[1]), np.float32)
        frame = state.frame(panel.edges[-1:] - 1, future, stretch, {"median": 0.5}, None, Workers())
        return frame[["tube", "median"]].to_numpy()

    def _plain_params(self) -> dict[str, Any]:
        given = self.holidays
        plain = given if isinstance(given, str | None) else holiday_table(given).to_dict("list")
        return super()._plain_params() | {"holidays": plain}

    def _import_stored_classes(self) -> None:
        trees = ["tree_refiner", "members.trees"]
        for name in trees if self.model in TREE_MODELS else ["network_refiner"]:
            import_module(f"tubeloss.series.{name}")
