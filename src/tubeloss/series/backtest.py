"""Rolling origins for a backtest, and its verdict."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from tubeloss.evaluation import Evaluation
from tubeloss.maths.checks import Floats, Ints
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


def backtest_evaluation(
    result: pd.DataFrame, id_col: str, time_col: str, target: str
) -> Evaluation:
    """Judge the highest level in a result of `cross_validation`."""
    percents = [name.removeprefix("tube-lo-") for name in result if name.startswith("tube-lo-")]
    percents.sort(key=float)
    y = result[target]
    hits = {
        float(p) / 100: y.between(result[f"tube-lo-{p}"], result[f"tube-hi-{p}"]) for p in percents
    }
    columns = [target, "tube", f"tube-lo-{percents[-1]}", f"tube-hi-{percents[-1]}"]
    rows = result[columns].set_axis(["actual", "prediction", "lower", "upper"], axis=1)
    windows = result.groupby([id_col, "cutoff"], observed=True)
    features = result[[id_col, time_col] if result[id_col].nunique() > 1 else [time_col]]
    level = max(hits)
    return Evaluation(
        rows,
        features.assign(**{"steps ahead": windows.cumcount() + 1}),
        level,
        {promised: float(covered.mean()) for promised, covered in hits.items()},
        target,
        row_worth=_row_worth(hits[level].to_numpy(float), windows.ngroup().to_numpy()),
    )


def _row_worth(covered: Floats, window: Ints) -> float:
    """Return how much a row tells beside an independent one, as misses come in runs.

    The spread between windows shows that where they are many, and neighbouring steps where few.
    """
    centred = covered - covered.mean()
    total, count = centred @ centred, window.max() + 1
    if total == 0:
        return 1.0
    between = (np.bincount(window, centred) ** 2).sum() / total * count / max(count - 1, 1)
    follows = min((centred[1:] * centred[:-1])[window[1:] == window[:-1]].sum() / total, 0.95)
    return float(1 / max(1, between, (1 + follows) / (1 - follows)))
