"""`delta="auto"`: the paper's choice of the width penalty."""

import math
from collections.abc import Callable

from tubeloss.learners.base import Learned
from tubeloss.maths.checks import Floats
from tubeloss.metrics import coverage, mean_width

# Each try is a whole fit.
_DELTA_TRIES = 3


def recalibrate_delta(
    learn: Callable[[float], Learned], y: Floats, level: float
) -> tuple[Learned, float]:
    """The paper's recalibration: trade held-out coverage above the level for width."""

    def measure(learned: Learned) -> tuple[float, float]:
        lower, _, upper, _ = learned.tube
        return coverage(y[learned.rows], lower, upper), mean_width(lower, upper)

    plain = learn(0.0)
    plain_coverage, plain_width = measure(plain)
    noise = math.sqrt(level * (1 - level) / len(plain.rows))
    # A penalty of delta lowers coverage by twice delta.
    delta = (plain_coverage - level) / 2
    for _ in range(_DELTA_TRIES):
        if 2 * delta < noise / 2:
            break
        penalised = learn(delta)
        covered, width = measure(penalised)
        if covered >= level - noise / 2 and width < plain_width:
            return penalised, delta
        delta /= 2
    return plain, 0.0
