"""The lowest and highest value that a target can take."""

from typing import Any

import numpy as np

from tubeloss.maths.checks import is_auto, is_number

Limits = tuple[float, float]
NO_LIMITS = (-np.inf, np.inf)


def resolve_limits(limits: Any, lowest_target: float) -> Limits:
    """Turn the ``limits`` argument into two numbers."""
    if limits is None:
        return NO_LIMITS
    ends: Any = ("auto", None) if is_auto(limits) else limits
    if isinstance(ends, tuple | list) and len(ends) == 2:
        low, high = (
            open_end if end is None else end for end, open_end in zip(ends, NO_LIMITS, strict=True)
        )
        if is_auto(low) and is_number(high):
            low = 0.0 if lowest_target >= 0 and high > 0 else -np.inf
        if is_number(low) and is_number(high) and low < high:
            return float(low), float(high)
    raise ValueError(
        "limits must be 'auto' or (low, high) with low < high, None for no limit, and 'auto' for "
        f"low alone; got {limits!r}."
    )


def has_auto_floor(limits: Any) -> bool:
    return is_auto(limits[0] if isinstance(limits, tuple | list) else limits)
