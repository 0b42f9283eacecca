"""The future features, and then each number's running mean, for effects that linger.

A building stays warm after a hot hour, and a cupboard stays full after a cheap week.
"""

import numpy as np

from tubeloss.maths.checks import Floats
from tubeloss.series.history import History, Query
from tubeloss.series.running import running_sum


def past_drivers(history: History, day: int) -> Floats:
    """Return (positions, drivers). ``day`` is the ticks in a day, or 1."""
    numbers = history.panel.covariates[:, history.is_number]
    means = np.empty_like(numbers)
    for _, positions, is_inside in history.panel.blocks(200_000, numbers.shape[1] > 0):
        values = np.moveaxis(numbers[positions], 2, 0)
        total = running_sum(np.nan_to_num(values), _gain(day))
        count = running_sum((~np.isnan(values)).astype(np.float32), _gain(day))
        mean = total / np.where(count > 1e-20, count, np.nan)
        means[positions[is_inside]] = np.moveaxis(mean, 0, 2)[is_inside]
    return np.hstack([history.panel.covariates, means])


def future_drivers(query: Query, past: Floats, day: int) -> Floats:
    """Return (origins, h, drivers), going on from the ``past`` ones."""
    numbers = query.covariates[..., query.history.is_number]
    means, mean = np.empty_like(numbers), past[query.origins, query.covariates.shape[2] :]
    for step in range(query.h if numbers.shape[2] else 0):
        moved = mean + _gain(day) * (numbers[:, step] - mean)
        means[:, step] = mean = np.where(np.isnan(moved), np.fmax(mean, numbers[:, step]), moved)
    return np.concatenate([query.covariates, means], axis=2)


def _gain(day: int) -> float:
    return min(0.5, 2 / day)
