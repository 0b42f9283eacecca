"""A network's four outputs: a centre, a log scale, and the log stretch of each half of the tube.

``start`` holds the constant tube's split point and both half-widths, in scales.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tubeloss.learners.base import LossSettings
from tubeloss.learners.bounds.scale import scale_gradient, tube_around
from tubeloss.maths.checks import Floats
from tubeloss.maths.loss import slopes

LOG_RANGE = 15.0
# In mean absolute errors: about 93% as efficient as least squares on normal noise.
_HUBER_THRESHOLD = 1.5
# The weight of the scale's loss, where the centre's has 1.
_SCALE_WEIGHT = 0.15


def read_outputs(raw: Any, start: Any, exp: Callable[[Any], Any] = np.exp) -> tuple[Any, ...]:
    """Return the centre, the scale and both half-widths, from arrays or from tensors."""
    sizes = exp(raw.clip(-LOG_RANGE, LOG_RANGE))
    return raw[..., 0], sizes[..., 1], sizes[..., 2] * start[..., 1], sizes[..., 3] * start[..., 2]


def tube_of_outputs(
    raw: Any, start: Any, mean: Any, exp: Callable[[Any], Any] = np.exp
) -> tuple[Any, Any, Any, Any]:
    """Return the lower bound, split point, upper bound and mean."""
    centre, scale, below, above = read_outputs(raw, start, exp)
    return tube_around(centre, scale, start[..., 0], below, above, mean)


def output_gradient(
    raw: Floats,
    start: Floats,
    y: Floats,
    weight: Floats,
    settings: LossSettings,
    tube_weight: float,
) -> Floats:
    """Return the gradient of each member's mean loss. ``y`` is (members, rows)."""
    centre, scale, below, above = read_outputs(raw, start)
    z = (y - centre) / scale
    d_lower, d_upper = slopes(z - start[..., 0], -below, 0.0, above, settings.level, settings.delta)
    gradient = np.empty_like(raw)
    gradient[..., 0] = -z.clip(-_HUBER_THRESHOLD, _HUBER_THRESHOLD)
    gradient[..., 1] = _SCALE_WEIGHT * scale_gradient(np.abs(z))
    gradient[..., 2], gradient[..., 3] = -tube_weight * d_lower, tube_weight * d_upper
    gradient *= weight[..., None] / y.shape[1]
    return gradient
