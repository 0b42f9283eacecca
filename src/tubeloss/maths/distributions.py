"""A whole distribution for each row, as a table of its quantiles."""

from typing import Any, NamedTuple

import numpy as np

from tubeloss.maths.checks import Floats

# No quantile lies further out than this many normal deviations.
FARTHEST = 64.0


class Distributions(NamedTuple):
    """Each row's ``values`` at its normal ``deviates``, both (rows, knots) and rising.

    A *deviate* is a probability as a z-score: 0 is the median and 1.28 the 90% quantile. Values
    are linear between the knots, whose first and last lie at `FARTHEST`.
    """

    values: Floats
    deviates: Floats

    def take(self, index: Any) -> "Distributions":
        return Distributions(self.values[index], self.deviates[index])

    def value_at(self, deviates: Floats) -> Floats:
        """``deviates`` is (rows, m), or (m,) for all rows."""
        # Offset from each other, all rows form one rising curve, so one `interp` call serves them.
        starts = 4 * FARTHEST * np.arange(len(self.values))[:, None]
        knots = (self.deviates + starts).ravel()
        return np.interp(deviates.clip(-FARTHEST, FARTHEST) + starts, knots, self.values.ravel())

    def deviate_of(self, values: Floats, counts_ties: bool) -> Floats:
        """Invert `value_at`: the normal quantile of P(Y < value), or with ties of P(Y <= value)."""
        passed = np.less_equal if counts_ties else np.less
        count, rows = passed(self.values, values[:, None]).sum(axis=1), np.arange(len(values))
        after = count.clip(1, self.values.shape[1] - 1)
        (low, start), (high, end) = ([part[rows, i] for part in self] for i in (after - 1, after))
        inside = (values.clip(low, high) - low) / np.maximum(high - low, 1e-300)
        return np.select(
            [count < after, count > after], [start, end], start + inside * (end - start)
        )
