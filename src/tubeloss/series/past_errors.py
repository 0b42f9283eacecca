"""Errors of past forecasts from common dates, as normal scores, to learn their dependence from."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.series.distribution import Habits, Scale
from tubeloss.series.effort import DEPENDENCE_EFFORT
from tubeloss.series.history import Query
from tubeloss.series.model import ForecastModel, combined
from tubeloss.series.replay import replay_of
from tubeloss.series.table import SeriesTable
from tubeloss.series.training import fit_members
from tubeloss.threads import Workers


class Traits(NamedTuple):
    """What is known at each origin of how its errors will go together.

    ``growth`` is the power of the step with which the errors grow: 0 for noise, 0.5 for a random
    walk. ``size`` is the logarithm of their size, in the target's units.
    """

    age: Ints
    growth: Floats
    size: Floats

    @classmethod
    def of(cls, query: Query, scale: Scale, zero_chance: Floats) -> "Traits":
        growth = np.log(scale.scale[:, -1] / scale.scale[:, 0]) / np.log(max(query.h, 2))
        low, high = (scale.values(np.array(side)) for side in (-1.0, 1.0))
        variance = (1 - zero_chance) * ((high - low) ** 2 + zero_chance * (high + low) ** 2)
        size = np.log(variance.mean(axis=1) + 1e-300) / 2
        return cls(query.n_known(query.history.panel.y), growth, size)


class PastErrors(NamedTuple):
    """A row for each origin. ``scores`` and ``information`` are (origins, h).

    A zero or a small count tells only a range for its normal score. ``scores`` has that range's
    mean, and ``information`` the share of the score's variance that it settles. Both are 0 where
    no value is known. ``series`` are rows of the table; an excerpt has a history cut short.
    """

    scores: Floats
    information: Floats
    series: Ints
    ticks: Ints
    weight: Floats
    is_excerpt: Mask
    traits: Traits

    def take(self, rows: Mask) -> "PastErrors":
        arrays: list[Any] = [each[rows] for each in self[:-1]]
        traits = Traits._make(each[rows] for each in self.traits)
        return PastErrors._make([*arrays, traits])


def past_errors(table: SeriesTable, model: ForecastModel, workers: Workers) -> PastErrors:
    """Forecast the history again, with members that are refitted without each stretch of time.

    The model's own members have seen those dates, and would hide the shocks that series share.
    Trees are left out: they take most of the time, and change little of how errors go together.
    """
    rng, seasons = np.random.default_rng(0), model.anchor.seasons
    replay = replay_of(table, model.h, seasons, model.holidays, DEPENDENCE_EFFORT, rng)
    query = replay.query
    habits = Habits.of(query, model.negatives_are_usual)
    _, _, task = fit_members(replay, seasons, False, rng, workers)
    scale, _ = combined(task.reading, task.weights(), habits)
    zero_chance = model.zero_chance.predict(query, scale.log_size, workers)
    y = np.where(habits.is_flat, np.nan, query.actual)
    return PastErrors(
        *_normal_scores(*_share_ranges(y, scale, zero_chance, habits.is_whole)),
        replay.sources[query.series],
        query.ticks[:, 0],
        replay.weight,
        replay.is_excerpt,
        Traits.of(query, scale, zero_chance),
    )


def _share_ranges(y: Floats, scale: Scale, zero_chance: Floats, is_whole: Mask) -> Floats:
    """Return the chances of less than each value, and of at most it. A gap gets 0 and 1."""
    ends = np.array([scale.errors(y + side * is_whole * (y != 0)) for side in (-0.5, 0.5)])
    sizes = np.where(y == 0, np.nan, scale.errors(y))
    shares = np.empty(ends.shape)
    for step, column in enumerate(sizes.T):
        ranked = np.sort(column[~np.isnan(column)])
        shares[0, :, step] = np.searchsorted(ranked, ends[0, :, step]) / (len(ranked) + 1)
        above = np.searchsorted(ranked, ends[1, :, step], side="right")
        shares[1, :, step] = (above + 1) / (len(ranked) + 1)
    shares = (1 - zero_chance) * shares + zero_chance * np.array([y > 0, y >= 0])
    return np.where(np.isnan(y), np.reshape([0, 1], (2, 1, 1)), shares)


def _normal_scores(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return the mean of a normal variable between these shares, and 1 less its variance."""
    # A value that was given no chance, such as a first zero, counts as a rare one.
    low, high = ndtri(np.minimum(low, 1 - 1e-3)), ndtri(np.maximum(high, 1e-3))
    low, high = np.maximum(low - 1e-4, -9), np.minimum(high + 1e-4, 9)
    chance = ndtr(high) - ndtr(low)
    at_low, at_high = (np.exp(-(end**2) / 2) / np.sqrt(2 * np.pi) / chance for end in (low, high))
    mean = at_low - at_high
    return mean, np.clip(mean**2 + high * at_high - low * at_low, 0, 1)
