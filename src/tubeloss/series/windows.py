"""What each origin knows: a local forecast, its scale, recent values and uncertainty features."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.series.cycles import Cycles
from tubeloss.series.local.forecaster import LocalForecaster, mean_forecast
from tubeloss.series.local.smoothing import Smoothing
from tubeloss.storage.records import require, stored
from tubeloss.threads import Workers

# Each is built from the seasons' lengths. Their forecasts are averaged.
LOCAL_FORECASTERS: list[Callable[[list[int]], LocalForecaster]] = [Smoothing.of]

LONGEST_HORIZON = 2000
# A chunk of this many values stays in the processor's cache.
_CHUNK_CELLS = 150_000
# With fewer points, a window's own errors are too few to tell its scale.
_FEW_POINTS = 8
_FARTHEST = 30.0
# A spike is this many times as high as a window's large (90th percentile) changes.
_SPIKE = 10.0


class Views(NamedTuple):
    """One row an origin. ``lags`` and ``shapes`` are in units of the row's mean ``scale``."""

    forecast: Floats
    scale: Floats
    is_flat: Mask
    lags: Floats
    shapes: Floats
    uncertainty: Floats


@stored("windows")
@dataclass(frozen=True)
class Windows:
    """``usual_scale`` and ``usual_ratio`` (to the level) stand in where a history is too short."""

    h: int
    seasons: list[int]
    usual_scale: float
    usual_ratio: float
    forecasters: list[LocalForecaster]

    def check(self) -> None:
        require(
            1 <= self.h <= LONGEST_HORIZON and min(self.seasons, default=1) >= 1,
            "a horizon or season",
        )

    @property
    def length(self) -> int:
        """Ten seasons, or three long ones, and at least enough for the slowest smoothing."""
        return max([120, *(min(10 * s, max(3 * s, 500)) + 1 for s in self.seasons)])

    @property
    def n_lags(self) -> int:
        """Two short seasons or one of each, and for series without any, a network's 24 inputs."""
        return min(max([24, 2 * min(self.seasons, default=0) + 2, sum(self.seasons) + 2]), 200)

    def view(self, y: Floats, origins: Ints, history: Ints, workers: Workers) -> Views:
        """Windows of nearly the same length are cut to one, so that they form a matrix."""
        sizes = self._sizes()
        lengths = sizes[np.searchsorted(sizes, history, side="right") - 1]
        chunks = [
            (rows, length)
            for length in np.unique(lengths)
            for alike in [np.flatnonzero(lengths == length)]
            for rows in np.array_split(
                alike, 1 + len(alike) * (length + 8 * self.h) // _CHUNK_CELLS
            )
            if len(rows)
        ]

        def view(chunk: tuple[Ints, int]) -> Views:
            return self._view(y[origins[chunk[0], None] + np.arange(1 - chunk[1], 1)])

        order = np.argsort(np.concatenate([rows for rows, _ in chunks]))
        parts = zip(*workers.map(view, chunks), strict=True)
        return Views(*(np.concatenate(part)[order] for part in parts))

    def _sizes(self) -> Ints:
        cycles = [season * count + 1 for season in self.seasons for count in range(2, 11)]
        sizes = np.r_[1:12, np.geomspace(12, self.length, 16).round(), cycles, self.length]
        return np.unique(sizes[sizes <= self.length]).astype(int)

    def _view(self, windows: Floats) -> Views:
        n, season = windows.shape[1], self.seasons[0] if self.seasons else 1
        windows = _without_spikes(windows, self.seasons)
        size = np.abs(windows).max(axis=1, keepdims=True)
        unit = np.where(size > 0, size, self.usual_scale)
        forecast, scale, errors, _ = mean_forecast(self.forecasters, windows / unit, self.h)
        forecast, scale, errors = forecast * unit, scale * unit, np.abs(errors) * unit
        if n < _FEW_POINTS:
            usual = np.where(size > 0, self.usual_ratio * size, self.usual_scale)
            scale = np.sqrt(
                ((n - 1) * scale**2 + 2 * usual**2 * np.arange(1, self.h + 1)) / (n + 1)
            )
        is_flat = scale[:, 0] < 1e-12 * unit[:, 0]
        scale = np.maximum(scale, 1e-12 * unit)

        positions = np.arange(n - self.n_lags, n)
        # Before the series began, its first season stands in.
        positions = np.where(positions < 0, positions % season if n >= season else 0, positions)
        lags = (windows[:, positions] - forecast[:, :1]) / scale.mean(axis=1, keepdims=True)
        cycles = Cycles(windows, season, max(self.seasons, default=1), self.h)
        shapes = np.stack(
            [(naive - forecast) / scale for naive in cycles.naive_forecasts()], axis=2
        )
        sizes = [*cycles.error_sizes(errors), np.abs(forecast)]
        uncertainty = np.stack([np.log(sign / scale + 0.02) for sign in sizes], axis=2)
        lags, shapes, uncertainty = (
            v.clip(-_FARTHEST, _FARTHEST).astype(np.float32) for v in (lags, shapes, uncertainty)
        )
        return Views(forecast, scale, is_flat, lags, shapes, uncertainty)


def _without_spikes(windows: Floats, seasons: list[int]) -> Floats:
    """Bridge lone wild values, which would swell the scale for as long as they are in view."""
    if windows.shape[1] < 30:
        return windows
    changes = np.diff(windows)
    usual = np.quantile(np.abs(changes), 0.9, axis=1, keepdims=True)
    rise, fall = changes[:, :-1], -changes[:, 1:]
    height = np.where(rise * fall > 0, np.minimum(np.abs(rise), np.abs(fall)), 0)
    is_spike = (height > _SPIKE * usual) & (usual > 0)
    for season in seasons:  # What comes back each season belongs to it.
        is_spike[:, season:] &= height[:, :-season] < height[:, season:] / 4
        is_spike[:, :-season] &= height[:, season:] < height[:, :-season] / 4
    # Several spikes are the series' nature, as in sales of a slow item.
    rows, columns = np.nonzero(is_spike & (is_spike.sum(axis=1, keepdims=True) <= 2))
    windows[rows, columns + 1] = (windows[rows, columns] + windows[rows, columns + 2]) / 2
    return windows
