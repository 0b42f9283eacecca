"""A greedy search for the feature crosses that explain most of the residuals."""

from dataclasses import dataclass, field
from itertools import combinations, groupby

import numpy as np

from tubeloss.data.folds import renumbered
from tubeloss.data.rows import Rows
from tubeloss.learners.centre.crosses import Binning, Cross
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.threads import Workers

# The binnings that a cross is made of, by their numbers.
Choice = frozenset[int]

_MOST_COLUMNS, _MOST_PARTS = 12, 5
_BIN_COUNTS, _PAIRED_BINS = (4, 16, 64), 60
# A column is discrete if its values have this many rows each, on average.
_ROWS_PER_VALUE = 3
_FOLDS = 4
# A cross must cut the squared error by this share, and by this many rows' worth: among hundreds
# of candidates, chance gives about half of that.
_LEAST_GAIN, _CHANCE_ROWS = 0.0015, 40
# The runners-up that are tried again as starts for the next cross.
_RETRIED = 16
_PRIOR_FACTORS = (0.25, 0.5, 1, 2, 4)
_LEAST_PRIOR = 0.1


def find_crosses(
    rows: Rows, fold_ids: Ints, binnings: list[Binning], most: int, workers: Workers
) -> list[Cross]:
    """Return up to ``most`` crosses, still empty. ``rows.y`` holds the residuals.

    A cell's effect is judged on other folds' rows, so duplicates and groups cannot leak it.
    """
    codes = [binning.codes(rows.X) for binning in binnings]
    search = _Search(binnings, codes, fold_ids % _FOLDS, rows.weight, workers)
    residual, least = rows.y.copy(), max(_LEAST_GAIN, _CHANCE_ROWS / len(rows))
    starts = all_starts = _first_starts(binnings)
    crosses, taken = list[Cross](), set[Choice]()
    while len(crosses) < most:
        threshold = 2 * np.average(np.abs(residual), weights=rows.weight)
        search.set_target(np.clip(residual, -threshold, threshold), taken)
        climbs = (search.climb(each, least / 4) for each in (starts, all_starts))
        if not (best := next((top for top in climbs if search.gains[top] >= least), None)):
            break
        prior, effect = search.fit(best)
        crosses.append(Cross([binnings[i] for i in sorted(best)], prior))
        residual -= effect
        taken.add(best)
        starts = search.runners_up(starts)
    return crosses


def candidate_binnings(X: Floats, categorical: Mask, importance: Ints) -> list[Binning]:
    """Return exact and coarse binnings of the most important columns; none if none is discrete.

    Columns are counted from the right, as a model may put others in front of them.
    """
    binnings = []
    for column in np.sort(np.argsort(-importance, kind="stable")[:_MOST_COLUMNS]):
        present = np.sort(X[:, column])
        present = present[: np.searchsorted(present, np.nan)]
        values, place = np.unique(present), int(column) - X.shape[1]
        if len(values) > 1 and (categorical[column] or len(values) * _ROWS_PER_VALUE <= len(X)):
            binnings.append(Binning(place, values, True))
        for count in _BIN_COUNTS:
            if not categorical[column] and len(values) > 2 * count:
                edges = np.unique(present[np.arange(1, count) * len(present) // count])
                binnings.append(Binning(place, edges, False))
    return binnings if any(binning.is_exact for binning in binnings) else []


def _first_starts(binnings: list[Binning]) -> list[Choice]:
    """Return each discrete column, and each pair of columns that has a discrete one."""
    exact = [i for i, binning in enumerate(binnings) if binning.is_exact]

    def suitability(i: int) -> tuple[bool, int]:
        """A column is paired by its finest binning with few bins, if it has one."""
        return len(binnings[i].edges) < _PAIRED_BINS, len(binnings[i].edges)

    by_column = groupby(range(len(binnings)), lambda i: binnings[i].column)
    paired = [max(own, key=suitability) for _, own in by_column]
    pairs = [pair for pair in combinations(paired, 2) if not set(pair).isdisjoint(exact)]
    return [frozenset(choice) for choice in [*zip(exact), *pairs]]


@dataclass
class _Search:
    """``gains`` holds the share of the present target's variance that each choice explains."""

    binnings: list[Binning]
    codes: list[Ints]
    fold: Ints
    weight: Floats
    workers: Workers
    gains: dict[Choice, float] = field(default_factory=dict)

    def set_target(self, target: Floats, taken: set[Choice]) -> None:
        centred = target - np.average(target, weights=self.weight)
        self.weighted = self.weight * centred
        self.squares = float(self.weighted @ centred) + 1e-300
        self.gains = dict.fromkeys(taken, -np.inf)

    def climb(self, starts: list[Choice], least: float) -> Choice:
        """From the best start, add, drop or change one binning at a time while that gains."""
        best = self._best_of(starts)
        while self.gains[best] > least:
            better = self._best_of([best, *self._neighbours_of(best)])
            if better == best:
                break
            best = better
        return best

    def runners_up(self, starts: list[Choice]) -> list[Choice]:
        """Return the next starts. Earlier ones are kept, as choices like the winner lose most."""
        ranked = sorted(self.gains, key=lambda choice: -self.gains[choice])
        return [c for c in ranked if c in starts][:_RETRIED] + ranked[: _RETRIED // 2]

    def fit(self, choice: Choice) -> tuple[float, Floats]:
        """Return the best prior, and each row's effect."""
        cells = self._cells(choice)
        mass, total = self._sums(cells)
        priors = np.multiply(_PRIOR_FACTORS, self._moment_prior(mass, total))
        prior = float(max(priors, key=lambda prior: self._gain(mass, total, prior)))
        return prior, (total.sum(axis=0) / (mass.sum(axis=0) + prior))[cells]

    def _best_of(self, choices: list[Choice]) -> Choice:
        new = [choice for choice in dict.fromkeys(choices) if choice not in self.gains]
        self.gains.update(zip(new, self.workers.map(self._score, new), strict=True))
        return max(choices, key=self.gains.__getitem__)

    def _neighbours_of(self, choice: Choice) -> list[Choice]:
        changed = [
            frozenset({i, *(j for j in choice if self.binnings[j].column != binning.column)})
            for i, binning in enumerate(self.binnings)
        ]
        fewer = [choice - {i} for i in sorted(choice)]
        return [other for other in changed + fewer if 0 < len(other) <= _MOST_PARTS]

    def _score(self, choice: Choice) -> float:
        mass, total = self._sums(self._cells(choice))
        return self._gain(mass, total, self._moment_prior(mass, total))

    def _cells(self, choice: Choice) -> Ints:
        cells, count = np.zeros(len(self.fold), int), 1
        for i in sorted(choice):
            size = len(self.binnings[i].edges) + 2
            if count * size >= 2**62:
                cells, count = renumbered(cells), len(cells)
            cells *= size
            cells += self.codes[i]
            count *= size
        return renumbered(cells) if count > len(cells) // 8 else cells

    def _sums(self, cells: Ints) -> tuple[Floats, Floats]:
        """Return the weight and the weighted target, with a row a fold and a column a cell."""
        count = int(cells.max()) + 1
        places = cells + count * self.fold.astype(int)
        mass, total = (
            np.bincount(places, values, _FOLDS * count).astype(np.float32).reshape(_FOLDS, count)
            for values in (self.weight, self.weighted)
        )
        return mass, total

    def _moment_prior(self, mass: Floats, total: Floats) -> float:
        """Return the variance within cells over that between them, from pairs across folds."""
        share = 1 / (mass.sum(axis=0) + 1)
        pairs, products = (((v.sum(axis=0) - v) * v).sum(axis=0) @ share for v in (mass, total))
        between = max(products, 1e-9) / max(pairs, 1e-9) * self.weight.sum() / self.squares
        return max(1 / float(between) - 1, _LEAST_PRIOR)

    def _gain(self, mass: Floats, total: Floats, prior: float) -> float:
        effect = (total.sum(axis=0) - total) / (mass.sum(axis=0) + np.float32(prior) - mass)
        return float(np.vdot(effect, 2 * total - mass * effect)) / self.squares
