"""What every estimator shares: the loss's settings, the seed, and its model file."""

import os
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, check_random_state

from tubeloss.learners.base import Aim
from tubeloss.maths.checks import check_delta, check_level, check_r
from tubeloss.parts.archive import write_archive


class TubeEstimator(BaseEstimator):  # type: ignore[misc]
    """A subclass names its ``_kind``, and keeps all that it learns in ``fitted_``."""

    _kind: ClassVar[str]
    confidence_level: float
    r: float | str
    delta: float | str
    limits: Any
    n_jobs: int | None
    random_state: Any

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file without pickle. Open it with `tubeloss.load`."""
        check_is_fitted(self)
        # The number of threads belongs to the machine, not to the model.
        params = self.get_params(deep=False) | {"n_jobs": None}
        if not isinstance(self.random_state, int | np.integer):
            params["random_state"] = None
        write_archive(path, self._kind, params, self.fitted_)

    @classmethod
    def _import_stored_classes(cls, params: dict[str, Any]) -> None:
        """Import the learner, if this module leaves that until it is needed."""

    def _aim(self) -> Aim:
        return Aim(
            check_level(self.confidence_level),
            None if self.r == "auto" else check_r(self.r),
            0.0 if self.delta == "auto" else check_delta(self.delta),
        )

    def _generator(self) -> np.random.Generator:
        if isinstance(self.random_state, np.random.Generator):
            return self.random_state
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
