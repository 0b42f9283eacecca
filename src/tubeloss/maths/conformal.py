"""The order statistic behind the split-conformal guarantee."""

import math
from typing import Any

import numpy as np

from tubeloss.maths.checks import Floats

# In binary, 100 * 0.55 is a little over 55, and must not round up to 56.
_ROUNDING = 1e-9


def conformal_rank(n: int, level: float | Floats) -> Any:
    """Return the rank, from 1, of the score that covers a new row with probability ``level``."""
    return np.maximum(np.ceil((n + 1) * level - _ROUNDING), 1).astype(int)


def rows_needed(level: float) -> int:
    """Return the fewest scores among which that rank exists."""
    return max(1, math.ceil((level - _ROUNDING) / (1 - level)))


def check_enough_rows(n: int, level: float, remark: str = "") -> None:
    if conformal_rank(n, level) > n:
        raise ValueError(
            f"A {level * 100:g}% interval needs at least {rows_needed(level)} rows to "
            f"calibrate on{remark}, and there are {n}. Add rows or lower the level."
        )


def conformal_quantile(sorted_scores: Floats, level: float) -> float:
    check_enough_rows(len(sorted_scores), level)
    return float(sorted_scores[conformal_rank(len(sorted_scores), level) - 1])
