"""Simple readings of windows of history, as features. Each is (windows, h) or (windows, 1)."""

from dataclasses import dataclass

import numpy as np

from tubeloss.maths.checks import Floats

# Places among the naive forecasts.
RECENT_MEAN, WINDOW_MEAN, WINDOW_ENDS = 1, 2, slice(3, 5)


@dataclass(frozen=True)
class Cycles:
    windows: Floats
    season: int
    longest: int
    h: int

    def naive_forecasts(self) -> list[Floats]:
        """Naive forecasts, which the local forecast may err toward or away from."""
        windows = self.windows
        short, long = self._back(windows, self.season, 7), self._back(windows, self.longest, 3)
        lately_above = _mean(_changes(windows, self.longest), self.season)
        return [
            windows[:, -1:],
            _mean(windows, max(self.season, 4)),
            _mean(windows),
            windows.min(axis=1, keepdims=True),
            windows.max(axis=1, keepdims=True),
            short[..., 0],
            short[..., :2].mean(axis=2),
            np.median(short, axis=2),
            long[..., 0],
            long.mean(axis=2),
            long[..., 0] + lately_above,
            np.median(long, axis=2) + lately_above / 2,
        ]

    def error_sizes(self, errors: Floats) -> list[Floats]:
        """How large errors have been: one step ahead, and for naive forecasts further ahead."""
        lately = max(self.season, 12)
        moves = np.abs(_changes(self.windows, max(self.season, self.h // 2)))
        by_season, by_longest = (_changes(self.windows, lag) for lag in (self.season, self.longest))
        turns = np.abs(_changes(by_season, self.season))
        wobbles = np.abs(_changes(by_longest, self.season))
        return [
            _mean(errors, 3),
            _mean(errors, lately),
            np.median(errors, axis=1, keepdims=True),
            self._back(errors, self.season, 6).mean(axis=2),
            self._back(np.abs(by_season), self.season, 6).mean(axis=2),
            self._back(turns, self.season, 6).mean(axis=2),
            self._back(wobbles, self.season, 7).mean(axis=2),
            _mean(moves),
            _mean(moves, lately),
            _mean(turns, 3 * lately),
            _mean(np.abs(by_longest)),
        ]

    def _back(self, values: Floats, length: int, count: int) -> Floats:
        """The values one to ``count`` cycles before each step; axis 2 is the cycle."""
        length = length if values.shape[1] >= length else 1
        back = np.arange(1, min(count, values.shape[1] // length) + 1) * length
        return values[:, np.arange(self.h)[:, None] % length - back]


def _mean(values: Floats, last: int = 0) -> Floats:
    return values[:, -last:].mean(axis=1, keepdims=True)


def _changes(values: Floats, lag: int) -> Floats:
    """Differences at a lag, or at the longest that leaves half of a short window."""
    n = values.shape[1]
    lag = lag if lag < n else n // 2
    return values[:, lag:] - values[:, : n - lag]
