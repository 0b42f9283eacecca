"""Which rows are held out together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from tubeloss.maths.checks import Ints, Mask

# Twenty folds merge evenly into 2, 4, 5 or 10.
N_FOLDS = 20
_TRAINING = -1
# With fewer distinct rows than this, equal rows are the same few cases seen again, not copies.
_FEWEST_ORIGINALS = 20


@dataclass(frozen=True)
class Folds:
    """A fold number for each row.

    Either every row is held out in turn, or there is one holdout: the rows numbered -1 train
    and all the others are held out at once.
    """

    ids: Ints

    @classmethod
    def at_random(cls, groups: Ints, rng: np.random.Generator) -> "Folds":
        """Deal out groups (numbered from 0) in a random order, large ones first."""
        sizes = np.bincount(groups)
        order = rng.permutation(np.flatnonzero(sizes))
        order = order[np.argsort(-sizes[order], kind="stable")]
        fold_of_group = np.empty(len(sizes), np.int8)
        fold_of_group[order] = np.arange(len(order)) % N_FOLDS
        return cls(fold_of_group[groups])

    @property
    def is_holdout(self) -> bool:
        return bool(self.ids.min() == _TRAINING)

    @property
    def held(self) -> Ints:
        """The rows that get a held-out prediction."""
        return np.flatnonzero(self.ids != _TRAINING)

    @property
    def training(self) -> Ints:
        """The rows that some fit is trained on."""
        return np.flatnonzero(self.ids == _TRAINING) if self.is_holdout else self.held

    def one_holdout(self, share: float) -> "Folds":
        """Hold out whole folds with about this share of the rows, and train on the rest."""
        if self.is_holdout or self.ids.min() == self.ids.max():
            return self
        sizes = np.bincount(self.ids)
        used = np.flatnonzero(sizes)
        tail_shares = np.cumsum(sizes[used][::-1])[::-1] / len(self.ids)
        first = used[1 + np.argmin(np.abs(tail_shares[1:] - share))]
        return Folds(np.where(self.ids >= first, self.ids - first, _TRAINING))

    def within_training(self, groups: Ints, rng: np.random.Generator) -> "Folds":
        """Return folds of the `training` rows alone, in which each is held out in turn."""
        return Folds.at_random(groups[self.training], rng) if self.is_holdout else self

    def masks(self, k: int) -> Mask:
        """Return a column for each of up to ``k`` folds, true in that fold's rows."""
        merged = self.ids % k
        return merged[:, None] == np.unique(merged)

    def splits(self, k: int) -> list[tuple[Ints, Ints]]:
        """Return up to ``k`` pairs of training rows and held-out rows."""
        if self.is_holdout:
            masks = [self.ids != _TRAINING]
        else:
            merged = self.ids % k
            masks = [merged == fold for fold in np.flatnonzero(np.bincount(merged))]
        return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]


def find_copies(feature_hashes: Ints, row_hashes: Ints) -> Ints:
    """Number the rows from 0, in order, with one number for all copies of a row.

    A copy in another fold would give its target away. Rows with equal features are not copies
    when their targets differ: they are separate draws, and new rows will be like them.
    """
    n = len(row_hashes)
    distinct = 1 + np.count_nonzero(np.diff(np.sort(feature_hashes)))
    if distinct == n or distinct < _FEWEST_ORIGINALS:
        return np.arange(n, dtype=np.int32)
    cells = pd.factorize(feature_hashes)[0]
    targets_in_cell = np.bincount(cells[~pd.Index(row_hashes).duplicated()])
    is_single = targets_in_cell[cells] == 1
    return renumbered(np.where(is_single, cells, n + np.arange(n)))


def is_repeat(numbers: Ints) -> Mask:
    """Mark the rows whose number, as `find_copies` gives them, an earlier row has."""
    return np.r_[False, numbers[1:] <= np.maximum.accumulate(numbers)[:-1]]


def joined_unless_chained(first: Ints, second: Ints) -> Ints:
    """Return groups that keep together every group of both numberings, or else of the first.

    Rows that many of the first groups share by chance would chain them all into one.
    """
    offset = first.max() + 1
    joined = linked_sets(first, offset + second, offset + second.max() + 1)[first]
    return joined if joined.max() >= max(first.max() // 2, 2) else first


def linked_sets(first: Ints, second: Ints, size: int) -> Ints:
    """Number ``size`` items, with one number for all that are linked by these pairs."""
    links = scipy.sparse.coo_array((np.ones(len(first), bool), (first, second)), (size, size))
    return np.asarray(scipy.sparse.csgraph.connected_components(links, directed=False)[1])


def renumbered(keys: Ints) -> Ints:
    """Number the distinct keys from 0, several times faster than sorting them would."""
    return np.asarray(pd.factorize(keys)[0])


def few_of_each(groups: Ints, wanted: int = 100) -> Ints:
    """Return the first rows of each group: one each, or as many as make up ``wanted`` rows."""
    place = pd.Series(groups).groupby(groups).cumcount().to_numpy()
    return np.flatnonzero(place < wanted / np.count_nonzero(place == 0))
