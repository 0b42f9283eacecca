"""A local forecast from each window of history alone, for many windows at once.

Seasons are taken out, and exponential smoothing with drift is averaged over its settings by
likelihood. Nothing is learned across windows, so every error is out of sample.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import lfilter
from scipy.special import softmax

from tubeloss.maths.checks import Floats

# Smoothing constants, from a nearly fixed level to a random walk.
_GAINS = (0.03, 0.12, 0.25, 0.45, 0.7, 1.0)
# Even the slowest gain has forgotten 99% of what lies further back.
_LEVEL_POINTS = 150
_TINY = 1e-30
# Log likelihoods are scaled down before they become weights, since none of the models is true.
_TEMPER = 0.5
_FAMILY_TEMPER = 0.2
# Repeating the last cycle repeats its noise, which one-step errors understate.
_REPEAT_HANDICAP = 10.0
# The latest errors set this share of the variance, so that the scale follows calm and storm.
_RECENT_SHARE = 0.2
# A drift is half kept at this squared t value; a harmonic is dropped below this signal to noise.
_CLEAR_DRIFT = 3.0
_CLEAR_HARMONIC = 1.2


class LocalForecast(NamedTuple):
    """``forecast`` and its standard error ``scale`` are (windows, h).

    ``errors`` are the latest one-step errors, and ``cost`` their negative log likelihood.
    """

    forecast: Floats
    scale: Floats
    errors: Floats
    cost: Floats


def smooth(windows: Floats, seasons: list[int], h: int) -> LocalForecast:
    """``windows`` has a row for each origin, without gaps, and ends with that origin."""
    n, last = windows.shape[1], windows[:, -1:]
    adjusted, ahead, spent = windows - last, np.zeros((len(windows), h)), np.zeros(len(windows))
    for season in (length for length in seasons if n > 2 * length):
        pattern, share = _seasonal_pattern(adjusted, season)
        adjusted = adjusted - pattern[:, np.arange(-n, 0) % season]
        ahead += pattern[:, np.arange(h) % season]
        spent += share
    points = min(n - (seasons[0] if seasons and n > 2 * seasons[0] else 0), _LEVEL_POINTS)
    forecast, scale, errors, cost = _mix(
        [_follow_level(adjusted[:, -points:], gain, h) for gain in _GAINS]
    )
    # The seasons were fitted to these same errors, and will err themselves.
    spent = np.minimum(spent, 0.7)
    inflation = (1 + spent) / (1 - spent)
    fits = [
        LocalForecast(
            last + ahead + forecast,
            scale * np.sqrt(inflation)[:, None],
            errors,
            cost + np.log(inflation) * points / 2,
        )
    ]
    if seasons and n > 2 * seasons[0]:
        fits.append(_follow_seasonal_change(windows[:, -points - seasons[0] :], seasons[0], h))
    forecast, scale, errors, cost = _mix(fits, _FAMILY_TEMPER)
    squares = errors**2 + _TINY
    lately = np.average(squares, axis=1, weights=0.92 ** np.arange(points)[::-1])
    scale *= np.sqrt(1 - _RECENT_SHARE + _RECENT_SHARE * lately / squares.mean(axis=1))[:, None]
    return LocalForecast(forecast, scale, errors, cost)


def _mix(fits: list[LocalForecast], temper: float = _TEMPER) -> LocalForecast:
    """Average by likelihood. Their disagreement adds to the scale."""
    forecasts, scales, errors, costs = (np.array(part) for part in zip(*fits, strict=True))
    weights = softmax(-temper * costs, axis=0)[..., None]
    forecast = (weights * forecasts).sum(axis=0)
    variance = (weights * (scales**2 + (forecasts - forecast) ** 2)).sum(axis=0)
    return LocalForecast(
        forecast, np.sqrt(variance), (weights * errors).sum(axis=0), costs.min(axis=0)
    )


def _follow_seasonal_change(values: Floats, season: int, h: int) -> LocalForecast:
    """Repeat the last cycle, moved by the smoothed change from one cycle to the next."""
    changes, steps = values[:, season:] - values[:, :-season], np.arange(h)
    n, fits = changes.shape[1], []
    for gain in (0.03, 0.3, 1.0):
        errors = lfilter(
            [1, -1], [1, gain - 1], changes - changes[:, :season].mean(axis=1, keepdims=True)
        )
        change = changes[:, -1:] - (1 - gain) * errors[:, -1:]
        forecast = values[:, steps % season - season] + change * (1 + steps // season)
        variance = np.einsum("ij,ij->i", errors, errors) / max(n - 1, 1) + _TINY
        echoes = np.where(steps == 0, 1, gain * (1 + steps // season) + (steps % season == 0))
        scale = np.sqrt(np.outer(variance, np.cumsum(echoes**2)))
        fits.append(
            LocalForecast(
                forecast, scale, errors, (n - 1) * np.log(variance) / 2 + _REPEAT_HANDICAP
            )
        )
    return _mix(fits)


def _seasonal_pattern(values: Floats, season: int) -> tuple[Floats, Floats]:
    """Return one cycle, starting after the window's end, and the share of the noise it absorbs.

    Each harmonic is shrunk by how much it varies from cycle to cycle.
    """
    cycles = (values.shape[1] - 1) // season
    changes = np.diff(values[:, -cycles * season - 1 :]).reshape(len(values), cycles, season)
    harmonics = np.fft.rfft(changes)[..., 1:]
    weights = (0.85 if season > 12 else 0.95) ** np.arange(cycles)[::-1]
    weights /= weights.sum()
    mean, overlap = weights @ harmonics, weights @ weights
    scatter = weights @ np.abs(harmonics - mean[:, None]) ** 2 * overlap / (1 - overlap)
    power = np.abs(mean) ** 2 / (np.abs(uniform_filter1d(scatter, 3 + season // 20)) + _TINY)
    # A harmonic is more believable among others that are strong.
    power = 0.6 * power + 0.4 * np.minimum(power, 8).mean(axis=1, keepdims=True)
    kept = np.maximum(1 - _CLEAR_HARMONIC / (power + _TINY), 0)
    pattern = np.fft.irfft(np.pad(mean * kept, [(0, 0), (1, 0)]), season).cumsum(axis=1)
    return pattern - pattern.mean(axis=1, keepdims=True), kept.mean(axis=1) * overlap


def _follow_level(values: Floats, gain: float, h: int) -> LocalForecast:
    """Fit a first level and a drift by least squares. The drift is kept as far as it is clear."""
    n, steps = values.shape[1], np.arange(1, h + 1)

    def surprise(signal: Floats) -> Floats:
        return lfilter([1, -1], [1, gain - 1], signal)

    start, ramp, errors = (
        surprise(np.ones(n)),
        surprise(np.arange(n, dtype=float)),
        surprise(values),
    )
    ramp -= ramp @ start / (start @ start) * start
    errors -= np.outer(errors @ start / (start @ start), start)
    energy = ramp @ ramp + _TINY
    slope, total = errors @ ramp / energy, np.einsum("ij,ij->i", errors, errors)
    noise = np.maximum(total - slope**2 * energy, 0) / max(n - 2, 1) + _TINY
    clarity = slope**2 * energy / noise
    kept = clarity**2 / (clarity**2 + _CLEAR_DRIFT**2) * (n > 3)
    drift = kept * slope
    errors -= np.outer(drift, ramp)
    variance = np.einsum("ij,ij->i", errors, errors) / np.maximum(n - 1 - kept, 1) + _TINY
    forecast = values[:, -1:] - (1 - gain) * errors[:, -1:] + drift[:, None] * steps
    growth = 1 + (steps - 1) * gain**2 + np.outer(kept, (ramp[-1] + steps - 1) ** 2) / energy
    cost = (
        (n - 1) * np.log(variance) + np.log(start @ start) + kept * np.log(1 + energy) + kept
    ) / 2
    return LocalForecast(forecast, np.sqrt(variance[:, None] * growth), errors, cost)
