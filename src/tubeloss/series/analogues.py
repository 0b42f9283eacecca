"""Each step's analogues: the same point of earlier cycles. The more alike, the more they count."""

import numpy as np

from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.series.effects.model import Adjusted
from tubeloss.series.history import History, Query
from tubeloss.series.holiday_calendar import is_weekend
from tubeloss.threads import Workers

ANALOGUE_CYCLES = 28
# An analogue's weight falls by e to these powers: for each cycle of age, for each usual difference
# in a number, for another label, for another point of the longer season, and for a day off.
_AGE, _NUMBER, _LABEL, _PHASE, _DAY_OFF = np.array([0.12, 1.5, 3, 1, 2.5], np.float32)
_UNKNOWN = np.float32(200)
_CHUNK_CASES = 8000


def analogue_forecasts(
    query: Query, adjusted: Adjusted, seasons: list[int], has_effects: bool, workers: Workers
) -> Floats:
    """Return (origins, h, forecasts): from the sizes, and from them without their effects.

    Each comes as it is, and moved by how far the origin lies from its own analogues.
    """
    history, season, steps = query.history, min(seasons, default=1), np.arange(query.h + 1)
    nearest = np.where(steps == 0, season, season - 1 - (steps - 1) % season)
    distances = nearest[:, None] + season * np.arange(ANALOGUE_CYCLES)
    costs = _AGE * np.arange(ANALOGUE_CYCLES, dtype=np.float32)
    costs = costs + _PHASE * ((distances + steps[:, None]) % max(seasons, default=1) != 0)
    sources: list[tuple[Floats, Ints, Floats]] = [
        (history.sizes, query.origins, np.zeros(adjusted.ahead.shape))
    ]
    sources += [(adjusted.sizes.ravel(), adjusted.ends, adjusted.ahead)] * has_effects
    first = history.panel.first_ticks.min()
    is_off = _days_off(history, first, query.ticks.max())

    def forecast(rows: Ints) -> Floats:
        part = query.take(rows)
        is_known = ~np.isnan(part.before(history.sizes, distances.ravel()))
        is_known = is_known.reshape(-1, *distances.shape)
        cost = np.where(is_known, costs + _unlike_features(part, distances, is_known), _UNKNOWN)
        if is_off.any():
            now = history.panel.ticks(part.origins)[:, None, None] - first
            cost += _DAY_OFF * (
                is_off.take(now - distances, mode="clip") != is_off[now + steps[:, None]]
            )
        weights = np.exp(cost.min(axis=2, keepdims=True) - cost) * is_known
        total, results = weights.sum(axis=2, dtype=float), []
        for values, ends, ahead in sources:
            past = np.where(
                is_known, values.take(ends[rows, None, None] - distances, mode="clip"), 0
            )
            mean = np.einsum("ijk,ijk->ij", weights, past) / np.where(total > 0, total, np.nan)
            plain = mean[:, 1:] + ahead[rows]
            results += [plain, plain + values[ends[rows], None] - mean[:, :1]]
        return np.stack(results, axis=2)

    return workers.map_rows(forecast, np.arange(len(query.origins)), 1 + _CHUNK_CASES // query.h)


def _unlike_features(query: Query, distances: Ints, is_known: Mask) -> Floats:
    cost = np.zeros(is_known.shape, np.float32)
    for i, past in enumerate(query.history.panel.covariates.T):
        now = np.column_stack([past[query.origins], query.covariates[..., i]])[..., None]
        then = past[np.maximum(query.origins[:, None, None] - distances, 0)]
        differences = np.where(is_known, np.abs(np.nan_to_num(then - now)), 0)
        if query.history.is_number[i]:
            usual = differences.mean(axis=(1, 2), keepdims=True) + np.float32(1e-20)
            cost += np.minimum(_NUMBER * differences / usual, 5)
        else:
            cost += _LABEL * (differences > 0)
    return cost


def _days_off(history: History, first: int, last: int) -> Mask:
    if not history.clock.is_calendar or history.clock.days_per_tick() > 1.5:
        return np.zeros(1, bool)
    days = history.days(np.arange(first, last + 1))
    return is_weekend(days) | np.isin(days, history.holidays.days)
