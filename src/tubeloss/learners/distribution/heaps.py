"""*Heaps*: small point masses at a target's lowest or highest value, such as a capped price."""

from dataclasses import dataclass, replace

import numpy as np

from tubeloss.data.rows import Rows
from tubeloss.data.target_values import TargetValues
from tubeloss.learners.distribution.regression import Regression, fit_regression
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.maths.distributions import Distributions
from tubeloss.storage.records import stored

_FEWEST_ROWS = 5


@stored("heap")
@dataclass(frozen=True)
class Heap:
    """The heap begins at ``edge``, and lies below it if ``is_low``."""

    edge: float
    is_low: bool
    chance: Regression

    def added(self, values: Floats, shares: Floats, chance: Floats) -> tuple[Floats, Floats]:
        """Cut each row's quantiles off at the edge, and put the heap there."""
        sign = 1 if self.is_low else -1
        # A heap at the top is the mirror image of one at the bottom.
        values, edge = sign * values[:, ::sign], sign * self.edge
        shares = np.broadcast_to(shares if self.is_low else 1 - shares[:, ::-1], values.shape)
        cut = Distributions(values, shares).deviate_of(np.full(len(values), edge), True)[:, None]
        left = np.pad((shares - cut).clip(0) / (1 - cut + 1e-9), [(0, 0), (1, 0)])
        shares = chance[:, None] + (1 - chance[:, None]) * left
        values = np.pad(values.clip(edge), [(0, 0), (1, 0)], constant_values=edge)
        return sign * values[:, ::sign], shares if self.is_low else 1 - shares[:, ::-1]


def fit_heaps(
    rows: Rows,
    is_candidate: Mask,
    fold_groups: Ints,
    values: TargetValues,
    rng: np.random.Generator,
) -> tuple[list[Heap], list[Floats], Mask]:
    """Find heaps among the candidate rows.

    Return them, each one's held-out chances, and the candidates that lie in none. Heaps are added
    in this order, so each one's chance is conditional on not lying in a later one.
    """
    distinct, counts = np.unique(rows.y[is_candidate], return_counts=True)
    heaps: list[Heap] = []
    chances: list[Floats] = []
    for end, place, beside in [(values.high, -1, -2), (values.low, 0, 1)] * (len(distinct) > 2):
        if distinct[place] == end and counts[place] >= max(counts[beside], _FEWEST_ROWS):
            index, is_low = np.flatnonzero(is_candidate), place == 0
            labelled = replace(rows, y=1.0 * (rows.y == end)).take(index)
            model, held_out = fit_regression("logit", labelled, fold_groups[index], None, 0, rng)
            chance = model.predict(rows.X)
            chance[index] = held_out
            heaps.insert(0, Heap(end + (is_low - 0.5) * values.step, is_low, model))
            chances.insert(0, chance)
            is_candidate = is_candidate & (rows.y != end)
    return heaps, chances, is_candidate
