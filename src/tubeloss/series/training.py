"""Fit a forecasting model by forecasting the past again."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tubeloss.calibration.steps import StepCalibrator, signed_scores
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.maths.checks import Floats
from tubeloss.maths.conformal import conformal_quantile, rows_needed
from tubeloss.maths.loss import Tube
from tubeloss.series.anchor import Anchor, usual_scale
from tubeloss.series.cases import Cases, TrainingCases
from tubeloss.series.distribution import Distribution, Habits, evidence
from tubeloss.series.effects.choice import anchor_terms, steady_seasons
from tubeloss.series.effects.model import fit_effects
from tubeloss.series.effort import EFFORTS
from tubeloss.series.holiday_calendar import Holidays
from tubeloss.series.members.linear import fit_linear
from tubeloss.series.members.member import FitMember, Member, Task
from tubeloss.series.members.pretrained import fit_pretrained, sample_origins
from tubeloss.series.members.shared_season import fit_shared_season
from tubeloss.series.model import ForecastModel, combined, read
from tubeloss.series.replay import SHORT_POINTS, Replay, replay_of
from tubeloss.series.seasons import find_seasons
from tubeloss.series.table import SeriesTable
from tubeloss.series.zero_chance import fit_zero_chance
from tubeloss.threads import Workers

logger = logging.getLogger(__name__)

TREE_MODELS = ("auto", "chronos")
# With fewer separate forecasts than this, over the root of the horizon, only
# a constant tube is learned.
_FEW_ERRORS = 150
# The mix is chosen on the errors that then calibrate it. This is what that saves on one forecast.
_FLATTERY = 0.4
# The bounds learn from a fifth of the cases, or from this many.
_FEWEST_BOUNDS_CASES = 18_000
# Series with up to this many values are calibrated together, and so on.
_YOUNG_AGES = [2, 5, 11, SHORT_POINTS]


class ForecastOptions(NamedTuple):
    """``refine`` returns a refiner with its held-out tubes, and the delta that it used."""

    h: int
    season_length: int | None
    holidays: Any
    model: str
    preset: str
    settings: LossSettings
    equal_tails: bool
    refine: Callable[[TrainingCases], tuple[Learned, float]]

    @property
    def is_centred(self) -> bool:
        """Whether the tube is asked for no shift."""
        return self.equal_tails and self.settings.r is None

    @property
    def uses_trees(self) -> bool:
        return self.model in TREE_MODELS and self.preset != "fast"


def member_fitters(uses_trees: bool) -> list[FitMember]:
    """Each member sees the forecasts of those before it."""
    if not uses_trees:
        return [fit_shared_season, fit_linear]
    # Imported here so that a network's process never holds LightGBM too.
    from tubeloss.series.members.trees import fit_correcting_trees, fit_direct_trees

    return [fit_shared_season, fit_linear, fit_correcting_trees, fit_direct_trees]


def fit_forecast_model(
    table: SeriesTable, options: ForecastOptions, rng: np.random.Generator, workers: Workers
) -> tuple[ForecastModel, StepCalibrator]:
    logger.info("Replaying past forecasts")
    found = find_seasons(table.panel, options.season_length, table.clock.usual_seasons())
    # A year that is not the main season is left to the effects, which know its dates.
    seasons = found[:1] + steady_seasons(table.clock, found[1:])
    replay = _replay(table, options, seasons, rng)
    anchor, members, task = _fit_members(replay, seasons, options.uses_trees, rng, workers)
    query, weights = replay.query, task.weights()
    lowest = query.history.so_far(np.fmin, query.history.panel.y)[query.history.panel.edges[1:] - 1]
    negatives_are_usual = bool((lowest[: replay.n_whole] < 0).mean() > 0.5)
    habits = Habits.of(query, negatives_are_usual)
    scale, cases = combined(task.reading, weights, habits)
    zero_chance = fit_zero_chance(replay, scale.log_size, seasons, options.uses_trees, rng, workers)

    logger.info("Fitting the bounds")
    training = _training_cases(replay, cases, scale.errors(evidence(query, habits)), options)
    learned, delta = options.refine(training)
    tube, errors = np.full((4, training.y.size), np.nan), np.full(training.y.shape, np.nan)
    tube[:, learned.rows], errors.flat[learned.rows] = learned.tube, training.y.flat[learned.rows]
    held_out = Distribution(
        scale, Tube(*tube.reshape(4, *errors.shape)), np.zeros(errors.shape), habits
    )

    logger.info("Calibrating")
    calibrator, young_stretch = _calibrate(task, held_out, errors, options)
    model = ForecastModel(
        options.h,
        found,
        query.history.holidays,
        query.history.transform.take(np.arange(0)),
        negatives_are_usual,
        anchor,
        members,
        weights,
        zero_chance,
        learned.model,
        delta,
        young_stretch,
    )
    if options.model == "chronos":
        logger.info("Weighing Chronos-2")
        index = sample_origins(query, replay.weight * ~np.isnan(errors).all(axis=1), rng)
        part, own = query.take(index), held_out.take(index)
        own = own._replace(zero_chance=zero_chance.predict(part, own.scale.log_size, workers))
        level = options.settings.level
        model = replace(model, pretrained=fit_pretrained(part, own, errors[index], level, workers))
    return model.covering(table, workers), calibrator


def _replay(
    table: SeriesTable, options: ForecastOptions, seasons: list[int], rng: np.random.Generator
) -> Replay:
    panel = table.panel
    ends = table.clock.times(np.array([panel.first_ticks.min(), panel.last_ticks.max()]))
    holidays = Holidays.read(options.holidays, ends)
    return replay_of(table, options.h, seasons, holidays, EFFORTS[options.preset], rng)


def _fit_members(
    replay: Replay, seasons: list[int], uses_trees: bool, rng: np.random.Generator, workers: Workers
) -> tuple[Anchor, list[Member], Task]:
    """Also return the task, which by then holds every member's held-out forecasts."""
    history, terms = replay.query.history, anchor_terms(replay, seasons)
    effects, refits = fit_effects(replay, terms, steady_seasons(history.clock, seasons), workers)
    anchor, members = Anchor(seasons, usual_scale(history), effects), []
    reading = read(replace(anchor, effects=refits), replay.query, workers)
    task = Task(replay, reading, reading.in_scales(replay.sizes), seasons, terms, rng, workers)
    for fit_member in member_fitters(uses_trees):
        if fitted := fit_member(task):
            members.append(fitted.member)
            reading.earlier.extend(fitted.held_out)
    return anchor, members, task


def _training_cases(
    replay: Replay, cases: Cases, errors: Floats, options: ForecastOptions
) -> TrainingCases:
    is_known = ~np.isnan(errors)
    if not is_known.any():  # No series has ever varied, so any tube will do.
        errors = np.ones(errors.shape) * (-1) ** np.arange(len(errors))[:, None]
    separate = np.minimum(np.diff(replay.query.origins[is_known.any(axis=1)]) / options.h, 1).sum()
    # Chronos-2 is weighed on whole origins, so all of their steps need held-out tubes.
    share = 1 if options.model == "chronos" else 0.2
    return TrainingCases(
        cases,
        errors,
        replay.learning_folds,
        replay.times[:, 0],
        replay.weight,
        max(_FEWEST_BOUNDS_CASES, int(share * is_known.sum())),
        has_few_errors=bool(separate * options.h**0.5 < _FEW_ERRORS),
        equal_tails=options.is_centred,
    )


def _calibrate(
    task: Task, held_out: Distribution, errors: Floats, options: ForecastOptions
) -> tuple[StepCalibrator, Floats]:
    """Calibrate on the real series. The excerpts tell how much wider young series must be."""
    replay, query, level = task.replay, task.replay.query, options.settings.level
    scores, real = signed_scores(errors, held_out.tube), ~replay.is_excerpt
    scores *= 1 + _FLATTERY / task.worth
    calibrator = StepCalibrator.fit(
        scores[real],
        query.origins[real],
        replay.times[real, 0],
        replay.weight[real],
        options.is_centred,
    )
    if not options.equal_tails:
        calibrator = replace(
            calibrator, share_below=_share_below(calibrator, held_out, scores, options)
        )
    needed = calibrator.stretch_needed(scores, level)
    groups = np.searchsorted(_YOUNG_AGES, query.n_known(query.history.panel.y))
    stretches = np.ones(len(_YOUNG_AGES))
    for group in range(len(stretches)):
        sample = needed[(groups == group)[:, None] & ~real[:, None] & ~np.isnan(needed)]
        if len(sample) >= 2 * rows_needed(level):
            stretches[group] = max(conformal_quantile(np.sort(sample), level), 1)
    return calibrator, np.repeat(stretches, np.diff(_YOUNG_AGES, prepend=0))


def _share_below(
    calibrator: StepCalibrator, held_out: Distribution, scores: Floats, options: ForecastOptions
) -> float:
    """Return the share of misses below a shifted interval: that of the given r, or the shortest."""
    if options.settings.r is not None:
        return float(((scores < -1).sum() + 1) / ((np.abs(scores) > 1).sum() + 2))
    sample = held_out.take(np.arange(0, len(scores), 1 + scores.size // 20_000))
    shares, widths = np.linspace(0.02, 0.98, 25), []
    for share in shares:
        tails = replace(calibrator, share_below=share).tails(options.settings.level)
        lower, upper = (sample.size_at(calibrator.score_at(np.array(each))) for each in tails)
        widths.append(np.nansum(np.log(upper - lower + 1e-300)))
    # On few misses, the shortest interval is short by luck.
    misses = calibrator.independent.max() * (1 - options.settings.level)
    return float(0.5 + (shares[np.argmin(widths)] - 0.5) * misses / (misses + 3))
