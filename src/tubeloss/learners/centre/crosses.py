"""Feature crosses: a shrunken offset for each combination of some columns' values.

Trees learn that one day was bad at one airport only with a leaf for it. A table of all such cells
learns thousands at once, as crossed random effects, for the cost of a few trees.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from tubeloss.data.fingerprint import hash_rows
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import require, stored

UNKNOWN = -1
# Past this a table takes no new cells, so that no number of rows can make a model huge.
_MOST_CELLS = 500_000
_PASSES = 3
# Huber's threshold, in mean absolute residuals.
_HUBER_THRESHOLD = 1.5
# A cell's error size is shrunk toward the usual by this many prior rows. Each error counts as at
# most this many times the usual.
_SIZE_PRIOR, _LARGEST_SIZE = 10.0, 4.0


@stored("binning")
@dataclass(frozen=True)
class Binning:
    """``edges`` divide a column into bins or, if ``is_exact``, list its known values."""

    column: int
    edges: Floats
    is_exact: bool

    def codes(self, X: Floats) -> Ints:
        values = X[:, self.column]
        codes = np.searchsorted(self.edges, values)
        if self.is_exact:
            codes[self.edges.take(codes, mode="clip") != values] = UNKNOWN
        codes[np.isnan(values)] = len(self.edges) + 1
        return codes


@stored("cross")
@dataclass(frozen=True)
class Cross:
    """``keys`` are the cells' sorted hashes. Effects are shrunk as if by ``prior`` rows at 0.

    ``mass``, ``effect`` and ``excess`` (of the errors' size) have an entry for each cell, and a
    last one of zero for every other combination.
    """

    binnings: list[Binning]
    prior: float
    keys: Ints = field(default_factory=lambda: np.empty(0, np.uint32))
    mass: Floats = field(default_factory=lambda: np.zeros(1, np.float32))
    effect: Floats = field(default_factory=lambda: np.zeros(1, np.float32))
    excess: Floats = field(default_factory=lambda: np.zeros(1, np.float32))

    def check(self) -> None:
        shapes = {values.shape for values in (self.mass, self.effect, self.excess)}
        require(shapes == {(len(self.keys) + 1,)} and self.prior > 0, "a table of cells")

    def cells(self, X: Floats) -> Ints:
        if len(self.keys) == 0:
            return np.zeros(len(X), int)
        keys = self._keys_of(X)
        place = np.searchsorted(self.keys, keys)
        return np.where(self.keys.take(place, mode="clip") == keys, place, len(self.keys))

    def with_cells_of(self, X: Floats) -> "Cross":
        """Make room for these rows' cells, the commonest first."""
        found, counts = np.unique(self._keys_of(X), return_counts=True)
        is_new = (found > 0) & ~np.isin(found, self.keys, assume_unique=True)
        room = _MOST_CELLS - len(self.keys)
        new = np.sort(found[is_new][np.argsort(-counts[is_new], kind="stable")[:room]])
        places = np.searchsorted(self.keys, new)
        values = (np.insert(v, places, 0) for v in (self.mass, self.effect, self.excess))
        return Cross(self.binnings, self.prior, np.insert(self.keys, places, new), *values)

    def _keys_of(self, X: Floats) -> Ints:
        """A row with an unknown value gets 0, which is no cell's key."""
        codes = np.column_stack([binning.codes(X) for binning in self.binnings]).astype(np.float32)
        keys = np.maximum(hash_rows(codes, codes[:, 0])[0].astype(np.uint32), 1)
        return keys * (codes != UNKNOWN).all(axis=1)


def cross_output(crosses: list[Cross], cells: list[Ints]) -> Floats:
    """Return the summed effect, its variance, and for each cross the log size of the errors.

    The variance is relative to the noise variance, and is highest in a cell without rows.
    """
    effect, variance, sizes = np.zeros(len(cells[0])), np.zeros(len(cells[0])), []
    for cross, cell in zip(crosses, cells, strict=True):
        mass = cross.mass[cell]
        effect += cross.effect[cell]
        variance += 1 / (mass + cross.prior)
        sizes.append(np.log1p(np.maximum(cross.excess[cell] / (mass + _SIZE_PRIOR), -0.9)))
    return np.column_stack([effect, variance, *sizes])


def backfit(
    crosses: list[Cross], cells: list[Ints], residual: Floats, weight: Floats
) -> list[Cross]:
    """Update the tables with rows that are new to them, on a Huber loss.

    ``residual`` is what the rest of the model leaves, before any cross's effect.
    """
    if not weight.any():
        return crosses
    pairs = list(zip(crosses, cells, strict=True))
    residual = residual - sum(cross.effect[cell] for cross, cell in pairs)
    steps, masses = ([np.zeros(len(cross.mass)) for cross in crosses] for _ in range(2))
    for _ in range(_PASSES):
        size = np.abs(residual)
        threshold = _HUBER_THRESHOLD * _typical_size(size, weight)
        robust = weight * threshold / np.maximum(size, threshold)
        for i, (cross, cell) in enumerate(pairs):
            residual += steps[i][cell]
            masses[i] = cross.mass + _totals(cross, cell, robust)
            steps[i] = _totals(cross, cell, robust * residual) / (masses[i] + cross.prior)
            residual -= steps[i][cell]
    # Leave-one-out residuals, or cells with few rows would seem to have the smallest errors.
    leverage = sum(
        robust / (np.maximum(mass[cell] - robust, 0) + cross.prior)
        for (cross, cell), mass in zip(pairs, masses, strict=True)
    )
    size = np.abs(residual) * (1 + leverage)
    size = np.minimum(size / _typical_size(size, weight), _LARGEST_SIZE)
    excess = weight * (size - np.average(size, weights=weight))
    return [
        replace(
            cross,
            mass=mass.astype(np.float32),
            effect=(cross.effect + step).astype(np.float32),
            excess=(cross.excess + _totals(cross, cell, excess)).astype(np.float32),
        )
        for (cross, cell), mass, step in zip(pairs, masses, steps, strict=True)
    ]


def with_rows(crosses: list[Cross], X: Floats, residual: Floats, weight: Floats) -> list[Cross]:
    """Add these rows' cells to the tables, and `backfit` them."""
    crosses = [cross.with_cells_of(X) for cross in crosses]
    return crosses and backfit(crosses, [cross.cells(X) for cross in crosses], residual, weight)


def _totals(cross: Cross, cell: Ints, values: Floats) -> Floats:
    totals = np.bincount(cell, values, len(cross.mass)).astype(float, copy=False)
    totals[-1] = 0
    return totals


def _typical_size(size: Floats, weight: Floats) -> float:
    return float(size @ weight / weight.sum()) + 1e-12
