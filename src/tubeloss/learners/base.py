"""What a learner is given, and what it gives back."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.loss import Tube
from tubeloss.threads import Workers


class LossSettings(NamedTuple):
    """The Tube loss's settings. With ``r=None`` the learner chooses the shift."""

    level: float
    r: float | None
    delta: float


class TubeModel(Protocol):
    @property
    def r(self) -> float: ...

    def predict(self, features: Any, /, workers: Workers) -> Tube: ...


class Learned(NamedTuple):
    """A fitted model, and its out-of-fold tubes for ``rows``.

    ``generalises`` says that its errors on training rows are hardly smaller than on held-out ones.
    """

    model: TubeModel
    rows: Ints
    tube: Tube
    generalises: bool = False


def as_features(columns: list[Floats]) -> Floats:
    """Stack one stage's outputs as features for the next, finite in single precision."""
    return np.column_stack(columns).clip(-1e30, 1e30).astype(np.float32)
