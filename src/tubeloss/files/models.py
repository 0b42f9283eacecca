"""Open model files."""

import os
from typing import Any

import tubeloss
from tubeloss.parts.archive import ModelFileError, read_archive

_ESTIMATORS = {"table": "TubeRegressor"}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that ``save`` wrote.

    Raises
    ------
    ValueError
        If the file is truncated, altered, foreign or from a newer release.
    """

    def builder(kind: str) -> Any:
        if kind not in _ESTIMATORS:
            raise ModelFileError(f"{path} holds a {kind!r} model. Upgrade tubeloss to open it.")
        return getattr(tubeloss, _ESTIMATORS[kind])._from_state

    return read_archive(path, builder)
