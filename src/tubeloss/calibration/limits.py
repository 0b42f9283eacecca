"""The lowest and highest value that a target can take."""

from typing import Any

import numpy as np

from tubeloss.maths.checks import is_number

Limits = tuple[float, float]
NO_LIMITS = (-np.inf, np.inf)


def resolve_limits(limits: Any, lowest_target: float) -> Limits:
    """Turn the ``limits`` argument into two numbers."""
    if isinstance(limits, str) and limits == "auto":
        return (0.0, np.inf) if lowest_target >= 0 else NO_LIMITS
    if limits is None:
        return NO_LIMITS
    if isinstance(limits, tuple | list) and len(limits) == 2:
        low, high = (
            open_end if end is None else end
            for end, open_end in zip(limits, NO_LIMITS, strict=True)
        )
        if is_number(low) and is_number(high) and low < high:
            return float(low), float(high)
    raise ValueError(
        f"limits must be 'auto' or (low, high) with low < high and None for no limit; "
        f"got {limits!r}."
    )
