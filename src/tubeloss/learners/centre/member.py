"""What a member of the centre is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from tubeloss.data.folds import Folds
from tubeloss.data.rows import Rows
from tubeloss.data.spare import SpareRows
from tubeloss.learners.centre.log_transform import LogTransform
from tubeloss.learners.plans import Plan
from tubeloss.learners.target_encoding import TargetEncoding
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.threads import Workers


def member_features(encoding: TargetEncoding | None, X: Floats) -> Floats:
    """Return the encoded columns and then the raw ones, in which crosses find each level's code."""
    return np.hstack([encoding.apply(X), X]) if encoding else X


class Preparation(NamedTuple):
    """What turns rows that the encoding never saw into the members' features and target."""

    encoding: TargetEncoding | None
    transform: LogTransform
    # Of the encoded columns alone.
    categorical: Mask

    def apply(self, rows: Rows) -> Rows:
        X, y = member_features(self.encoding, rows.X), self.transform.forward(rows.y)
        return replace(rows, X=X, y=y, categorical=self.categorical)


@dataclass(frozen=True)
class CentreTask:
    """``rows`` are the ``raw`` ones, with target encodings and the transformed target.

    Least-squares fits may use the ``usable`` rows.
    """

    rows: Rows
    raw: Rows
    preparation: Preparation
    usable: Ints
    folds: Folds
    fold_groups: Ints
    plan: Plan
    rng: np.random.Generator
    workers: Workers
    spare: SpareRows | None = None

    @property
    def small_folds(self) -> list[Ints]:
        """Held-out rows for the members that are cheap to refit many times."""
        return [held for _, held in self.folds.splits(self.plan.small_folds)]


class Member(Protocol):
    def predict(self, X: Floats) -> Floats:
        """Return a column for each prediction, and then any uncertainty features.

        If the member has a true ``gives_variance``, the first of those is its prediction's
        variance, relative to the noise variance.
        """


class Growth(NamedTuple):
    """A way to enlarge a member that has at least ``least_weight`` in the stack.

    ``step`` returns the larger fit, or None if there is none.
    """

    step: "Callable[[], MemberFit | None]"
    least_weight: float


class MemberFit(NamedTuple):
    """``out_of_fold`` is the member's output on ``folds.held``, each row's made without that row.

    ``final`` takes the predictions' stacking weights, and returns the member to keep. Without it,
    a member is dropped when they are all zero.
    """

    member: Member
    out_of_fold: Floats
    n_predictions: int = 1
    final: Callable[[Floats], Member] | None = None
    growth: Growth | None = None
