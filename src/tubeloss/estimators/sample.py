"""From what a user passes to `fit` to the rows that a learner takes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing  # Documented as public, despite its name.

from tubeloss.learners.base import Rows
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.parts.fingerprint import Fingerprint, hash_rows
from tubeloss.parts.folds import find_copies, join_groups
from tubeloss.parts.inputs import as_frame, as_groups, as_target, as_weights
from tubeloss.parts.target import Target, find_strays


@dataclass(frozen=True)
class Labelled:
    """The checked arguments of `fit`, without the rows of weight zero."""

    X: Any
    frame: pd.DataFrame
    y: Floats
    name: str | None
    weight: Floats
    groups: Ints | None

    @classmethod
    def check(cls, X: Any, y: Any, sample_weight: Any, groups: Any) -> "Labelled":
        frame = as_frame(X)
        values, name = as_target(y, len(frame))
        weight = as_weights(sample_weight, len(frame))
        codes = None if groups is None else as_groups(groups, len(frame))
        if weight.min() == 0:
            kept = np.flatnonzero(weight)
            X, frame, values, weight = (
                take_rows(X, kept),
                frame.iloc[kept],
                values[kept],
                weight[kept],
            )
            codes = None if codes is None else codes[kept]
        if len(values) < 2:
            raise ValueError("Cannot fit on 1 sample: a row must be held out from the others.")
        return cls(X, frame, values, name, weight, codes)


@dataclass(frozen=True)
class Features:
    """The encoded matrix and, for a user's own estimator, the features as they were given."""

    encoded: Floats
    given: Any

    def take(self, index: Ints) -> "Features":
        return Features(self.encoded[index], take_rows(self.given, index))


@dataclass(frozen=True)
class Sample:
    """Training rows, the groups to keep whole, and how the bounds will be calibrated."""

    rows: Rows
    given: Any
    y: Floats
    groups: Ints
    target: Target
    method: str

    @property
    def features(self) -> Features:
        return Features(self.rows.X, self.given)

    def take(self, index: Ints) -> "Sample":
        if len(index) == len(self.rows):
            return self
        rows, given = self.rows.take(index), take_rows(self.given, index)
        return replace(self, rows=rows, given=given, y=self.y[index], groups=self.groups[index])


def make_sample(
    data: Labelled, used: Ints, features: Features, categorical: Mask, identity: slice, method: str
) -> tuple[Sample, Fingerprint]:
    """``features`` are those of the rows at the sorted positions ``used``."""
    y, weight, encoded = data.y[used], data.weight[used], features.encoded
    target = Target.describe(data.name, y)
    standard = target.standardise(y)
    named = None if data.groups is None else pd.factorize(data.groups[used])[0]
    groups, is_copy, fingerprint = _identify(encoded[:, identity], standard, named)
    weight = np.maximum(weight / weight.mean(), 1e-12)
    categorical = np.pad(categorical, (0, encoded.shape[1] - len(categorical)))
    rows = Rows(encoded, standard, weight, categorical, find_strays(standard), is_copy)
    return Sample(rows, features.given, y, groups, target, method), fingerprint


def _identify(encoded: Floats, y: Floats, named: Ints | None) -> tuple[Ints, Mask, Fingerprint]:
    """Return the groups to keep whole, which rows copy an earlier one, and the fingerprint."""
    feature_hashes, row_hashes = hash_rows(encoded, y)
    fingerprint = Fingerprint.of(row_hashes)
    copies = find_copies(feature_hashes, row_hashes)
    is_copy = np.r_[False, copies[1:] <= np.maximum.accumulate(copies)[:-1]]
    if named is None:
        return copies, is_copy, fingerprint
    joined = join_groups(named, copies)
    # Rows that many groups share by chance would chain them all into one.
    return (joined if joined.max() >= max(named.max() // 2, 2) else named), is_copy, fingerprint


def take_rows(X: Any, index: Ints) -> Any:
    if X is None:
        return None
    if issparse(X):
        return X.tocsr()[index]
    return _safe_indexing(X if hasattr(X, "__getitem__") else np.asarray(X), index)
