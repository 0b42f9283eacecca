"""The forecasting problem as a table: a case for each origin and step."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from tubeloss.learners.base import Learned
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.maths.loss import Tube
from tubeloss.threads import Workers


@dataclass(frozen=True)
class Cases:
    """``X`` is (origins, h, features), and ``lags`` holds each origin's latest values.

    The features begin with ``n_uncertainty`` that tell the size of an error, and go on with
    ``n_shapes`` that are rival forecasts.
    """

    X: Floats
    n_uncertainty: int
    n_shapes: int
    categorical: Mask
    lags: Floats

    @property
    def flat(self) -> Floats:
        return self.X.reshape(-1, self.X.shape[2])

    @property
    def shapes(self) -> Floats:
        return self.X[..., self.n_uncertainty : self.n_uncertainty + self.n_shapes]

    def take(self, origins: Any) -> "Cases":
        return replace(self, X=self.X[origins], lags=self.lags[origins])

    def with_uncertainty(self, features: Floats) -> "Cases":
        count = features.shape[2]
        X = np.concatenate([features, self.X], axis=2, dtype=np.float32)
        categorical = np.pad(self.categorical, (count, 0))
        return replace(self, X=X, n_uncertainty=self.n_uncertainty + count, categorical=categorical)


@dataclass(frozen=True)
class TrainingCases:
    """Cases with the combined forecast's error in its scales, or NaN.

    Each origin has a fold, which is a stretch of time, a tick and a weight. ``most_cases`` bounds
    the work. With ``has_few_errors``, next to nothing may be learned.
    """

    cases: Cases
    y: Floats
    folds: Ints
    ticks: Ints
    weight: Floats
    most_cases: int
    has_few_errors: bool
    equal_tails: bool

    @property
    def known(self) -> Mask:
        return ~np.isnan(self.y)

    def held_out(self, learned: Learned) -> tuple[Tube, Floats]:
        """Return the held-out tubes and their errors as (origins, h), with NaN for other cases."""
        table = np.full((5, self.y.size), np.nan)
        table[:, learned.rows] = [*learned.tube, self.y.flat[learned.rows]]
        *tube, errors = table.reshape(5, *self.y.shape)
        return Tube(*tube), errors

    def on_latest(self, learned: Learned) -> Learned:
        """Keep the held-out tubes of the last fold."""
        folds = self.folds[learned.rows // self.y.shape[1]]
        is_latest = folds == folds.max()
        return Learned(
            learned.model, learned.rows[is_latest], Tube(*np.array(learned.tube)[:, is_latest])
        )


class Refiner(Protocol):
    """Puts a tube around the combined forecast, as arrays of shape (origins, h) in its scales."""

    @property
    def r(self) -> float: ...

    def predict(self, cases: Cases, /, workers: Workers) -> Tube: ...
