"""Detect columns that give the outcome away, such as an arrival time beside a delay.

Rows that are picked by their outcome miss often under any model, so these are not searched.
"""

import numpy as np
import pandas as pd

from tubeloss.evaluation.columns import as_numbers, is_ordered
from tubeloss.maths.checks import Floats, Mask

_SAMPLE_ROWS, _FEWEST_VALUES, _MOST_KNOWN = 5000, 10, 50
# Rank correlations that make a giveaway: with the target, the error, and the error's size.
_GIVEAWAY_CORRELATIONS = np.array([0.9, 0.25, 0.7])
_SAME_AS_NEIGHBOUR = 0.9


class Outcomes:
    """The true values and errors of a table, against which to check columns that no model saw."""

    def __init__(
        self, actual: Floats, errors: Floats, is_covered: Mask, known: list[pd.Series]
    ) -> None:
        """``known`` are the prediction, and then the columns that the model used."""
        # Shuffled, so that ties do not keep the table's order.
        rows = np.random.default_rng(0).permutation(len(actual))[:_SAMPLE_ROWS]
        outcomes = pd.DataFrame(np.column_stack([actual, errors, np.abs(errors), known[0]])[rows])
        self._rows, self._ranks = rows, outcomes.rank().to_numpy()
        self._orders = [np.argsort(each[rows], kind="stable") for each in (actual, is_covered)]
        numbers = list(filter(is_ordered, known))[: min(_MOST_KNOWN, len(rows) // 10)]
        columns = [np.ones(len(rows)), *(_centred(as_numbers(each)[rows]) for each in numbers)]
        self._known = np.linalg.qr(np.column_stack(columns))[0]

    def are_given_away_by(self, cells: pd.Series) -> bool:
        """Say whether a column's numbers follow the outcome, or it sets the labels or blanks."""
        values = as_numbers(cells)[self._rows]
        present = ~np.isnan(values)
        if self._is_function(present) or self._is_function(np.nan_to_num(values, nan=np.inf)):
            return True
        # A column with few values is a set of groups, and one that errs must be found, not hidden.
        if not is_ordered(cells) or len(pd.unique(values[present])) < _FEWEST_VALUES:
            return False
        # Take out what the features explain: air time gives a delay away only given the distance.
        residual = _centred(values) - self._known @ (self._known.T @ _centred(values))
        own = pd.DataFrame(np.column_stack([values, residual.round(9)])[present]).rank()
        ranks = np.column_stack([own, self._ranks[present]])
        with np.errstate(all="ignore"):
            correlations = np.abs(np.corrcoef(ranks.T)[:2, 2:])
        is_giveaway = correlations[:, :-1] > np.maximum(
            _GIVEAWAY_CORRELATIONS, 4 / np.sqrt(len(ranks))
        )
        # A column that is more like the prediction than the target, such as a bound, tells nothing.
        is_giveaway[:, 0] &= correlations[:, 0] > correlations[:, -1]
        return bool(is_giveaway.any())

    def _is_function(self, values: Floats | Mask) -> bool:
        """Say whether rows with like outcomes share their value, far more often than by chance."""
        counts = np.unique(values, return_counts=True)[1]
        by_chance = len(values) - counts @ counts / len(values)
        changes = min(np.count_nonzero(values[o][1:] != values[o][:-1]) for o in self._orders)
        return bool(changes < (1 - _SAME_AS_NEIGHBOUR) * by_chance)


def _centred(values: Floats) -> Floats:
    """Scale to about 1 in size at most, with blanks at the mean."""
    centred, is_finite = np.zeros(len(values)), np.isfinite(values)
    if is_finite.any():
        scaled = values[is_finite] / (np.abs(values[is_finite]).max() or 1)
        centred[is_finite] = scaled - scaled.mean()
    return centred / (np.abs(centred).max() or 1)
