"""The search for slices of a table whose coverage is short, allowing for the search."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr, rel_entr

from tubeloss.data.codes import MISSING
from tubeloss.evaluation.columns import as_numbers, is_ordered, range_in_words
from tubeloss.evaluation.dependence import Dependence, coverage_range
from tubeloss.maths.checks import Floats, Mask

# As for every range here, half of this lies on the side that raises an alarm.
DOUBT = 0.05
_FEWEST_ROWS = 10
# Ranges run from any of these quantiles to any later one.
_EDGES = np.array([0, 1, 3, 6, 10, 15, *range(20, 81, 10), 85, 90, 94, 97, 99, 100]) / 100
_STARTS, _ENDS = np.triu_indices(len(_EDGES), 1)
# In standard deviations of one row's hit: 1 and 5 points at 90%, 0.3 and 1.7 at 99%.
_SURE_SHORTFALL, _SEEN_SHORTFALL = 1 / 30, 1 / 6
# Each try takes a pass over the rows, so only the strongest slices get one.
MOST_TRIES, _MOST_RANGE_TRIES = 60, 3


@dataclass(frozen=True)
class ShortfallTest:
    """Any real model is a point or two off somewhere, so a slice must be short by more."""

    is_covered: Mask
    dependence: Dependence
    level: float
    tolerance: float

    @property
    def bar(self) -> float:
        """A short slice lies significantly below this."""
        return self.level - max(self.tolerance, _SURE_SHORTFALL * self._spread)

    def suspects(self, covered: Any, rows: Any, doubt: float) -> tuple[Any, Floats]:
        """Return the slices that would be short if rows were independent, and the evidence."""
        share = covered / rows
        low = np.flatnonzero(share <= self.level - _SEEN_SHORTFALL * self._spread)
        low = low[bdtr(covered[low], rows[low], self.bar) < doubt / 2]
        surprise = rel_entr(share[low], self.bar) + rel_entr(1 - share[low], 1 - self.bar)
        evidence = rows[low] * surprise
        order = np.argsort(-evidence, kind="stable")
        return low[order], evidence[order]

    def is_short(self, inside: Mask, doubt: float) -> bool:
        """Say whether a suspect is still short, allowing for rows that miss together."""
        is_below_bar = self._is_below(self.bar, inside, inside / inside.sum(), doubt, None)
        return is_below_bar or self.is_below_others(inside, doubt)

    def is_below_others(self, inside: Mask, doubt: float) -> bool:
        """A bad day lowers a slice and the other rows alike, and cancels in their difference."""
        if inside.all():
            return False
        weights = np.where(inside, 1 / inside.sum(), -1 / (~inside).sum())
        others = min(self.is_covered[~inside].mean(), self.level - self.tolerance)
        return self._is_below(others, inside, weights, doubt, inside)

    def _is_below(
        self, share: float, inside: Mask, weights: Floats, doubt: float, without: Mask | None
    ) -> bool:
        coverage = self.is_covered[inside].mean()

        def is_sure(worth: float) -> bool:
            return bool(coverage_range(coverage * worth, worth, doubt)[1] < share)

        return is_sure(self.dependence.worth_by_spread(weights, inside)) and is_sure(
            self.dependence.worth_of_sum(weights, doubt, without)
        )

    @property
    def _spread(self) -> float:
        return float(np.sqrt(self.level * (1 - self.level)))


class Slice(NamedTuple):
    column: str
    label: str
    inside: Mask

    def is_much_like(self, other: "Slice") -> bool:
        return bool((self.inside & other.inside).sum() > (self.inside | other.inside).sum() / 2)


class _Suspect(NamedTuple):
    evidence: float
    column: str
    low: float
    high: float
    doubt: float


def search(
    test: ShortfallTest,
    columns: dict[str, pd.Series],
    groups: list[str],
    is_short_overall: bool,
) -> Iterator[Slice]:
    """Yield the short slices, the surest first; of a column's overlapping ones, only that.

    The columns share the chance of a false alarm, and each divides its share among its slices.
    A column of ``groups`` was asked for, and has a whole share. If the table is short overall,
    only slices that are worse than the rest tell something.
    """
    suspects = [
        suspect
        for name, cells in columns.items()
        for suspect in _suspects(test, name, cells, DOUBT / (1 if name in groups else len(columns)))
    ]
    suspects.sort(key=lambda suspect: -suspect.evidence)
    confirms = test.is_below_others if is_short_overall else test.is_short
    found: list[_Suspect] = []
    failed_ranges: Counter[str] = Counter()
    tries = 0
    for suspect in suspects:
        _, name, low, high, doubt = suspect
        overlaps = any(o.column == name and o.low <= high and low <= o.high for o in found)
        if overlaps or (low < high and failed_ranges[name] >= _MOST_RANGE_TRIES):
            continue
        if (tries := tries + 1) > MOST_TRIES:
            return
        cells, values = columns[name], as_numbers(columns[name])
        inside = np.isnan(values) if np.isnan(low) else (low <= values) & (values <= high)
        if confirms(inside, doubt):
            found.append(suspect)
            ends = (cells.iloc[np.argmax(values == end)] for end in (low, high))
            yield Slice(name, MISSING if np.isnan(low) else range_in_words(*ends), inside)
        else:
            failed_ranges[name] += int(low < high)


def _suspects(test: ShortfallTest, name: str, cells: pd.Series, doubt: float) -> Iterator[_Suspect]:
    """Try each value with enough rows, the blanks, and ranges of numbers or dates."""
    values = as_numbers(cells)
    every, missed = np.sort(values), np.sort(values[~test.is_covered])
    # NaN sorts last and is found there, so the blanks are one more value.
    present = int(np.searchsorted(every, np.nan))
    reach = _FEWEST_ROWS - 1
    common = pd.unique(every[reach:][every[reach:] == every[:-reach]])
    common = np.append(common, [np.nan] * (len(every) - present >= _FEWEST_ROWS))
    kinds = [(common, common)]
    if is_ordered(cells) and present:
        edges = np.round(_EDGES * present).astype(int)
        is_enough = edges[_ENDS] - edges[_STARTS] >= _FEWEST_ROWS
        starts, ends = edges[_STARTS[is_enough]], edges[_ENDS[is_enough]]
        # A pair as one complex number, to drop those that tied values repeat.
        pairs = np.unique(np.column_stack([every[starts], every[ends - 1]]).view(complex))
        pairs = pairs[pairs.real < pairs.imag]
        kinds.append((pairs.real, pairs.imag))
    kinds = [kind for kind in kinds if len(kind[0])]
    for lows, highs in kinds:
        rows, misses = (
            np.searchsorted(each, highs, "right") - np.searchsorted(each, lows)
            for each in (every, missed)
        )
        share = doubt / len(kinds) / len(rows)
        places, evidence = test.suspects(rows - misses, rows, share)
        for place, strength in zip(places, evidence, strict=True):
            yield _Suspect(strength, name, lows[place], highs[place], share)
