"""Open model files."""

import os
from typing import Any

import tubeloss
from tubeloss.parts.archive import ModelFileError, read_archive

_ESTIMATORS = {
    "table": "TubeRegressor",
    "kernel": "KernelTubeRegressor",
    "neural": "NeuralTubeRegressor",
    "forecaster": "TubeForecaster",
    "text_pair": "TextPairTubeRegressor",
}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that ``save`` wrote.

    Raises
    ------
    ValueError
        If the file is truncated, altered, foreign or from a newer release.
    """

    def build(kind: str, params: dict[str, Any]) -> Any:
        if kind not in _ESTIMATORS:
            raise ModelFileError(f"{path} holds a {kind!r} model. Upgrade tubeloss to open it.")
        cls = getattr(tubeloss, _ESTIMATORS[kind])
        cls._import_stored_classes(params)
        return cls(**params)

    estimator, fitted = read_archive(path, build)
    estimator.fitted_ = fitted
    return estimator
