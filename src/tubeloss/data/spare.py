"""Spare rows: those of a large table that lie outside the sample which the fit holds.

They are read a shard at a time, and only while a learner gains from them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd

from tubeloss.data.fingerprint import Fingerprint, hash_rows
from tubeloss.data.folds import find_copies, is_repeat
from tubeloss.data.outliers import find_outliers
from tubeloss.data.rows import Rows
from tubeloss.data.sample import Labelled, Sample
from tubeloss.data.schema import Schema
from tubeloss.data.target import Target
from tubeloss.maths.checks import Floats, Ints
from tubeloss.threads import Workers

Result = TypeVar("Result")

_MOST_SHARD_CELLS = 30_000_000
_MOST_SHARDS = 12
_DIFFERING_TWINS = 0.1


class Shard(Protocol):
    def __call__(
        self, learn: Callable[[Rows, Workers], Result], workers: Workers, /
    ) -> Result | None:
        """Run ``learn`` on the shard's rows, wherever they are. Return None if it has none."""


class Piece(NamedTuple):
    """Rows that may be learned from, and the hashes of those and of the ones left out."""

    rows: Rows
    hashes: Ints


@dataclass(frozen=True)
class SpareEncoder:
    """``held_keys`` are the hashes of the held-out rows and their groups, which none may learn."""

    schema: Schema
    target: Target
    mean_weight: float
    held_keys: Ints

    def encode(self, frame: pd.DataFrame, y: Floats, weight: Floats, groups: Ints | None) -> Piece:
        X, y = self.schema.encode(frame, warn=False), self.target.standardise(y)
        hashes, no = hash_rows(X, y)[1], np.zeros(len(y), bool)
        is_held = pd.Index(hashes).isin(self.held_keys)
        if groups is not None:
            is_held |= pd.Index(groups).isin(self.held_keys)
        rows = Rows(X, y, weight / self.mean_weight, self.schema.categorical, no, no)
        return Piece(rows.take(np.flatnonzero(~is_held)), hashes)


def has_near_copies(data: Labelled, sample: Sample) -> bool:
    """No hash would find a held-out row's near-copies among the spare rows, so none may be used."""
    n_groups = np.count_nonzero(np.bincount(sample.fold_groups))
    return bool(data.groups is None and n_groups < np.count_nonzero(~sample.rows.is_copy))


def _are_equal_by_chance(feature_hashes: Ints, row_hashes: Ints) -> bool:
    """Where rows with equal features often differ in their targets, equal rows are no copies.

    Leaving them out would teach each held-out row's cell every target but that row's.
    """
    twins, copies = (pd.Index(h).duplicated().sum() for h in (feature_hashes, row_hashes))
    return bool(twins - copies > _DIFFERING_TWINS * twins)


def learn_shard(
    learn: Callable[[Rows, Workers], Result], pieces: list[Piece], workers: Workers
) -> tuple[Result | None, Fingerprint | None]:
    """Join the pieces, and mark their outliers and copies, as the sample's are."""
    parts, hashes = zip(*pieces, strict=True)
    if len(rows := Rows.joined(parts)) == 0:
        return None, None
    rows = replace(
        rows,
        is_outlier=find_outliers(rows.X, rows.y, rows.categorical),
        is_copy=is_repeat(find_copies(*hash_rows(rows.X, rows.y))),
    )
    return learn(rows, workers), Fingerprint.of(np.concatenate(hashes))


@dataclass
class SpareRows(ABC):
    """``sample`` and ``aside`` were taken from ``data``."""

    data: Labelled
    sample: Sample
    aside: Sample | None
    _fingerprints: dict[int, Fingerprint | None] = field(default_factory=dict, init=False)
    # The stacking weight from which a learner is worth the time of a shard.
    least_weight: ClassVar[float] = 0.5

    @abstractmethod
    def shards(self, training: Ints) -> Iterator[Shard]:
        """``training`` are the sample's rows that are not held out."""

    def widened(self, fingerprint: Fingerprint) -> Fingerprint:
        """Turn the sample's fingerprint into that of all rows that were read."""
        parts = list(filter(None, self._fingerprints.values()))
        return fingerprint.widened(parts and [fingerprint, *parts])

    def _encoder(self, training: Ints, groups: Ints | None) -> SpareEncoder:
        """``groups`` holds a key for the group of each row of ``data``."""
        sample = self.sample
        parts = [sample, self.aside] if self.aside else [sample]
        features, rows = np.hstack([hash_rows(part.rows.X, part.rows.y) for part in parts])
        keys = [] if _are_equal_by_chance(features, rows) else [rows]
        if groups is not None:
            keys.append(np.concatenate([groups[part.positions] for part in parts]))
        # A key on both sides is no copy, but one of a few cases that come again and again.
        held = [kind[~pd.Index(kind).isin(kind[training])] for kind in keys]
        mean_weight = float(self.data.weight[sample.positions].mean())
        return SpareEncoder(
            sample.schema, sample.target, mean_weight, np.concatenate([rows[:0], *held])
        )

    def _shard_ends(self, n_spare: int) -> Ints:
        """Each shard doubles the rows so far, until it is as large as one process should hold."""
        n_rows, width = self.sample.rows.X.shape
        sizes = np.minimum(
            n_rows << np.arange(_MOST_SHARDS), max(_MOST_SHARD_CELLS // width, n_rows)
        )
        return np.unique(np.minimum(np.cumsum(sizes), n_spare))


@dataclass
class RowsInMemory(SpareRows):
    """``used`` are the positions of the rows that are not spare."""

    used: Ints
    seed: int

    def shards(self, training: Ints) -> Iterator[Shard]:
        data = self.data
        groups = None if data.groups is None else data.groups.astype(np.uint64)
        encoder = self._encoder(training, groups)
        spare = np.delete(np.arange(len(data.y)), self.used)
        np.random.default_rng(self.seed).shuffle(spare)
        for number, part in enumerate(np.split(spare, self._shard_ends(len(spare)))[:-1]):
            index = np.sort(part)
            own_groups = None if groups is None else groups[index]
            piece = encoder.encode(
                data.frame.iloc[index], data.y[index], data.weight[index], own_groups
            )
            yield partial(self._run, number, piece)

    def _run(self, number: int, piece: Piece, learn: Callable[..., Any], workers: Workers) -> Any:
        result, self._fingerprints[number] = learn_shard(learn, [piece], workers)
        return result
