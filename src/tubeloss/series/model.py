"""The global forecasting model: a local forecast, a shared linear correction, and a tube."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tubeloss.calibration.steps import StepCalibrator, signed_scores
from tubeloss.data.rows import sample_of
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.loss import Tube
from tubeloss.series.autoregression import fit_autoregression, lag_features
from tubeloss.series.cases import Cases, Refiner, TrainingCases
from tubeloss.series.effects import Effects
from tubeloss.series.panel import Panel
from tubeloss.series.seasons import find_seasons
from tubeloss.series.table import SeriesTable
from tubeloss.series.windows import LOCAL_FORECASTERS, Views, Windows
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

logger = logging.getLogger(__name__)

# These bound the time and memory of a fit; more gave no narrower intervals.
_MOST_CASES = 1_000_000
_MOST_ORIGINS = 60_000
_MOST_SCORES = 6000
# The linear correction is refitted this often along the history.
_TIME_BLOCKS = 6
# With fewer separate errors than this, they all go to calibration and nothing more is learned.
_FEW_ERRORS = 500
_CHUNK_CASES = 400_000
# Counted further, the length of the history would tell the date, and learners would use it so.
_SHORT_HISTORY = 25
# This many late origins calibrate 95% to within about a point.
_ENOUGH_LATE = 1000
_TOO_SHORT = "The series are too short to learn their errors from. Give 30 points or more."


@stored("forecast_model")
@dataclass(frozen=True)
class ForecastModel:
    windows: Windows
    effects: Effects | None
    coefficients: Floats
    refiner: Any  # A `Refiner`, once it is fitted.
    delta: float = 0.0

    def predict(
        self, table: SeriesTable, origins: Ints, future: Floats | None, workers: Workers
    ) -> tuple[Tube, np.ndarray]:
        """Return tubes of shape (origins, h), and which origins have a flat history.

        ``future`` holds the origins' covariates if they lie beyond the table.
        """
        y = self.adjusted(table.panel)
        parts = []
        size = 1 + _CHUNK_CASES // self.windows.h
        for rows in (slice(start, start + size) for start in range(0, len(origins), size)):
            index = origins[rows]
            known = self.covariates(table.panel, index) if future is None else future[rows]
            views = self.windows.view(y, index, table.panel.history(index), workers)
            correction = lag_features(views) @ self.coefficients
            cases = _cases(table, index, views, correction, known)
            first = (
                views.forecast + correction * views.scale + self.effect(table.panel, index, known)
            )
            tube = first + np.array(self.refiner.predict(cases, workers)) * views.scale
            parts.append((tube, views.is_flat))
        tubes, flats = zip(*parts, strict=True)
        return Tube(*np.concatenate(tubes, axis=1)), np.concatenate(flats)

    def covering(self, panel: Panel) -> "ForecastModel":
        return replace(self, effects=self.effects.covering(panel)) if self.effects else self

    def covariates(self, panel: Panel, origins: Ints) -> Floats:
        return panel.ahead(panel.covariates, origins, self.windows.h)

    def adjusted(self, panel: Panel) -> Floats:
        """Return the values without the covariates' effects, and without gaps."""
        y = panel.y - self.effects.of(panel.covariates, panel.series) if self.effects else panel.y
        return panel.filled(y, min(self.windows.seasons, default=1))

    def effect(self, panel: Panel, origins: Ints, covariates: Floats) -> Floats | float:
        if self.effects is None:
            return 0.0
        series = np.repeat(panel.series[origins], self.windows.h)
        return self.effects.of(covariates.reshape(len(series), -1), series).reshape(
            len(origins), -1
        )


class ForecastOptions(NamedTuple):
    """``refine`` returns a refiner and the delta that it used."""

    h: int
    season_length: int | None
    equal_tails: bool
    may_skip_learning: bool
    refine: Callable[[TrainingCases], tuple[Refiner, float]]


class _Replay(NamedTuple):
    """Past forecasts' errors, and each target's place in its series, from 0 to 1."""

    origins: Ints
    cases: Cases
    errors: Floats
    horizon_age: Floats


def fit_forecast_model(
    table: SeriesTable, options: ForecastOptions, rng: np.random.Generator, workers: Workers
) -> tuple[ForecastModel, StepCalibrator]:
    logger.info("Replaying past forecasts")
    model, replay = _replay(table, options, rng, workers)
    logger.info("Fitting the bounds")
    training, late_errors = _divide_in_time(replay, options)
    refiner, delta = options.refine(training)
    logger.info("Calibrating")
    late = sample_of(np.flatnonzero(~np.isnan(late_errors).all(axis=1)), _MOST_SCORES, rng)
    scores = signed_scores(late_errors[late], refiner.predict(replay.cases.take(late), workers))
    calibrator = StepCalibrator.fit(scores, replay.origins[late], options.equal_tails)
    return replace(model, refiner=refiner, delta=delta), calibrator


def _replay(
    table: SeriesTable, options: ForecastOptions, rng: np.random.Generator, workers: Workers
) -> tuple[ForecastModel, _Replay]:
    """Return the model without its refiner, and what that model got wrong in the past."""
    panel, h = table.panel, options.h
    seasons = find_seasons(panel, options.season_length, table.clock.usual_seasons())
    schema = table.future_schema
    effects = Effects.fit(panel, schema.categorical, seasons) if schema else None
    windows = Windows(h, seasons, *_usual_sizes(panel), [new(seasons) for new in LOCAL_FORECASTERS])
    model = ForecastModel(windows, effects, np.empty(0), None)
    origins, age, horizon_age = _choose_origins(panel, h, seasons, rng)
    views = model.windows.view(model.adjusted(panel), origins, panel.history(origins), workers)
    known = model.covariates(panel, origins)
    actual = panel.ahead(panel.y, origins, h) - model.effect(panel, origins, known)
    errors = (actual - views.forecast) / views.scale
    if not views.is_flat.all():  # A flat history has no scale to measure errors in.
        errors[views.is_flat] = np.nan
    is_whole = (horizon_age[:, -1] <= 1) & (np.isnan(errors).mean(axis=1) < 0.5)
    known_by = np.where(is_whole, np.ceil(horizon_age[:, -1] * _TIME_BLOCKS), -1).astype(int)
    blocks = (age * _TIME_BLOCKS).astype(int)
    coefficients, correction = fit_autoregression(lag_features(views), errors, blocks, known_by)
    cases = _cases(table, origins, views, correction, known)
    replay = _Replay(origins, cases, errors - correction, horizon_age)
    return replace(model, coefficients=coefficients), replay


def _divide_in_time(replay: _Replay, options: ForecastOptions) -> tuple[TrainingCases, Floats]:
    """Return the earlier errors to learn from, and the later ones to calibrate on."""
    origins, cases, errors, age = replay
    has_few_errors = options.may_skip_learning and len(origins) < _FEW_ERRORS * options.h**0.5
    late_share = np.clip(_ENOUGH_LATE * options.h**0.25 / len(origins), 0.2, 0.5)
    cut = 1.0 if has_few_errors else 1 - late_share
    is_late = has_few_errors | (age > cut)
    early = errors if has_few_errors else np.where(is_late, np.nan, errors)
    training = TrainingCases(
        cases, early, np.minimum(age / cut, 1), has_few_errors, options.equal_tails
    )
    if not training.known.any():
        raise ValueError(_TOO_SHORT)
    return training, np.where(is_late, errors, np.nan)


def _choose_origins(
    panel: Panel, h: int, seasons: list[int], rng: np.random.Generator
) -> tuple[Ints, Floats, Floats]:
    """Return origins, their ages and their targets', from 0 at a series' first to 1 at its end."""
    warm_up = np.clip(panel.lengths // 3, 3, 2 * max([12, *seasons]) + 1)
    history, series = panel.history(panel.observed), panel.series[panel.observed]
    usable = panel.observed[(history >= warm_up[series]) & (history < panel.lengths[series])]
    if len(usable) < 2:
        raise ValueError(_TOO_SHORT)
    origins = sample_of(usable, min(_MOST_ORIGINS, max(_MOST_CASES // h, 2000)), rng)
    series = panel.series[origins]
    steps = (panel.history(origins) - warm_up[series])[:, None] + np.arange(h + 1)
    ages = steps / (panel.lengths - warm_up)[series, None]
    return origins, ages[:, 0], ages[:, 1:]


def _usual_sizes(panel: Panel) -> tuple[float, float]:
    """Return a typical series' mean change, and its ratio to the level."""
    series, y = panel.series[panel.observed], panel.y[panel.observed]
    same = np.flatnonzero(series[1:] == series[:-1])
    changes, levels, counts = (
        np.bincount(series[same], weights)
        for weights in (np.abs(np.diff(y))[same], np.abs(y)[same], None)
    )
    moves = (changes > 0) & (levels > 0)
    if not moves.any():
        return 1.0, 0.1
    return float(np.median(changes[moves] / counts[moves])), float(
        np.median(changes[moves] / levels[moves])
    )


def _cases(
    table: SeriesTable, origins: Ints, views: Views, correction: Floats, covariates: Floats
) -> Cases:
    panel, (n, h) = table.panel, correction.shape
    steps = np.arange(1, h + 1)
    ticks = panel.ticks(origins)[:, None] + steps
    growth = np.log(views.scale / views.scale[:, :1])
    uncertainty = [
        np.log(np.abs(correction) + 0.2),
        np.log(steps),
        -np.log(steps),
        -growth,
        -np.log(np.minimum(panel.history(origins), _SHORT_HISTORY))[:, None],
    ]
    static = table.static[panel.series[origins], None]
    parts = [
        views.uncertainty,
        *(np.asarray(sign)[..., None] for sign in uncertainty),
        views.shapes,
        correction[..., None],
        np.diff(views.lags[:, None, -4:]),
        table.clock.calendar(ticks.min(), ticks.max())[ticks - ticks.min()],
        covariates,
        static,
    ]
    X = np.concatenate(
        [np.broadcast_to(p, (n, h, p.shape[-1])) for p in parts], axis=2, dtype=np.float32
    )
    flags = [schema.categorical for schema in (table.future_schema, table.static_schema) if schema]
    categorical = np.concatenate([np.zeros(X.shape[2] - sum(map(len, flags)), bool), *flags])
    return Cases(X, views.uncertainty.shape[2] + len(uncertainty), categorical, views.lags)
