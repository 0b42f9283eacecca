"""Windows of history before each origin, as matrices."""

from collections.abc import Callable

import numpy as np

from tubeloss.maths.checks import Floats, Ints
from tubeloss.threads import Workers

LONGEST_HORIZON = 2000
# A chunk of this many values stays in the processor's cache.
_CHUNK_CELLS = 150_000
# A spike and a step are this many times as high as a window's large (90th percentile) changes.
_SPIKE, _STEP = 10.0, 6.0
# The values that must follow a step before it is taken to last.
_LASTING = 5


def map_windows(
    read: Callable[[Floats], tuple[Floats, ...]],
    values: Floats,
    ends: Ints,
    available: Ints,
    seasons: list[int],
    h: int,
    workers: Workers,
) -> list[Floats]:
    """Apply ``read`` to the window that ends at each position, and join its results.

    Windows of nearly the same length are cut to one, so that they form a matrix.
    """
    sizes = _sizes(seasons)
    lengths = sizes[np.searchsorted(sizes, available, side="right") - 1]
    chunks = [
        (rows, length)
        for length in np.unique(lengths)
        for alike in [np.flatnonzero(lengths == length)]
        for rows in np.array_split(alike, 1 + len(alike) * (length + 8 * h) // _CHUNK_CELLS)
        if len(rows)
    ]

    def read_chunk(chunk: tuple[Ints, int]) -> tuple[Floats, ...]:
        windows = values[ends[chunk[0], None] + np.arange(1 - chunk[1], 1)]
        return read(_without_accidents(windows, seasons))

    order = np.argsort(np.concatenate([rows for rows, _ in chunks]))
    return [
        np.concatenate(part)[order] for part in zip(*workers.map(read_chunk, chunks), strict=True)
    ]


def _sizes(seasons: list[int]) -> Ints:
    """Up to ten seasons, or three long ones, and at least enough for the slowest smoothing."""
    longest = max([120, *(min(10 * s, max(3 * s, 500)) + 1 for s in seasons)])
    cycles = [season * count + 1 for season in seasons for count in range(2, 11)]
    sizes = np.r_[1:7, np.geomspace(8, longest, 18).round(), cycles, longest]
    return np.unique(sizes[sizes <= longest]).astype(int)


def _without_accidents(windows: Floats, seasons: list[int]) -> Floats:
    """Take out a lone spike or step, which would swell the scale for as long as it is in view."""
    if windows.shape[1] < 30:
        return windows
    usual = np.quantile(np.abs(np.diff(windows)), 0.9, axis=1, keepdims=True)
    usual[usual == 0] = np.inf
    _bridge_spikes(windows, usual, seasons)
    changes = np.diff(windows)
    is_step = np.abs(changes) > _STEP * usual
    is_step &= is_step.sum(axis=1, keepdims=True) == 1
    is_step[:, -_LASTING:] = False
    rows = np.flatnonzero(is_step.any(axis=1))
    windows[rows, :-1] += np.cumsum((changes * is_step)[rows, ::-1], axis=1)[:, ::-1]
    return windows


def _bridge_spikes(windows: Floats, usual: Floats, seasons: list[int]) -> None:
    changes = np.diff(windows)
    rise, fall = changes[:, :-1], -changes[:, 1:]
    height = np.where(rise * fall > 0, np.minimum(np.abs(rise), np.abs(fall)), 0)
    is_spike = height > _SPIKE * usual
    for season in seasons:  # What comes back each season belongs to it.
        is_spike[:, season:] &= height[:, :-season] < height[:, season:] / 4
        is_spike[:, :-season] &= height[:, season:] < height[:, :-season] / 4
    # Several spikes are the series' nature.
    rows, columns = np.nonzero(is_spike & (is_spike.sum(axis=1, keepdims=True) <= 2))
    windows[rows, columns + 1] = (windows[rows, columns] + windows[rows, columns + 2]) / 2
