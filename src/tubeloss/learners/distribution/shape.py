"""From a row's bands to its whole distribution.

Held-out errors, measured in their bands, give the usual shape. A forest then bends that for each
row. A point mass, such as costs of zero, keeps the chance that the two-part model gives it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from tubeloss.data.rows import Rows
from tubeloss.data.target_values import TargetValues
from tubeloss.learners.base import as_features
from tubeloss.learners.distribution.heaps import Heap, fit_heaps
from tubeloss.learners.distribution.rank_forest import (
    BIN_EDGES,
    EVEN_SHARES,
    RankForest,
    fit_rank_forest,
)
from tubeloss.learners.distribution.two_part import find_point_mass
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.maths.distributions import FARTHEST, Distributions
from tubeloss.storage.records import require, stored
from tubeloss.threads import Workers

_KNOTS = 29
# Past the last knot, values go on as steeply as over this many before it.
_SLOPE_KNOTS = 5
# Shares are kept this far from 0 and 1, where deviates are infinite.
_LEAST_SHARE = 1e-12


@stored("shape")
@dataclass(frozen=True)
class Shape:
    """The distribution of the errors: ``shares`` of them lie under the signed ``scores``.

    With a point ``mass``, these describe the other values, in units of their expected size. If the
    target moves in steps of ``step``, each value stands for the half step to either side.
    """

    scores: Floats
    shares: Floats
    step: float
    mass: float | None
    forest: RankForest | None
    heaps: list[Heap]

    def check(self) -> None:
        is_whole = self.scores.shape == self.shares.shape == (self.scores.size,)
        require(is_whole and _SLOPE_KNOTS < self.scores.size < 1000, "a distribution's shape")

    def distributions(self, X: Floats, bands: Bands) -> Distributions:
        inputs = _shape_features(X, bands) if self.forest or self.heaps else X
        bins = self.forest.predict(inputs) if self.forest else None
        return self.assembled(bands, bins, [heap.chance.predict(inputs) for heap in self.heaps])

    def assembled(self, bands: Bands, bins: Floats | None, chances: list[Floats]) -> Distributions:
        """``bins`` is the forest's answer, and ``chances`` are those of the heaps."""
        spread = ((self.shares - BIN_EDGES[:-1, None]) / EVEN_SHARES[:, None]).clip(0, 1)
        shares = self.shares[None] if bins is None else bins @ spread
        values = self._score_bands(bands).values_at(self.scores)
        for heap, chance in zip(self.heaps, chances, strict=True):
            values, shares = heap.added(values, shares, chance)
        if self.mass is not None:
            assert bands.chance is not None
            # The mass fills the gap between the two knots at a score of 0.
            before = np.searchsorted(self.scores, 0) + sum(heap.is_low for heap in self.heaps)
            is_above = np.arange(values.shape[1]) > before
            values += np.where(is_above, 0.4999, -0.4999) * self.step
            shares = bands.chance[:, None] * shares + np.outer(1 - bands.chance, is_above)
        deviates = ndtri(shares.clip(_LEAST_SHARE, 1 - _LEAST_SHARE))
        return _with_far_ends(values, np.broadcast_to(deviates, values.shape))

    def scores_of(self, y: Floats, bands: Bands) -> Floats:
        if self.mass is not None:
            y = y - np.clip(y - self.mass, -self.step / 2, self.step / 2)
        return self._score_bands(bands).signed_scores(y)

    def _score_bands(self, bands: Bands) -> Bands:
        """Return the bands in which scores are measured."""
        if self.mass is None:
            rounding = np.full(len(bands.pivot), self.step / np.sqrt(12))
            return bands.with_further_error(rounding, rounding) if self.step else bands
        assert bands.size is not None
        size = np.maximum(bands.size - self.step / 2, bands.size / 2)[:, None]
        return bands._replace(pivot=np.full(len(size), self.mass), below=size, above=size)


def fit_shape(
    rows: Rows,
    bands: Bands,
    is_counted: Mask,
    fold_groups: Ints,
    values: TargetValues,
    n_trees: int,
    workers: Workers,
) -> tuple[Shape, Distributions]:
    """Learn from held-out bands in the target's units, and return their distributions too."""
    y, rng = rows.y, np.random.default_rng(0)
    rows = rows.with_numbers(_shape_features(rows.X, bands))
    mass = _mass_of_bands(y, bands)
    if mass is not None:
        is_counted = (y != mass) & (is_counted | ~(is_counted & (y != mass)).any())
    heaps, chances, is_counted = fit_heaps(rows, is_counted, fold_groups, values, rng)
    shape = Shape(np.empty(0), np.empty(0), values.step, mass, None, heaps)
    scores = shape.scores_of(y + values.step * rng.uniform(-0.5, 0.5, len(y)), bands)
    ordered = np.sort(scores[is_counted])
    places = np.arange(1, len(ordered) + 1) / (len(ordered) + 1)
    shares = ndtr(np.linspace(-1, 1, _KNOTS) * max(ndtri(places[-1]), 1))
    knots = np.interp(shares, places, ordered)
    if mass is not None:
        knots = np.sort(np.r_[knots, 0, 0])
        shares = np.sort(np.r_[shares, [np.mean(ordered < 0)] * 2])
    ranks = np.where(is_counted, np.interp(scores, ordered, places), np.nan)
    forest, bins = fit_rank_forest(rows.X, ranks, fold_groups, n_trees, rng, workers)
    shape = replace(shape, scores=knots, shares=shares, forest=forest)
    return shape, shape.assembled(bands, bins if forest else None, chances)


def _mass_of_bands(y: Floats, bands: Bands) -> float | None:
    """Return the target value that the two-part model takes for its point mass.

    It need not be the commonest among these rows, as when half of a target is 0 and half is 1.
    """
    if bands.mass is None or find_point_mass(y) is None:
        return None
    # The bands' mass has been standardised and back, so it carries a rounding error.
    is_mass = np.isclose(y, bands.mass, rtol=1e-12, atol=1e-6 * np.ptp(y))
    values, counts = np.unique(y[is_mass], return_counts=True)
    return float(values[counts.argmax()]) if len(values) else None


def _with_far_ends(values: Floats, deviates: Floats) -> Distributions:
    """Let the tails go on, so that calibration can reach any value."""
    ends, inner = [0, -1], [_SLOPE_KNOTS, -1 - _SLOPE_KNOTS]
    rise, run = (np.abs(each[:, ends] - each[:, inner]) for each in (values, deviates))
    # A short tail gets the mean slope, or a drift to that side would be out of reach.
    least = np.diff(values[:, ends]) / np.maximum(np.diff(deviates[:, ends]), 1)
    slopes = np.maximum(rise / np.maximum(run, 0.1), least / 2)
    far = values[:, ends] + slopes * ([-FARTHEST, FARTHEST] - deviates[:, ends])
    farthest = np.full((len(values), 1), FARTHEST)
    return Distributions(
        np.hstack([far[:, :1], values, far[:, 1:]]), np.hstack([-farthest, deviates, farthest])
    )


def _shape_features(X: Floats, bands: Bands) -> Floats:
    halves = bands.below[:, 0], bands.above[:, 0]
    lean = (halves[1] - halves[0]) / (sum(halves) + 1e-300)
    columns = [bands.pivot, bands.spread, lean, (bands.mean - bands.pivot) / bands.spread]
    if bands.chance is not None and bands.size is not None:
        columns += [bands.size, bands.pivot / bands.size]
    return np.hstack([as_features(columns), X])
