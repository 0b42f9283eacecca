"""What the values before each time lead one to expect of it. Nothing here looks ahead."""

import numpy as np
from scipy.signal import lfilter

from tubeloss.maths.checks import Floats, Mask

LEVEL_GAIN = 0.2
_SEASON_GAIN = 0.15


def running_sum(values: Floats, gain: float) -> Floats:
    """Sum along the last axis, forgetting the share ``gain`` at each step."""
    return lfilter(np.ones(1, values.dtype), np.array([1, gain - 1], values.dtype), values)


def expected(
    values: Floats, is_known: Mask, seasons: list[int], gain: float = LEVEL_GAIN
) -> Floats:
    """Return a running level plus running seasons, along the last axis; NaN until one is known.

    The result is linear in the values, so a target and its regressors can be treated alike.
    """
    weight = is_known.astype(values.dtype)
    values = np.where(is_known, values, 0)
    with np.errstate(invalid="ignore"):
        after = running_sum(values, gain) / running_sum(weight, gain)
    if not is_known.all():
        latest = np.maximum.accumulate(is_known * np.arange(values.shape[-1]), axis=-1)
        after = np.take_along_axis(after, latest, axis=-1)
    result = np.concatenate([np.full_like(after[..., :1], np.nan), after[..., :-1]], axis=-1)
    weight *= np.cumsum(is_known, axis=-1) > 1
    for season in (length for length in seasons if length < values.shape[-1]):
        surprise = np.where(weight > 0, values - result, 0)
        total, count = np.zeros_like(values[..., :season]), np.zeros_like(weight[..., :season])
        for start in range(season, values.shape[-1], season):
            total = total * (1 - _SEASON_GAIN) + surprise[..., start - season : start]
            count = count * (1 - _SEASON_GAIN) + weight[..., start - season : start]
            cycle = result[..., start : start + season]
            cycle += (total / (count + 0.1))[..., : cycle.shape[-1]]
    return result
