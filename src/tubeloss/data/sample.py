"""From what a user passes to `fit` to the rows that a learner takes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing  # Documented as public, despite its name.

from tubeloss.data.columns import Column
from tubeloss.data.fingerprint import Fingerprint, hash_rows
from tubeloss.data.folds import find_copies, join_groups
from tubeloss.data.groups import as_calibration_groups
from tubeloss.data.inputs import as_fold_groups, as_frame, as_target, as_weights, is_table
from tubeloss.data.rows import Rows, sample_of
from tubeloss.data.target import Target, find_outliers
from tubeloss.maths.checks import Floats, Ints, Mask

CALIBRATION_GROUP_ROWS = 1000


@dataclass(frozen=True)
class Labelled:
    """The checked arguments of `fit`, without the rows of weight zero."""

    X: Any
    frame: pd.DataFrame
    y: Floats
    name: str | None
    weight: Floats
    groups: Ints | None
    by: Column | None
    calibration_group: pd.Categorical | None

    @classmethod
    def check(
        cls, X: Any, y: Any, sample_weight: Any, groups: Any, calibrate_by: Any
    ) -> "Labelled":
        frame = as_frame(X)
        values, name = as_target(y, len(frame))
        weight = as_weights(sample_weight, len(frame))
        codes = None if groups is None else as_fold_groups(groups, len(frame))
        by, calibration_group = (
            (None, None)
            if calibrate_by is None
            else as_calibration_groups(calibrate_by, frame, is_table(X))
        )
        if weight.min() == 0:
            kept = np.flatnonzero(weight)
            X, frame, values, weight = (
                take_rows(X, kept),
                frame.iloc[kept],
                values[kept],
                weight[kept],
            )
            codes, calibration_group = _take(codes, kept), _take(calibration_group, kept)
        if len(values) < 2:
            raise ValueError("Cannot fit on 1 sample: a row must be held out from the others.")
        return cls(X, frame, values, name, weight, codes, by, calibration_group)

    def choose(self, count: int, rng: np.random.Generator) -> Ints:
        """Return about ``count`` random positions, in order, with more from small groups."""
        chosen = sample_of(np.arange(len(self.y)), count, rng)
        if self.calibration_group is None or len(chosen) == len(self.y):
            return chosen
        sizes = np.bincount(self.calibration_group.codes)[self.calibration_group.codes]
        return np.union1d(
            chosen, np.flatnonzero(rng.random(len(sizes)) * sizes < CALIBRATION_GROUP_ROWS)
        )


@dataclass(frozen=True)
class Features:
    """The encoded matrix and, for a user's own estimator, the features as they were given."""

    encoded: Floats
    given: Any
    calibration_group: pd.Categorical | None = None

    def take(self, index: Ints) -> "Features":
        return Features(self.encoded[index], take_rows(self.given, index))


@dataclass(frozen=True)
class Sample:
    """Training rows, the groups to keep whole, and how the bounds will be calibrated."""

    rows: Rows
    given: Any
    y: Floats
    fold_groups: Ints
    target: Target
    method: str
    calibration_group: pd.Categorical | None
    # Where each row stood in the table.
    positions: Ints

    @property
    def features(self) -> Features:
        return Features(self.rows.X, self.given)

    def take(self, index: Ints) -> "Sample":
        if len(index) == len(self.rows):
            return self
        return replace(
            self,
            rows=self.rows.take(index),
            given=take_rows(self.given, index),
            y=self.y[index],
            fold_groups=self.fold_groups[index],
            calibration_group=_take(self.calibration_group, index),
            positions=self.positions[index],
        )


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
    rows = Rows(encoded, standard, weight, categorical, find_outliers(standard), is_copy)
    calibration_group, positions = _take(data.calibration_group, used), used.astype(np.int32)
    return Sample(
        rows, features.given, y, groups, target, method, calibration_group, positions
    ), fingerprint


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


def _take(values: Any, index: Ints) -> Any:
    return None if values is None else values[index]


def take_rows(X: Any, index: Ints) -> Any:
    if X is None:
        return None
    if issparse(X):
        return X.tocsr()[index]
    return _safe_indexing(X if hasattr(X, "__getitem__") else np.asarray(X), index)
