"""Save and open estimators. Model files and pickles hold the same plain, versioned state."""

import os
import zipfile
from typing import Any

import numpy as np

import tubeloss
from tubeloss.storage.archive import read_archive
from tubeloss.storage.migrations import ModelFileError, migrated
from tubeloss.storage.records import from_plain, require

_ESTIMATORS = {
    "table": "TubeRegressor",
    "kernel": "KernelTubeRegressor",
    "neural": "NeuralTubeRegressor",
    "forecaster": "TubeForecaster",
    "text_pair": "TextPairTubeRegressor",
}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that ``save`` wrote, in this release or an earlier one.

    Raises
    ------
    ValueError
        If the file is truncated, altered, foreign or from a newer release.
    """
    with open(path, "rb") as file:
        try:
            state = read_archive(path, zipfile.ZipFile(file))
            if state["kind"] not in _ESTIMATORS:
                raise ModelFileError(
                    f"{path} holds a {state['kind']!r} model. Upgrade tubeloss to open it."
                )
            estimator = new_estimator(state["kind"])
            estimator.__setstate__(state)
            estimator.__init__(**state["params"] | {"n_jobs": None})  # It refuses unknown names.
            with np.errstate(all="ignore"):
                require(np.isfinite(estimator._trial_prediction()).all(), "a trial prediction")
        except (ModelFileError, ImportError, UserWarning):
            raise
        except Exception as error:  # Anything at all can be wrong with a stranger's file.
            message = f"{path} is not a tubeloss model file, or it is damaged ({error})."
            raise ModelFileError(message) from error
    return estimator


def new_estimator(kind: str | type) -> Any:
    """Pickles name this function and not the classes, which may move. It must keep its place."""
    cls: Any = getattr(tubeloss, _ESTIMATORS[kind]) if isinstance(kind, str) else kind
    return cls.__new__(cls)


def restored(plain: Any, format_version: int) -> Any:
    """Pickles of a `Calibration` name this function, so it must keep its place too."""
    tubeloss.Calibration  # noqa: B018  Importing a stored class registers it.
    return from_plain(migrated(plain, format_version))
