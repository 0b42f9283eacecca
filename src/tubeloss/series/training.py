"""Fit a forecasting model by forecasting the past again."""

import logging
from dataclasses import replace

import numpy as np

from tubeloss.calibration.steps import StepCalibrator, spaced_count
from tubeloss.maths.checks import Floats
from tubeloss.series.anchor import Anchor, usual_scale
from tubeloss.series.calibrating import calibrate_steps
from tubeloss.series.cases import Cases, TrainingCases
from tubeloss.series.distribution import Distribution, Habits, evidence
from tubeloss.series.effects.choice import anchor_terms, steady_seasons
from tubeloss.series.effects.model import fit_effects
from tubeloss.series.effort import EFFORTS
from tubeloss.series.holiday_calendar import Holidays
from tubeloss.series.members.linear import fit_linear
from tubeloss.series.members.member import FitMember, Member, Task
from tubeloss.series.members.pretrained import fit_pretrained
from tubeloss.series.members.shared_season import fit_shared_season
from tubeloss.series.model import ForecastModel, combined, read
from tubeloss.series.options import ForecastOptions
from tubeloss.series.replay import Replay, replay_of
from tubeloss.series.seasons import find_seasons
from tubeloss.series.table import SeriesTable
from tubeloss.series.zero_chance import fit_zero_chance
from tubeloss.threads import Workers

logger = logging.getLogger(__name__)

# The bounds learn from a fifth of the cases, or from this many.
_FEWEST_BOUNDS_CASES = 18_000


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
    anchor, members, task = fit_members(replay, seasons, options.uses_trees, rng, workers)
    query, weights = replay.query, task.weights()
    negatives_are_usual = _negatives_are_usual(replay)
    habits = Habits.of(query, negatives_are_usual)
    scale, cases = combined(task.reading, weights, habits)
    zero_chance = fit_zero_chance(replay, scale.log_size, seasons, options.uses_trees, rng, workers)

    logger.info("Fitting the bounds")
    errors = replay.without_accidents(scale.errors(evidence(query, habits)))
    training = _training_cases(replay, cases, errors, options)
    learned, delta = options.refine(training)
    tube, errors = training.held_out(learned)
    held_out = Distribution(scale, tube, np.zeros(errors.shape), habits)

    logger.info("Calibrating")
    calibrator, young_stretch = calibrate_steps(task, held_out, errors, options)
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
        pretrained = fit_pretrained(task, held_out, errors, zero_chance, options.settings.level)
        model = replace(model, pretrained=pretrained)
    return model.covering(table, workers), calibrator


def _replay(
    table: SeriesTable, options: ForecastOptions, seasons: list[int], rng: np.random.Generator
) -> Replay:
    panel = table.panel
    # Tick 0 is the table's first time, also if these series are a sample of it.
    ends = table.clock.times(np.array([panel.first_ticks.min(initial=0), panel.last_ticks.max()]))
    holidays = Holidays.read(options.holidays, ends)
    return replay_of(table, options.h, seasons, holidays, EFFORTS[options.preset], rng)


def fit_members(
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


def _negatives_are_usual(replay: Replay) -> bool:
    panel = replay.query.history.panel
    return bool((np.fmin.reduceat(panel.y, panel.edges[:-1])[: replay.n_whole] < 0).mean() > 0.5)


def _training_cases(
    replay: Replay, cases: Cases, errors: Floats, options: ForecastOptions
) -> TrainingCases:
    is_known = ~np.isnan(errors)
    if not is_known.any():  # No series has ever varied, so any tube will do.
        errors = np.ones(errors.shape) * (-1) ** np.arange(len(errors))[:, None]
    separate = spaced_count(np.diff(replay.query.origins[is_known.any(axis=1)]), options.h)
    # Chronos-2 is weighed on whole origins, so all of their steps need held-out tubes.
    share = 1 if options.model == "chronos" else 0.2
    return TrainingCases(
        cases,
        errors,
        replay.learning_folds,
        replay.times[:, 0],
        replay.weight,
        max(_FEWEST_BOUNDS_CASES, int(share * is_known.sum())),
        has_few_errors=bool(separate < _fewest_forecasts(options.h)),
        equal_tails=options.is_centred,
    )


def _fewest_forecasts(h: int) -> float:
    """On fewer separate forecasts, learned widths flatter their own errors and lose coverage."""
    return 150 / h**0.5 + 350 / h
