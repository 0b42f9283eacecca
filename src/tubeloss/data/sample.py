"""From what a user passes to `fit` to the rows that a learner takes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy

from tubeloss.data.columns import Column
from tubeloss.data.fingerprint import hash_rows
from tubeloss.data.folds import find_copies, is_repeat, joined_unless_chained
from tubeloss.data.groups import as_calibration_groups, take_labels
from tubeloss.data.inputs import (
    as_fold_groups,
    as_frame,
    as_target,
    as_weights,
    collected,
    is_table,
)
from tubeloss.data.near_copies import find_near_copies
from tubeloss.data.rows import Rows, sample_of
from tubeloss.data.schema import Schema
from tubeloss.data.target import Target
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
        X = collected(X)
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
            codes, calibration_group = (
                None if codes is None else codes[kept],
                take_labels(calibration_group, kept),
            )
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
    """The encoded matrix, the rows as given (for a user's estimator), and each row's group."""

    encoded: Floats
    given: Any = None
    calibration_group: pd.Categorical | None = None

    def __len__(self) -> int:
        return len(self.encoded)

    def take(self, index: Ints) -> "Features":
        """Select rows by sorted, distinct positions."""
        if len(index) == len(self):
            return self
        labels = take_labels(self.calibration_group, index)
        return Features(self.encoded[index], take_rows(self.given, index), labels)


@dataclass(frozen=True)
class Sample:
    """Labelled rows, the groups that folds keep whole, and how the bounds will be calibrated."""

    rows: Rows
    given: Any
    y: Floats
    fold_groups: Ints
    schema: Schema
    target: Target
    method: str
    calibration_group: pd.Categorical | None
    # Where each row stood in the table.
    positions: Ints
    # The table's `SpareRows`, if the learner may read them.
    spare: Any = None

    @property
    def features(self) -> Features:
        return Features(self.rows.X, self.given, self.calibration_group)

    def take(self, index: Ints) -> "Sample":
        """Select rows by sorted, distinct positions."""
        return self if len(index) == len(self.rows) else self.repeated(index)

    def repeated(self, index: Ints) -> "Sample":
        """Select rows by any positions."""
        return replace(
            self,
            rows=self.rows.repeated(index),
            given=take_rows(self.given, index),
            y=self.y[index],
            fold_groups=self.fold_groups[index],
            calibration_group=take_labels(self.calibration_group, index),
            positions=self.positions[index],
        )


def find_fold_groups(
    schema: Schema, encoded: Floats, y: Floats, named: Ints | None
) -> tuple[Ints, Mask]:
    """Return the groups to keep in one fold, and which rows copy an earlier one."""
    standard = Target.describe(None, y).standardise(y)
    copies = find_copies(*hash_rows(encoded, standard))
    is_copy = is_repeat(copies)
    originals = np.flatnonzero(~is_copy) if is_copy.any() else slice(None)
    near = find_near_copies(schema, encoded[originals], y[originals])
    copies = copies if near is None else near[copies]
    return copies if named is None else joined_unless_chained(named, copies), is_copy


def take_rows(X: Any, index: Ints) -> Any:
    if X is None:
        return None
    if scipy.sparse.issparse(X):
        return X.tocsr()[index]
    from sklearn.utils import _safe_indexing  # Documented as public, despite its name.

    return _safe_indexing(X if hasattr(X, "__getitem__") else np.asarray(X), index)
