"""A forest that predicts, for each row, how its error will rank among all errors.

Each leaf holds a histogram of its rows' ranks. So it can show what two bounds cannot: errors that
are skewed, or that have two modes.
"""

from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np
import scipy

from tubeloss.caching import cached_property
from tubeloss.data.rows import sample_of
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.storage.records import require, stored
from tubeloss.threads import Workers

BIN_EDGES = np.array([0, 0.02, 0.06, 0.12, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.88, 0.94, 0.98, 1])
EVEN_SHARES = np.diff(BIN_EDGES)
FOREST_ROWS = 16_000
_DEPTH, _LEAF_ROWS = 14, 8
# Every third pair of trees is coarse: it reads the first features alone, which sum up a row's
# bands, and has large leaves. So it shows smooth trends that noise hides from the others.
_COARSE_FEATURES, _COARSE_LEAF_ROWS = 4, 60
_MOST_FEATURES, _FEATURES_A_SPLIT = 40, 12
# The trees' targets are cosines of the rank, which capture location, spread, skew and modes.
_WAVES = np.arange(1, 5)
# A leaf's counts start from this many rows of uniform ranks.
_PRIOR_ROWS = 2
_LEAST_WEIGHT = 0.1


@stored("rank_forest")
@dataclass(frozen=True)
class RankForest:
    """The nodes of all trees. A node's second child follows its first, and a leaf is its own.

    ``counts`` has a row for each leaf. Uniform ranks get the weight that the trees leave.
    """

    roots: Ints
    feature: Ints
    threshold: Floats
    first_child: Ints
    counts: Ints
    weights: Floats

    def check(self) -> None:
        shapes = {part.shape for part in (self.feature, self.threshold, self.first_child)}
        is_whole = self.counts.shape == (self._is_leaf.sum(), len(EVEN_SHARES))
        require(len(shapes) == 1 and is_whole and len(self.roots) < 1000, "a forest of ranks")

    def predict(self, X: Floats) -> Floats:
        """Return each row's chance of each bin."""
        votes = np.tensordot(self.weights.astype(np.float32), self.votes(X), 1)
        return _mixed_with_uniform(votes, self.weights.sum())

    def votes(self, X: Floats) -> Floats:
        """Return (trees, rows, bins)."""
        cells = _without_blanks(X).ravel()
        feature, first_child = self._steps
        starts, node = np.arange(len(X)) * X.shape[1], self.roots[:, None]
        for _ in range(_DEPTH):
            is_second = cells.take(feature.take(node) + starts) >= self.threshold.take(node)
            node = first_child.take(node) + is_second
        return self._leaf_shares.take(self._leaf_of.take(node), axis=0)

    @cached_property
    def _steps(self) -> tuple[Ints, Ints]:
        return self.feature.astype(np.intp), self.first_child.astype(np.intp)

    @cached_property
    def _is_leaf(self) -> Mask:
        return self.first_child == np.arange(len(self.first_child))

    @cached_property
    def _leaf_of(self) -> Ints:
        return np.cumsum(self._is_leaf) - 1

    @cached_property
    def _leaf_shares(self) -> Floats:
        counts = self.counts + _PRIOR_ROWS * EVEN_SHARES
        return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)


def fit_rank_forest(
    X: Floats,
    ranks: Floats,
    fold_groups: Ints,
    n_trees: int,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[RankForest | None, Floats]:
    """Learn from the ``ranks``, between 0 and 1, that are not NaN.

    Also return every row's chance of each bin, from the trees that did not see its fold group.
    """
    is_known, even = ~np.isnan(ranks), np.tile(EVEN_SHARES, (len(X), 1))
    # Each pair of trees divides the fold groups in two, so every row is held out from half the
    # trees.
    groups = np.unique(fold_groups, return_inverse=True)[1]
    halves = (rng.random((n_trees // 2, groups.max() + 1)) < 0.5)[:, groups]
    is_seen = np.concatenate([halves, ~halves])
    used = sample_of(np.flatnonzero(is_known), FOREST_ROWS, rng)
    if n_trees == 0 or is_seen[:, used].sum(axis=1).min() < 3 * _LEAF_ROWS:
        return None, even
    bins = np.searchsorted(BIN_EDGES[1:-1], ranks)
    fitter = _TreeFitter.of(X[used], ranks[used], bins[used])
    is_coarse = np.tile(np.arange(len(halves)) % 3 == 0, 2)
    forest = _joined(workers.map(fitter.tree, zip(count(), is_coarse, is_seen[:, used])))
    kinds = np.array([is_coarse, ~is_coarse]) / np.array([[is_coarse.sum()], [(~is_coarse).sum()]])

    def held_out_votes(rows: Ints) -> Floats:
        """Return (rows, bins, kinds of tree)."""
        votes = forest.votes(X[rows]) * ~is_seen[:, rows, None]
        return np.tensordot(votes, 2 * kinds.astype(np.float32), (0, 1))

    held_out = workers.map_rows(held_out_votes, np.arange(len(X)))
    predicted = np.cumsum(held_out[is_known] - EVEN_SHARES[:, None], axis=1).reshape(-1, 2)
    observed = (bins[is_known, None] <= np.arange(len(EVEN_SHARES))) - BIN_EDGES[1:]
    weights = scipy.optimize.nnls(predicted, observed.ravel())[0]
    weights /= max(weights.sum(), 1)
    if weights.sum() < _LEAST_WEIGHT:
        return None, even
    return replace(forest, weights=weights @ kinds), _mixed_with_uniform(
        held_out @ weights, weights.sum()
    )


def _without_blanks(X: Floats) -> Floats:
    """A blank counts as the largest finite value, which is still below a leaf's threshold."""
    return np.fmin(X, np.finfo(np.float32).max, dtype=np.float32, order="C")


def _mixed_with_uniform(votes: Floats, weight: float) -> Floats:
    """Single precision must not leave the chances short of 1, as the tails lie in that gap."""
    shares = votes + (1 - weight) * EVEN_SHARES
    return shares / shares.sum(axis=1, keepdims=True)


class _TreeFitter(NamedTuple):
    """Trees split on each value's place in its sorted column, so outliers draw no splits."""

    columns: Ints
    ordered: Floats
    places: Floats
    waves: Floats
    bins: Ints

    @classmethod
    def of(cls, X: Floats, ranks: Floats, bins: Ints) -> "_TreeFitter":
        waves, columns = np.cos(np.pi * np.outer(ranks, _WAVES)) / _WAVES, np.arange(X.shape[1])
        if X.shape[1] > _MOST_FEATURES:
            is_high = np.nan_to_num(X) > np.median(np.nan_to_num(X[:: 1 + len(X) // 500]), axis=0)
            links = (waves - waves.mean(axis=0)).T.astype(np.float32) @ is_high
            strongest = np.argsort(-(links**2).sum(axis=0))
            columns = np.union1d(columns[:_COARSE_FEATURES], strongest[:_MOST_FEATURES])
        cells = _without_blanks(X[:, columns].T)
        ordered = np.sort(cells)
        places = np.column_stack(list(map(np.searchsorted, ordered, cells)))
        return cls(columns, ordered, places.astype(np.float32), waves, bins)

    def tree(self, job: tuple[int, bool, Mask]) -> RankForest:
        # Late, as only a fit needs it.
        from sklearn.tree import ExtraTreeRegressor

        seed, is_coarse, is_used = job
        X = np.ascontiguousarray(self.places[is_used, : _COARSE_FEATURES if is_coarse else None])
        options = {
            "max_depth": _DEPTH,
            "min_samples_leaf": _COARSE_LEAF_ROWS if is_coarse else _LEAF_ROWS,
        }
        most = min(X.shape[1], _FEATURES_A_SPLIT)
        grown = ExtraTreeRegressor(max_features=most, random_state=seed, **options)
        tree = grown.fit(X, self.waves[is_used], check_input=False).tree_
        is_leaf, width = tree.children_left < 0, len(EVEN_SHARES)
        counts = np.bincount(
            tree.apply(X) * width + self.bins[is_used], minlength=tree.node_count * width
        ).reshape(-1, width)
        # Renumber the nodes so that siblings stand side by side.
        pairs = np.column_stack([tree.children_left, tree.children_right])[~is_leaf]
        old = np.r_[0, pairs.ravel()]
        new, is_leaf, feature = np.argsort(old), is_leaf[old], tree.feature[old].clip(0)
        place = (tree.threshold[old].astype(int) + 1).clip(0, len(self.places) - 1)
        # A place is the first of its ties, so the cut is just above the value before it.
        cut = np.nextafter(self.ordered[feature, place - 1], np.float32(np.inf))
        return RankForest(
            np.zeros(1, int),
            self.columns[feature].astype(np.int32),
            np.where(is_leaf, np.inf, cut),
            np.where(is_leaf, np.arange(len(old)), new[tree.children_left[old]]),
            counts[old][is_leaf].astype(np.uint16),
            np.ones(1),
        )


def _joined(trees: list[RankForest]) -> RankForest:
    roots = np.cumsum([0, *(len(tree.feature) for tree in trees[:-1])])
    children = [tree.first_child + root for tree, root in zip(trees, roots, strict=True)]
    return RankForest(
        roots,
        np.concatenate([tree.feature for tree in trees]),
        np.concatenate([tree.threshold for tree in trees]),
        np.concatenate(children).astype(np.int32),
        np.concatenate([tree.counts for tree in trees]),
        np.ones(len(trees)) / len(trees),
    )
