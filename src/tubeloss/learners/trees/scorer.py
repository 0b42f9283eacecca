"""LightGBM's trees as lookup tables, which predict several times faster than walking them.

This is QuickScorer (Lucchese et al., SIGIR 2015). A tree's leaves are the bits of a word, from
left to right. A split that sends a row right clears the leaves on its left, and the lowest bit
that stays is the row's leaf. So each feature's value selects one word for every tree, and a row
costs an AND of those.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tubeloss.learners.trees.structure import IS_CATEGORY, KNOWS_NAN, NAN_GOES_LEFT, Trees
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.storage.records import require

# Past these, the tables are slower than the walk, or too large to be worth building.
_MOST_FEATURES = 100
_MOST_CELLS = 30_000_000
_CACHE_BYTES = 2**18
_FEW_ROWS = 4


class _Splits(NamedTuple):
    """One entry for each split, in order of trees. Categories that go left are bits in words."""

    tree: Ints
    feature: Ints
    threshold: Floats
    decision: Ints
    first_word: Ints
    word_count: Ints
    kept_leaves: Any

    def take(self, index: Mask) -> "_Splits":
        return _Splits._make(field[index] for field in self)

    def cuts(self) -> Floats:
        """Return the upper ends of the ranges of values that all these splits treat alike."""
        if self.decision[0] & IS_CATEGORY:
            return np.arange(-1.0, 32 * self.word_count.max())
        return np.unique(self.threshold)

    def masks(self, cuts: Floats, words: Ints, n_trees: int) -> Any:
        """Return a row for each cut, one for larger values and one for NaN; a column a tree."""
        every_leaf = ~self.kept_leaves.dtype.type(0)
        table = np.full((len(cuts) + 2, n_trees), every_leaf)
        if self.decision[0] & IS_CATEGORY:
            codes = np.r_[cuts, -1, -1].astype(np.int32)[:, None]
            is_listed = (codes >= 0) & (codes // 32 < self.word_count)
            word = words.take(self.first_word + codes // 32, mode="clip")
            kept = np.where(
                is_listed & (word >> (codes % 32) & 1 > 0), every_leaf, self.kept_leaves
            )
            trees, firsts = np.unique(self.tree, return_index=True)
            table[:, trees] = np.bitwise_and.reduceat(kept, firsts, 1)
            return table
        # A split sends right every value above its threshold, so its mask holds from there on.
        above = np.searchsorted(cuts, self.threshold) + 1
        np.bitwise_and.at(table, (above, self.tree), self.kept_leaves)
        np.bitwise_and.accumulate(table[:-1], out=table[:-1])
        knows_nan = self.decision & KNOWS_NAN > 0
        goes_left = np.where(knows_nan, self.decision & NAN_GOES_LEFT > 0, self.threshold >= 0)
        np.bitwise_and.at(table[-1], self.tree[~goes_left], self.kept_leaves[~goes_left])
        return table

    def n_masks(self, n_trees: int) -> int:
        """Return the columns that `masks` works with."""
        return max(len(self.tree), n_trees) if self.decision[0] & IS_CATEGORY else n_trees


@dataclass(frozen=True)
class Scorer:
    features: Ints
    cuts: Floats
    first_rows: Ints
    nan_rows: Ints
    table: Any
    leaf_values: Floats
    outputs: int

    @classmethod
    def build(cls, boosters: list[Trees], columns: Ints | None, outputs: int) -> "Scorer | None":
        """Return the mean of the boosters. ``columns``, if any, are those that they were given."""
        joined = Trees._make(map(np.concatenate, zip(*boosters, strict=True)))
        leaves = joined.leaves
        if leaves.max() > 64 or leaves.max() == 1 or 32 * len(joined.words) > _MOST_CELLS:
            return None
        splits, leaf_values = _as_bit_masks(joined)
        if columns is not None:
            splits = splits._replace(feature=columns[splits.feature])
        features = np.unique(splits.feature)
        if len(features) > _MOST_FEATURES:
            return None
        by_feature = [splits.take(splits.feature == feature) for feature in features]
        require(all(np.ptp(part.decision & IS_CATEGORY) == 0 for part in by_feature), "a split")
        cuts = [part.cuts() for part in by_feature]
        sizes = np.array([len(part) + 2 for part in cuts])
        if sizes @ [part.n_masks(len(leaves)) for part in by_feature] > _MOST_CELLS:
            return None
        table = np.empty((sizes.sum(), len(leaves)), splits.kept_leaves.dtype)
        padded = np.full((len(features), 2 ** int(sizes.max() - 2).bit_length()), np.inf)
        ends = np.cumsum(sizes)
        for i, part in enumerate(by_feature):
            table[ends[i] - sizes[i] : ends[i]] = part.masks(cuts[i], joined.words, len(leaves))
            padded[i, : len(cuts[i])] = cuts[i]
        rows = (ends - sizes)[:, None], ends[:, None] - 1
        return cls(features, padded, *rows, table, leaf_values / len(boosters), outputs)

    def predict(self, X: Floats) -> Floats:
        rows = self._table_rows(X[:, self.features].T.astype(float, order="C"))
        trees, width = self.leaf_values.shape
        # Less one, as counting the bits up to the lowest set one includes it.
        first_leaves = np.arange(trees) * width - 1
        result = np.empty((self.outputs, len(X)))
        step = min(1 + _CACHE_BYTES // self.table[0].nbytes, len(X))
        # Reused, as a Dask worker's allocator takes every new array this large from the system.
        buffers = [np.empty((step, trees), kind) for kind in [self.table.dtype] * 2 + [int, float]]
        for start in range(0, len(X), step):
            left, spare, leaves, values = (buffer[: len(X) - start] for buffer in buffers)
            self._find_leaves_left(rows[:, start : start + step], left, spare)
            left ^= np.subtract(left, 1, out=spare)
            np.add(np.bitwise_count(left, out=leaves), first_leaves, out=leaves)
            self.leaf_values.take(leaves, out=values, mode="clip")
            for output in range(self.outputs):
                result[output, start : start + step] = values[:, output :: self.outputs].sum(axis=1)
        return result.T

    def _table_rows(self, values: Floats) -> Ints:
        if values.shape[1] <= _FEW_ROWS:
            below = (self.cuts[:, None] < values[..., None]).sum(axis=2)
        else:  # A binary search of all cells at once has no branches to mispredict.
            width, flat = self.cuts.shape[1], self.cuts.ravel()
            starts = np.arange(len(values))[:, None] * width
            place = np.repeat(starts, values.shape[1], axis=1)
            while width := width // 2:
                place += (flat[width - 1 :].take(place) < values) * width
            below = place - starts
        return np.where(np.isnan(values), self.nan_rows, self.first_rows + below)

    def _find_leaves_left(self, rows: Ints, left: Any, spare: Any) -> None:
        if rows.shape[1] <= _FEW_ROWS:
            np.bitwise_and.reduce(self.table.take(rows, axis=0), out=left)
            return
        self.table.take(rows[0], axis=0, out=left, mode="clip")
        for selected in rows[1:]:
            left &= self.table.take(selected, axis=0, out=spare, mode="clip")


def _as_bit_masks(trees: Trees) -> tuple[_Splits, Floats]:
    """Return the splits, and each tree's leaves from the left."""
    leaves, count, width = trees.leaves, len(trees.leaves), int(trees.leaves.max())
    is_split = np.arange(width - 1) < leaves[:, None] - 1
    # In a tree's row, split i stands at i, and leaf j, which LightGBM writes as ~j, at ~j too.
    left, right = np.full((2, count, width - 1), -1)
    left[is_split], right[is_split] = trees.left_child, trees.right_child
    size, first = np.ones((count, 2 * width), int), np.zeros((count, 2 * width), int)
    # A split's children come after it, so one pass each way finds the leaves under each.
    for i in reversed(range(width - 1)):
        t = np.flatnonzero(is_split[:, i])
        size[t, i] = size[t, left[t, i]] + size[t, right[t, i]]
    for i in range(width - 1):
        t = np.flatnonzero(is_split[:, i])
        first[t, left[t, i]] = first[t, i]
        first[t, right[t, i]] = first[t, i] + size[t, left[t, i]]
    leaf_values = np.zeros((count, width))
    t, leaf = np.nonzero(np.arange(width) < leaves[:, None])
    leaf_values[t, first[t, ~leaf]] = trees.leaf_value

    tree, split = np.nonzero(is_split)
    on_left, start = size[tree, left[tree, split]], first[tree, split]
    cleared = ((1 << on_left.astype(np.uint64)) - 1) << start.astype(np.uint64)
    kept = (~cleared).astype(np.min_scalar_type(2**width - 1))
    words = np.cumsum(trees.word_count) - trees.word_count, trees.word_count
    splits = _Splits(tree, trees.split_feature, trees.threshold, trees.decision_type, *words, kept)
    return splits, leaf_values
