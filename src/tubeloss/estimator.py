"""What every estimator shares: the loss's settings, the seed, and its model file."""

import os
import warnings
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, check_random_state

from tubeloss.descriptions import description
from tubeloss.learners.base import LossSettings
from tubeloss.maths.checks import check_delta, check_level, check_r
from tubeloss.storage.archive import write_archive
from tubeloss.storage.container import FORMAT_VERSION
from tubeloss.storage.migrations import migrated_params
from tubeloss.storage.models import new_estimator, restored
from tubeloss.storage.records import to_plain


class TubeEstimator(BaseEstimator):  # type: ignore[misc]
    """A subclass names its ``_kind``, and keeps all that it learns in ``fitted_``."""

    _kind: ClassVar[str]
    confidence_level: float
    r: float | str
    delta: float | str
    limits: Any
    n_jobs: int | None
    random_state: Any
    fitted_: Any

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file, which `tubeloss.load` opens in this or a later release.

        The file holds no pickle and no code. It does hold labels and some training rows, so
        share it as you would share the table.

        Parameters
        ----------
        path : str or path
            A file that is already there is replaced only once the new one is complete.
        """
        check_is_fitted(self)
        # The number of threads belongs to the machine, not to the model.
        saved = copy(self).set_params(n_jobs=None)
        if not isinstance(self.random_state, int | np.integer):
            saved.random_state = None
        with warnings.catch_warnings(action="ignore"):  # Any are about the held-out rows.
            about = {"params": saved._plain_params(), "description": description(saved)}
        write_archive(path, self.__getstate__() | about)

    def __getstate__(self) -> dict[str, Any]:
        params = vars(self).copy()
        fitted = to_plain(params.pop("fitted_", None))
        return {
            "format_version": FORMAT_VERSION,
            "kind": self._kind,
            "params": params,
            "fitted": fitted,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(migrated_params(self._kind, state["params"], state["format_version"]))
        if state["fitted"] is not None:
            self._import_stored_classes()
            self.fitted_ = restored(state["fitted"], state["format_version"])

    def __reduce__(self) -> tuple[Any, ...]:
        is_public = "_kind" in vars(type(self))
        return new_estimator, (self._kind if is_public else type(self),), self.__getstate__()

    def __copy__(self) -> Self:
        twin: Self = new_estimator(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def _plain_params(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    def _import_stored_classes(self) -> None:
        """Import the learner, if this module leaves that until it is needed."""

    def _loss_settings(self) -> LossSettings:
        return LossSettings(
            check_level(self.confidence_level),
            None if self.r == "auto" else check_r(self.r),
            0.0 if self.delta == "auto" else check_delta(self.delta),
        )

    def _generator(self) -> np.random.Generator:
        if isinstance(self.random_state, np.random.Generator):
            return self.random_state
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
