"""Rolling origins for a backtest."""

from collections.abc import Iterator

import numpy as np

from tubeloss.maths.checks import Ints
from tubeloss.series.panel import Panel


def cutoff_ticks(panel: Panel, h: int, n_windows: int, step_size: int) -> Ints:
    """Return (series, windows) ticks. A series' last window ends with its last value."""
    return panel.last_ticks[:, None] - h - step_size * np.arange(n_windows)[::-1]


def fit_times(panel: Panel, cutoffs: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield a tick to fit at, and the origins that this fit serves.

    A global model must not see any series past a cutoff that it serves. Series that end together
    share one fit. Of the others, one joins an earlier fit if that holds half of its history.
    """
    is_usable = cutoffs >= panel.first_ticks[:, None]
    first = np.where(is_usable, cutoffs, 2**62).min(axis=1)
    halfway = (first + panel.first_ticks) // 2
    waiting = is_usable.any(axis=1)
    while waiting.any():
        tick = first[waiting].min()
        served = waiting & (halfway <= tick)
        waiting &= ~served
        positions = (panel.edges[:-1, None] + cutoffs - panel.first_ticks[:, None])[
            is_usable & served[:, None]
        ]
        # A cutoff in a gap moves back to the last value.
        latest = panel.observed[np.searchsorted(panel.observed, positions, side="right") - 1]
        origins = np.unique(latest)
        yield int(tick), origins
