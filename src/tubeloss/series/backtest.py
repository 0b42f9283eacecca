"""Rolling origins for a backtest."""

import warnings
from collections.abc import Iterator

import numpy as np

from tubeloss.maths.checks import Ints
from tubeloss.series.panel import Panel
from tubeloss.series.table import ForecastWarning

_FEWEST_VALUES = 30


def rolling_origins(panel: Panel, h: int, n_windows: int, step_size: int) -> Ints:
    """Return (series, windows) positions, with -1 where a series had not begun.

    A series' last window ends with its last value. A cutoff in a gap moves back to the last value.
    """
    wanted = panel.edges[1:, None] - 1 - h - step_size * np.arange(n_windows)[::-1]
    if (wanted[:, 0] < panel.edges[:-1]).all():
        raise ValueError(f"The series are too short for {n_windows} windows of {h} steps.")
    latest = panel.observed[np.searchsorted(panel.observed, wanted, side="right") - 1]
    is_repeat = np.diff(latest, prepend=-1) == 0
    is_usable = (wanted >= panel.edges[:-1, None]) & ~(is_repeat & (latest < wanted))
    # One short series at the start of a table must not stop the backtest of the others.
    enough_by = np.sort(panel.ticks(panel.observed))[:_FEWEST_VALUES][-1]
    too_early = is_usable & (panel.ticks(latest) < enough_by)
    if too_early.any() and (is_usable & ~too_early).any():
        message = f"{too_early.sum()} windows are left out: too few values come before them."
        warnings.warn(message, ForecastWarning, stacklevel=3)
        is_usable &= ~too_early
    return np.where(is_usable, latest, -1)


def fit_times(panel: Panel, origins: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield a tick to fit at, and the origins that this fit serves.

    A global model must not see any series past a cutoff that it serves. Series that end together
    share one fit. Of the others, one joins an earlier fit if that holds half of its history.
    """
    is_usable = origins >= 0
    first = np.where(is_usable, panel.ticks(origins.clip(0)), 2**62).min(axis=1)
    halfway = (first + panel.first_ticks) // 2
    waiting = is_usable.any(axis=1)
    while waiting.any():
        tick = first[waiting].min()
        served = waiting & (halfway <= tick)
        waiting &= ~served
        yield int(tick), origins[is_usable & served[:, None]]
