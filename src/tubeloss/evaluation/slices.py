"""Search for slices of a table with too little coverage, correcting for multiple testing."""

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

# Tests are two-sided, so the chance of a false alarm is half of this.
ALPHA = 0.05
_FEWEST_ROWS = 10
# Ranges run from any of these quantiles to any later one.
_EDGES = np.array([0, 1, 3, 6, 10, 15, *range(20, 81, 10), 85, 90, 94, 97, 99, 100]) / 100
_STARTS, _ENDS = np.triu_indices(len(_EDGES), 1)
# A short slice is significantly below the level by the first, and is observed below it by the
# second. In standard deviations of one hit: 1 and 5 points at 90%, 0.3 and 1.7 at 99%.
_SIGNIFICANT_SHORTFALL, _OBSERVED_SHORTFALL = 1 / 30, 1 / 6
# Each try takes a pass over the rows, so only the strongest slices get one.
MOST_TRIES, _MOST_RANGE_TRIES = 60, 3


@dataclass(frozen=True)
class ShortfallTest:
    """Test one slice. Any real model is a point or two off somewhere, so that much is allowed."""

    is_covered: Mask
    dependence: Dependence
    level: float
    tolerance: float

    @property
    def threshold(self) -> float:
        """The coverage that a short slice lies significantly below."""
        return self.level - max(self.tolerance, _SIGNIFICANT_SHORTFALL * self._spread)

    def candidates(self, covered: Any, rows: Any, alpha: float) -> tuple[Any, Floats]:
        """Return the slices that would be short if rows were independent, and the evidence."""
        share = covered / rows
        low = np.flatnonzero(share <= self.level - _OBSERVED_SHORTFALL * self._spread)
        low = low[bdtr(covered[low], rows[low], self.threshold) < alpha / 2]
        surprise = rel_entr(share[low], self.threshold) + rel_entr(
            1 - share[low], 1 - self.threshold
        )
        evidence = rows[low] * surprise
        order = np.argsort(-evidence, kind="stable")
        return low[order], evidence[order]

    def is_short(self, inside: Mask, alpha: float) -> bool:
        """Say whether a candidate is still short, allowing for rows that miss together."""
        is_below_threshold = self._is_below(
            self.threshold, inside, inside / inside.sum(), alpha, None
        )
        return is_below_threshold or self.is_below_others(inside, alpha)

    def is_below_others(self, inside: Mask, alpha: float) -> bool:
        """Compare a slice with the other rows. A bad day lowers both, and so cancels out."""
        if inside.all():
            return False
        weights = np.where(inside, 1 / inside.sum(), -1 / (~inside).sum())
        others = min(self.is_covered[~inside].mean(), self.level - self.tolerance)
        return self._is_below(others, inside, weights, alpha, inside)

    def _is_below(
        self, share: float, inside: Mask, weights: Floats, alpha: float, without: Mask | None
    ) -> bool:
        coverage = self.is_covered[inside].mean()

        def is_sure(n_eff: float) -> bool:
            return bool(coverage_range(coverage * n_eff, n_eff, alpha)[1] < share)

        return is_sure(self.dependence.effective_rows_by_sandwich(weights, inside)) and is_sure(
            self.dependence.effective_rows(weights, alpha, without)
        )

    @property
    def _spread(self) -> float:
        return float(np.sqrt(self.level * (1 - self.level)))


class Slice(NamedTuple):
    column: str
    label: str
    inside: Mask

    def mostly_overlaps(self, other: "Slice") -> bool:
        return bool((self.inside & other.inside).sum() > (self.inside | other.inside).sum() / 2)


class _Candidate(NamedTuple):
    evidence: float
    column: str
    low: float
    high: float
    alpha: float


def search(
    test: ShortfallTest,
    columns: dict[str, pd.Series],
    groups: list[str],
    is_short_overall: bool,
) -> Iterator[Slice]:
    """Yield the short slices, the clearest first. Of overlapping slices of a column, only one.

    The chance of a false alarm is divided among the columns, and then among each column's slices
    (Bonferroni). A column in ``groups`` was asked for, and gets that chance undivided. If the
    table is short overall, only slices that are worse than the rest are of interest.
    """
    candidates = [
        candidate
        for name, cells in columns.items()
        for candidate in _candidates(
            test, name, cells, ALPHA / (1 if name in groups else len(columns))
        )
    ]
    candidates.sort(key=lambda candidate: -candidate.evidence)
    confirms = test.is_below_others if is_short_overall else test.is_short
    found: list[_Candidate] = []
    failed_ranges: Counter[str] = Counter()
    tries = 0
    for candidate in candidates:
        _, name, low, high, alpha = candidate
        overlaps = any(o.column == name and o.low <= high and low <= o.high for o in found)
        if overlaps or (low < high and failed_ranges[name] >= _MOST_RANGE_TRIES):
            continue
        if (tries := tries + 1) > MOST_TRIES:
            return
        cells, values = columns[name], as_numbers(columns[name])
        inside = np.isnan(values) if np.isnan(low) else (low <= values) & (values <= high)
        if confirms(inside, alpha):
            found.append(candidate)
            ends = (cells.iloc[np.argmax(values == end)] for end in (low, high))
            yield Slice(name, MISSING if np.isnan(low) else range_in_words(*ends), inside)
        else:
            failed_ranges[name] += int(low < high)


def _candidates(
    test: ShortfallTest, name: str, cells: pd.Series, alpha: float
) -> Iterator[_Candidate]:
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
        share = alpha / len(kinds) / len(rows)
        places, evidence = test.candidates(rows - misses, rows, share)
        for place, strength in zip(places, evidence, strict=True):
            yield _Candidate(strength, name, lows[place], highs[place], share)
