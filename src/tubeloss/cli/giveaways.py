"""Features that give the target away, such as its parts, its logarithm or a rounded copy."""

import numpy as np
import pandas as pd
import scipy

from tubeloss.maths.checks import Floats

_SAMPLE_CELLS = 200_000
_FEWEST_ROWS = 30
_MOST_FEATURES = 6
# The share of the target's variance that may stay unexplained. Real predictors leave far more.
_UNEXPLAINED = 1e-3


def find_giveaways(X: pd.DataFrame, y: pd.Series) -> list[str]:
    """Return numeric columns that reproduce the target: alone in rank, or as a sum or product."""
    numbers = X.select_dtypes("number")
    step = 1 + len(y) // min(max(_SAMPLE_CELLS // max(numbers.shape[1], 1), 500), 5000)
    values, target = (
        numbers.iloc[::step].to_numpy(float, na_value=np.nan),
        y.to_numpy(float)[::step],
    )
    values = np.where(np.isfinite(values), values, np.nan)
    found = {i for i, column in enumerate(values.T) if _has_the_same_order(column, target)}
    with np.errstate(all="ignore"):
        for scale in (np.asarray, np.log):
            rest = [i for i in range(values.shape[1]) if i not in found]
            found |= {rest[i] for i in _linear_parts(scale(values[:, rest]), scale(target))}
    return [str(numbers.columns[i]) for i in sorted(found)]


def _has_the_same_order(column: Floats, y: Floats) -> bool:
    present = ~np.isnan(column)
    if present.sum() < _FEWEST_ROWS or np.ptp(column[present]) == 0 or np.ptp(y[present]) == 0:
        return False
    correlation = np.corrcoef(
        scipy.stats.rankdata(column[present]), scipy.stats.rankdata(y[present])
    )[0, 1]
    return bool(1 - correlation**2 < _UNEXPLAINED)


def _linear_parts(values: Floats, y: Floats) -> list[int]:
    """Add the most telling column until the target is explained, then drop the needless ones."""
    usable = np.flatnonzero(np.isfinite(values).mean(axis=0) > 0.8)
    rows = np.isfinite(y)
    if rows.sum() < _FEWEST_ROWS or np.ptp(y[rows]) == 0:
        return []
    values, y = values[rows][:, usable], y[rows]
    chosen: list[int] = []
    for _ in range(min(_MOST_FEATURES, len(usable))):
        kept, residuals = _residuals(values, chosen, np.column_stack([y, values]))
        if kept < _FEWEST_ROWS:
            return []
        left, others = residuals[:, 0], residuals[:, 1:]
        gain = np.nan_to_num((left @ others) ** 2 / (others**2).sum(axis=0), posinf=0)
        gain[chosen] = -1
        chosen.append(int(np.argmax(gain)))
        if _explains(values, chosen, y):
            for i in list(chosen):
                if _explains(values, fewer := [j for j in chosen if j != i], y):
                    chosen = fewer
            return usable[chosen].tolist()
    return []


def _residuals(values: Floats, chosen: list[int], targets: Floats) -> tuple[int, Floats]:
    """Regress on the chosen columns, in the rows where they are all present."""
    rows = np.isfinite(values[:, chosen]).all(axis=1)
    targets = np.where(np.isfinite(targets), targets, np.nan)[rows]
    centred = np.nan_to_num(targets - np.nansum(targets, 0) / np.isfinite(targets).sum(0))
    basis = np.linalg.qr(values[rows][:, chosen] - values[rows][:, chosen].mean(axis=0))[0]
    return int(rows.sum()), centred - basis @ (basis.T @ centred)


def _explains(values: Floats, chosen: list[int], y: Floats) -> bool:
    kept, left = _residuals(values, chosen, y[:, None])
    # The median too, because a few huge targets hold nearly all of the variance.
    spread = np.median(np.abs(y - np.median(y))) or y.std()
    is_close = np.median(np.abs(left)) ** 2 < _UNEXPLAINED * spread**2
    return bool(kept >= _FEWEST_ROWS and left.var() < _UNEXPLAINED * y.var() and is_close)
