"""Find the lengths of the seasons."""

import numpy as np
import pandas as pd
from scipy.signal import correlate, detrend, find_peaks

from tubeloss.maths.checks import Floats, Ints
from tubeloss.series.panel import Panel

_MOST_SERIES = 100
_MOST_POINTS = 5000
_LONGEST = 550
_MULTIPLES = np.arange(3, 15)
_COMMON = np.array([48, 52, 96, 144, 168, 288, 336, 365])


def find_seasons(panel: Panel, given: int | None, usual: list[int]) -> list[int]:
    """Return up to two lengths, the main one first; ``usual`` are the calendar's."""
    chosen = np.argsort(-panel.lengths, kind="stable")[: np.count_nonzero(panel.lengths > 5)]
    sample = [
        pd.Series(panel.y[panel.edges[i] : panel.edges[i + 1]][-_MOST_POINTS:])
        .interpolate(limit_direction="both")
        .to_numpy()
        for i in chosen[:: 1 + len(chosen) // _MOST_SERIES]
    ]
    sample = [values for values in sample if np.ptp(np.diff(values)) > 1e-9 * np.abs(values).max()]
    main = given or (usual[0] if usual else _strongest_period(sample))
    if main == 1:
        return []
    longest = max(map(len, sample), default=0)
    if main in usual[:-1]:
        others = usual[1:]
    elif usual and not given:
        found = _strongest_period(sample)
        others = [found] if 1 < found < longest / 4 and main % found else []
    else:
        gains = np.array([_gain_from(sample, main, int(times)) for times in _MULTIPLES])
        others = list(main * _MULTIPLES[gains > max(0.05, 0.5 * gains.max())][:1])
    return [main, *(int(length) for length in others if 2 * length < longest)]


def _strongest_period(sample: list[Floats]) -> int:
    """Sharp seasons show in the changes' autocorrelation, and slow ones in the levels'."""
    if not sample:
        return 1
    reach = min(_LONGEST, int(np.median([len(values) for values in sample])) // 2)
    noise = 1 / np.sqrt(sum(map(len, sample)))
    changes, levels = (
        np.mean([_autocorrelation(np.diff(values, order), reach) for values in sample], axis=0)
        for order in (1, 0)
    )
    height = max(0.08, 4 * noise)
    spikes = find_peaks(changes, height=height, threshold=height / 2)[0]
    # Noise alone makes a spike at 2; a season's comes again.
    spikes = spikes[(spikes > 3) | np.isin(2 * spikes, spikes)]
    height = max(0.25, 4 * noise)
    sharp, slow = (
        _first_high(spikes, changes),
        _first_high(find_peaks(levels, height, prominence=2 * height)[0], levels),
    )
    nearest = int(_COMMON[np.abs(_COMMON - slow).argmin()])
    slow = nearest if abs(nearest / slow - 1) < 0.04 else slow
    return slow if sharp == 1 or 1 < slow < sharp else sharp


def _first_high(peaks: Ints, curve: Floats) -> int:
    return int(peaks[np.argmax(curve[peaks] >= 0.7 * curve[peaks].max())]) if len(peaks) else 1


def _autocorrelation(values: Floats, reach: int) -> Floats:
    centred = detrend(values)
    products = correlate(centred, centred, method="fft")[len(values) - 1 :][: reach + 2]
    return np.pad(products / (products[0] + 1e-300), (0, reach + 2 - len(products)))


def _gain_from(sample: list[Floats], season: int, times: int) -> float:
    """How much better values repeat after this many seasons than after one more or fewer."""
    lags = [season * (times + more) for more in (-1, 0, 1)]
    gains = []
    for values in (v for v in sample if len(v) > 2 * lags[1] and lags[1] < 1.5 * _LONGEST):
        before, at, after = (np.abs(values[lag:] - values[:-lag]).mean() + 1e-300 for lag in lags)
        gains.append(max(0, 1 - at / min(before, after)) - 0.5 / np.sqrt(len(values)))
    return float(np.mean(gains or [0]))
