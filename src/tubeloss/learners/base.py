"""What a learner is given, and what it gives back."""

from typing import Any, NamedTuple, Protocol

from tubeloss.maths.checks import Ints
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
    """A fitted model, and its tubes for ``rows``, each made without that row.

    A model that ``generalises`` errs hardly less on its training rows than on those.
    """

    model: TubeModel
    rows: Ints
    tube: Tube
    generalises: bool = False
