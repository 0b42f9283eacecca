"""What is known at each origin: a local forecast, its scale, recent values and signs of error."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tubeloss.maths.checks import Floats, Ints
from tubeloss.parts.archive import stored
from tubeloss.parts.threads import Workers
from tubeloss.series.cycles import Cycles
from tubeloss.series.smoothing import smooth

_CHUNK_CELLS = 150_000
_FEW_POINTS = 8
_FARTHEST = 30.0
_SPIKE = 10.0


class Views(NamedTuple):
    """One row an origin. ``lags`` and ``shapes`` are in units of the row's mean ``scale``."""

    forecast: Floats
    scale: Floats
    is_flat: np.ndarray
    lags: Floats
    shapes: Floats
    signs: Floats


@stored("windows")
@dataclass(frozen=True)
class Windows:
    """``usual_scale`` and ``usual_ratio`` (to the level) stand in where a history is too short."""

    h: int
    seasons: list[int]
    usual_scale: float
    usual_ratio: float

    @property
    def length(self) -> int:
        return max([120, *(min(10 * s, max(3 * s, 500)) + 1 for s in self.seasons)])

    @property
    def n_lags(self) -> int:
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
        forecast, scale, errors, _ = smooth(windows / unit, self.seasons, self.h)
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
        shapes = np.stack([(rival - forecast) / scale for rival in cycles.rivals()], axis=2)
        sizes = [*cycles.error_sizes(errors), np.abs(forecast)]
        signs = np.stack([np.log(sign / scale + 0.02) for sign in sizes], axis=2)
        lags, shapes, signs = (
            v.clip(-_FARTHEST, _FARTHEST).astype(np.float32) for v in (lags, shapes, signs)
        )
        return Views(forecast, scale, is_flat, lags, shapes, signs)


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
