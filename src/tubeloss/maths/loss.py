"""The Tube loss and its gradient.

Only operators and masks are used, so one formula serves NumPy arrays and torch tensors.
"""

from typing import Any, NamedTuple

import numpy as np

from tubeloss.maths.checks import Floats, check_delta, check_level, check_r


class Tube(NamedTuple):
    """Uncalibrated bounds, their split point and the expected value, one of each a row."""

    lower: Floats
    split: Floats
    upper: Floats
    mean: Floats


def split_point(lower: Any, upper: Any, r: Any) -> Any:
    return r * upper + (1 - r) * lower


def slopes(
    y: Any, lower: Any, split: Any, upper: Any, level: float, delta: Any = 0.0
) -> tuple[Any, Any]:
    """Return d/dlower and d/dupper of the Tube loss about a given split point."""
    # Multiplying a mask by `one` gives it y's precision, and carries a NaN in y along.
    one = y * 0.0 + 1.0
    miss = one * (1 - level)
    below, above, is_low = y < lower, y > upper, y < split
    d_lower = one * below - miss * (is_low | below)
    d_upper = miss * ((y >= split) | above) - one * above
    if not delta:
        return d_lower, d_upper
    widening = (one * (upper >= lower) * 2 - 1) * delta
    return d_lower - widening, d_upper + widening


def loss_from_slopes(y: Any, lower: Any, upper: Any, d_lower: Any, d_upper: Any) -> Any:
    """In each region the loss is linear, and zero where the bounds meet at ``y``."""
    return d_lower * (lower - y) + d_upper * (upper - y)


def tube_loss(
    y: Any,
    lower: Any,
    upper: Any,
    confidence_level: float = 0.9,
    r: float = 0.5,
    delta: float = 0.0,
) -> Any:
    """Return the Tube loss, one value a row.

    For ``r != 0.5`` the value jumps at the split point, and its minimum has the wrong
    coverage. Follow its gradient; do not use the value to stop training or to choose ``r``.

    Parameters
    ----------
    y, lower, upper : NumPy arrays or torch tensors of one shape, or scalars
    confidence_level : float
        The coverage at which the mean gradient is zero.
    r : float
        Where the split point lies between ``lower`` (0) and ``upper`` (1).
    delta : float
        Weight of the penalty ``abs(upper - lower)``. It lowers coverage by ``2 * delta``.

    Examples
    --------
    >>> tube_loss([0.0, 2.0, 7.0], lower=1.0, upper=5.0).round(2)
    array([0.9, 0.1, 1.8])
    """
    y, lower, split, upper, level, delta = _checked(y, lower, upper, confidence_level, r, delta)
    return loss_from_slopes(y, lower, upper, *slopes(y, lower, split, upper, level, delta))


def tube_gradient(
    y: Any,
    lower: Any,
    upper: Any,
    confidence_level: float = 0.9,
    r: float = 0.5,
    delta: float = 0.0,
) -> tuple[Any, Any]:
    """Return the derivatives of `tube_loss` by ``lower`` and by ``upper``, one of each a row."""
    return slopes(*_checked(y, lower, upper, confidence_level, r, delta))


def _checked(
    y: Any, lower: Any, upper: Any, level: float, r: float, delta: float
) -> tuple[Any, Any, Any, Any, float, float]:
    y, lower, upper = (_as_array(values) for values in (y, lower, upper))
    shapes = [tuple(values.shape) for values in (y, lower, upper) if getattr(values, "ndim", 0)]
    if any(shape != shapes[0] for shape in shapes):
        raise ValueError(f"y, lower and upper must have one shape; got {shapes}.")
    split = split_point(lower, upper, check_r(r))
    return y, lower, split, upper, check_level(level), check_delta(delta)


def _as_array(values: Any) -> Any:
    is_tensor = hasattr(values, "requires_grad")
    return values if is_tensor or isinstance(values, int | float) else np.asarray(values, float)
