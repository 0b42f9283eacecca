"""Save and open estimators. Model files and pickles hold the same plain, versioned state."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

import tubeloss
from tubeloss.storage.archive import unpacked
from tubeloss.storage.container import ModelFileError, verified
from tubeloss.storage.migrations import migrated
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

    Parameters
    ----------
    path : str or path-like
        The model file. It holds no code, so opening it runs none.

    Returns
    -------
    estimator
        The fitted model, of the class that saved it. Its ``n_jobs`` is reset to None.

    Raises
    ------
    ValueError
        If the file is damaged, is not a tubeloss model, or comes from a newer release.
    """
    return load_with(estimator_of, path)


def load_with(build: Callable[[dict[str, Any]], Any], path: str | os.PathLike[str]) -> Any:
    with verified(path) as (manifest, members):
        if manifest["kind"] not in _ESTIMATORS:
            raise ModelFileError(
                f"{path} holds a {manifest['kind']!r} model. Upgrade tubeloss to open it."
            )
        model = build(unpacked(manifest, members))
        with np.errstate(all="ignore"):
            require(np.isfinite(model._trial_prediction()).all(), "a trial prediction")
    return model


def estimator_of(state: dict[str, Any]) -> Any:
    estimator = new_estimator(state["kind"])
    estimator.__setstate__(state)
    estimator.__init__(**state["params"] | {"n_jobs": None})  # It refuses unknown names.
    return estimator


def new_estimator(kind: str | type) -> Any:
    """Pickles name this function and not the classes, which may move. It must keep its place."""
    cls: Any = getattr(tubeloss, _ESTIMATORS[kind]) if isinstance(kind, str) else kind
    return cls.__new__(cls)


def restored(plain: Any, format_version: int) -> Any:
    """Pickles of a `Calibration` name this function, so it must keep its place too."""
    tubeloss.Calibration  # noqa: B018  Importing a stored class registers it.
    return from_plain(migrated(plain, format_version))
