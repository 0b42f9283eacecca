"""The forecasting problem as a table: a case for each origin and step."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tubeloss.learners.base import Learned
from tubeloss.maths.checks import Floats, Mask
from tubeloss.maths.loss import Tube
from tubeloss.threads import Workers


@dataclass(frozen=True)
class Cases:
    """``X`` is (origins, h, features), and begins with ``n_uncertainty`` uncertainty features."""

    X: Floats
    n_uncertainty: int
    categorical: Mask
    lags: Floats

    def take(self, origins: Any) -> "Cases":
        return Cases(self.X[origins], self.n_uncertainty, self.categorical, self.lags[origins])


@dataclass(frozen=True)
class TrainingCases:
    """Cases with the first forecast's error, in its scales; NaN marks what may not be learned from.

    ``lateness`` runs from 0 to 1 over the time of the known errors. With ``has_few_errors`` the
    same errors will calibrate too, so next to nothing may be learned from them.
    """

    cases: Cases
    y: Floats
    lateness: Floats
    has_few_errors: bool
    equal_tails: bool

    @property
    def known(self) -> Mask:
        return ~np.isnan(self.y)

    def tried_on_latest(self, refiner: "Refiner", workers: Workers) -> Learned:
        """Return the tubes of the latest known cases, which training only stops on."""
        is_latest = self.known & (self.lateness >= np.quantile(self.lateness[self.known], 0.8))
        origins = is_latest.any(axis=1)
        tube = refiner.predict(self.cases.take(origins), workers)
        return Learned(
            refiner, np.flatnonzero(is_latest), Tube(*np.array(tube)[:, is_latest[origins]])
        )


class Refiner(Protocol):
    """Puts a tube around the first forecast, as arrays of shape (origins, h) in its scales."""

    @property
    def r(self) -> float: ...

    def predict(self, cases: Cases, /, workers: Workers) -> Tube: ...
