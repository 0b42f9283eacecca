"""The Tube loss and its gradient.

Only operators and masks are used, so one formula serves NumPy arrays and torch tensors.
"""

from typing import Any, NamedTuple

import numpy as np

from tubeloss.maths.checks import Floats, check_delta, check_level, check_r


class Tube(NamedTuple):
    """Each row's uncalibrated bounds, their split point and the expected value."""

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
    """Return the loss: in each region it is linear, and zero where the bounds meet at ``y``."""
    return d_lower * (lower - y) + d_upper * (upper - y)


def tube_loss(
    y: Any,
    lower: Any,
    upper: Any,
    confidence_level: float = 0.9,
    r: float = 0.5,
    delta: float = 0.0,
) -> Any:
    """Return the Tube loss of each row.

    The loss is linear in the distance from ``y`` to one bound. Outside the interval that is the
    bound that was missed, at a slope of ``confidence_level``. Inside, it is the bound on the same
    side of the *split point*, ``lower + r * (upper - lower)``, at ``1 - confidence_level``.

    Parameters
    ----------
    y, lower, upper : array-like or torch.Tensor of one shape, or float
        The targets and their bounds. A float stands for every row.
    confidence_level : float, default=0.9
        The coverage at which the mean gradient is zero.
    r : float, default=0.5
        Where the split point lies between ``lower`` (0) and ``upper`` (1). A smaller value moves
        the interval down, which narrows it on right-skewed errors. See `choose_r`.
    delta : float, default=0.0
        Weight of the penalty ``abs(upper - lower)``. It lowers coverage by ``2 * delta``.

    Returns
    -------
    loss : ndarray or torch.Tensor
        In the shape of the inputs. Tensors give a tensor that can be differentiated.

    Notes
    -----
    For ``r != 0.5`` the value jumps at the split point, and its minimum has the wrong coverage.
    Follow its gradient; do not use the value to stop training or to choose ``r``.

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
    """Return the derivatives of `tube_loss` with respect to each bound.

    Use it as a custom objective for a model that has two outputs.

    Parameters
    ----------
    y, lower, upper : array-like or torch.Tensor of one shape, or float
        The targets and their bounds. A float stands for every row.
    confidence_level : float, default=0.9
        The coverage at which the mean gradient is zero.
    r : float, default=0.5
        Where the split point lies between ``lower`` (0) and ``upper`` (1).
    delta : float, default=0.0
        Weight of the penalty ``abs(upper - lower)``.

    Returns
    -------
    d_lower, d_upper : ndarray or torch.Tensor
        Each in the shape of the inputs.

    Examples
    --------
    >>> d_lower, d_upper = tube_gradient([0.0, 2.0, 7.0], lower=1.0, upper=5.0)
    >>> d_lower.round(2), d_upper.round(2)
    (array([ 0.9, -0.1,  0. ]), array([ 0. ,  0. , -0.9]))
    """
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
