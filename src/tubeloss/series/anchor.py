"""The first forecast, by smoothing each series alone. Every other member is measured from it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tubeloss.maths.checks import Floats
from tubeloss.series.analogues import analogue_forecasts
from tubeloss.series.cycles import Cycles
from tubeloss.series.effects.model import Adjusted, Effects
from tubeloss.series.history import History, Query, mean_of_known
from tubeloss.series.running import expected, running_sum
from tubeloss.series.smoothing import smooth
from tubeloss.series.windows import map_windows
from tubeloss.storage.records import require, stored
from tubeloss.threads import Workers

# With fewer values, a window's own errors are too few to tell its scale.
_FEW_VALUES = 8
_RECENT_POINTS = 120
# In scales. A wilder feature must not swamp a linear model.
FARTHEST = 30.0


class Views(NamedTuple):
    """One row an origin. ``lags`` and ``shapes`` are in units of the ``scale``.

    ``effect`` is what features and dates add to each step, beyond what they added lately.
    """

    forecast: Floats
    scale: Floats
    effect: Floats
    lags: Floats
    shapes: Floats
    uncertainty: Floats


@stored("anchor")
@dataclass(frozen=True)
class Anchor:
    """``usual_scale`` is a typical series' change, and stands in where a history is too short."""

    seasons: list[int]
    usual_scale: float
    effects: Effects | None

    def check(self) -> None:
        require(
            1 <= min(self.seasons, default=1) <= max(self.seasons, default=1) < 10**6, "a season"
        )

    def extended(self, history: History, workers: Workers) -> "Anchor":
        return replace(self, effects=self.effects and self.effects.extended(history, workers))

    def without_series(self) -> "Anchor":
        return replace(self, effects=self.effects and self.effects.without_series())

    def view(self, query: Query, workers: Workers) -> Views:
        adjusted = Adjusted.of(self.effects, query)
        filled, earlier = self._filled(query.history, adjusted.sizes)
        available = query.history.panel.history(query.origins)
        level, own_scale, lags, naive, errors = map_windows(
            partial(self._read, h=query.h),
            filled.ravel(),
            adjusted.ends,
            available,
            self.seasons,
            query.h,
            workers,
        )
        forecast = level + adjusted.ahead
        scale = self._scale(query, own_scale, earlier.ravel()[adjusted.ends])
        analogues = analogue_forecasts(query, adjusted, self.seasons, bool(self.effects), workers)
        shapes = np.concatenate([naive, analogues - forecast[..., None]], axis=2, dtype=np.float32)
        back = np.arange(_FEW_VALUES)
        before = adjusted.sizes.take(adjusted.ends[:, None] - back, mode="clip")
        lately = mean_of_known(query.before(query.history.sizes, back) - before)
        in_scales = (1 / scale).astype(np.float32)[..., None]
        return Views(
            forecast,
            scale,
            adjusted.ahead - lately,
            (lags * in_scales.mean(axis=1)).clip(-FARTHEST, FARTHEST),
            (shapes * in_scales).clip(-FARTHEST, FARTHEST),
            np.log(errors * in_scales + 0.02),
        )

    @property
    def n_lags(self) -> int:
        """Two short seasons or one of each, and for series without any, a network's 24 inputs."""
        return min(max([24, 2 * min(self.seasons, default=0) + 2, sum(self.seasons) + 2]), 200)

    def _scale(self, query: Query, in_window: Floats, earlier: Floats) -> Floats:
        """Filled-in values are no evidence, so the scale rests on the others alone."""
        available = query.history.panel.history(query.origins)[:, None]
        count = np.maximum(query.n_known(query.history.sizes, _RECENT_POINTS), 1)[:, None]
        own = in_window**2 * np.minimum(available, _RECENT_POINTS) / count
        usual = np.where(available > _RECENT_POINTS, earlier[:, None], self.usual_scale) ** 2
        doubt = np.where(count < _FEW_VALUES, 2 / (count + 1), 0)
        variance = (1 - doubt) * own + doubt * usual * np.sqrt(np.arange(1, query.h + 1))
        return np.maximum(np.sqrt(variance), 1e-3 * self.usual_scale)

    def _read(self, windows: Floats, h: int) -> tuple[Floats, ...]:
        n, season = windows.shape[1], self.seasons[0] if self.seasons else 1
        forecast, scale, errors, _ = smooth(windows, self.seasons, h)
        # Single precision is enough once the level is out.
        windows = (windows - forecast[:, :1]).astype(np.float32)
        path = (forecast - forecast[:, :1]).astype(np.float32)
        positions = np.arange(n - self.n_lags, n)
        # Before the series began, its first season stands in.
        positions = np.where(positions < 0, positions % season if n >= season else 0, positions)
        cycles = Cycles(windows, season, max(self.seasons, default=1), h)
        shapes = np.stack([naive - path for naive in cycles.naive_forecasts()], axis=2)
        sizes = cycles.error_sizes(np.abs(errors).astype(np.float32))
        return (
            forecast,
            scale,
            windows[:, positions],
            shapes,
            np.stack(np.broadcast_arrays(path, *sizes)[1:], axis=2),
        )

    def _filled(self, history: History, adjusted: Floats) -> tuple[Floats, Floats]:
        """Fill each gap with what was expected of it. Also return the scale of earlier errors."""
        panel = history.panel
        filled, scales = adjusted.copy(), np.full(adjusted.shape, self.usual_scale)
        has_gaps = np.bincount(panel.series[np.isnan(history.sizes)], minlength=len(panel)) > 0
        for series, positions, is_inside in panel.blocks(100_000, has_gaps):
            values, is_known = adjusted[:, positions], ~np.isnan(history.sizes[positions])[None]
            guess = expected(values, is_known, self.seasons)
            errors = np.abs(values - guess)
            is_error = ~np.isnan(errors) * 1.0
            total, count = (running_sum(each, 0.003) for each in (np.nan_to_num(errors), is_error))
            guess = np.where(np.isnan(guess), history.first_sizes[series, None], guess)
            filled[:, positions[is_inside]] = np.where(is_known, values, guess)[:, is_inside]
            scales[:, positions[is_inside]] = ((1.3 * total + 2 * self.usual_scale) / (count + 2))[
                :, is_inside
            ]
        return filled, scales


def usual_scale(history: History) -> float:
    """Return a typical series' change from one size to the next."""
    known = np.flatnonzero(~np.isnan(history.sizes))
    series = history.panel.series[known]
    same = series[1:] == series[:-1]
    total, count = (
        np.bincount(series[1:][same], w)
        for w in (np.abs(np.diff(history.sizes[known]))[same], None)
    )
    return float(np.median(total[total > 0] / count[total > 0])) if total.any() else 0.1
