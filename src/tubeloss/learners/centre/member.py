"""What a member of the centre is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from tubeloss.data.folds import Folds
from tubeloss.data.rows import Rows
from tubeloss.learners.plans import Plan
from tubeloss.learners.trees import Job
from tubeloss.maths.checks import Floats, Ints
from tubeloss.threads import Workers


@dataclass(frozen=True)
class CentreTask:
    """``rows`` have the transformed target. Least-squares fits may use the ``usable`` ones.

    ``train_remotely`` trains a job's trees on the given rows and on a cluster's.
    """

    rows: Rows
    usable: Ints
    folds: Folds
    plan: Plan
    rng: np.random.Generator
    workers: Workers
    train_remotely: Callable[[float, Job, Ints], str] | None = None

    @property
    def small_folds(self) -> list[Ints]:
        """Held-out rows for the members that are cheap to refit many times."""
        return [held for _, held in self.folds.splits(self.plan.small_folds)]


class Member(Protocol):
    def predict(self, X: Floats) -> Floats:
        """Return a column for each prediction, and then any uncertainty features."""


class MemberFit(NamedTuple):
    """``out_of_fold`` is the member's output on ``folds.held``, each row's made without that row.

    ``pruned`` takes the predictions' stacking weights, and returns the member without what
    they leave unused. By default a member is dropped when they are all zero.
    """

    member: Member
    out_of_fold: Floats
    n_predictions: int = 1
    pruned: Callable[[Floats], Member] | None = None
