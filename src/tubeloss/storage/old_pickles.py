"""Migrate pickles of releases 0.1 and 0.2, which name classes in modules that have since moved."""

import os
import re
from types import SimpleNamespace
from typing import Any, ClassVar
from unittest.mock import patch

import joblib
from joblib.numpy_pickle import NumpyUnpickler

import tubeloss
from tubeloss.storage.models import restored
from tubeloss.storage.records import map_children

# A class's tag was its name in snake case, but for these.
_TAGS = {
    "Columns": "series_columns",
    "LandmarkSmoother": "landmarks",
    "NeighbourSmoother": "neighbours",
}
_CACHES = {"Schema": ("used", "positions", "categorical"), "Panel": ("series", "observed")}
_UNMOVED = ("tubeloss.torch", "tubeloss.evaluation", "tubeloss.storage.models")


def load_old_pickle(path: str | os.PathLike[str]) -> Any:
    """Open what joblib or pickle saved under tubeloss 0.1 or 0.2, so that you can save it again.

    The models may be inside other objects, such as a pipeline. Like any pickle, the file can run
    code, so open only your own.
    """
    outermost: list[Any] = []
    usual = NumpyUnpickler.find_class

    def find_class(unpickler: Any, module: str, name: str) -> Any:
        if module.startswith("tubeloss.") and module not in _UNMOVED:
            cls = getattr(tubeloss, name) if name in tubeloss.__all__ else None
        elif not hasattr(cls := usual(unpickler, module, name), "_import_stored_classes"):
            return cls  # It is no subclass of one of our estimators.
        return type(name, (_OldObject,), {"new_class": cls, "found": outermost})

    with patch.object(NumpyUnpickler, "find_class", find_class):
        loaded = joblib.load(path)
    for old in outermost:
        _upgrade_in_place(old)
    return loaded


class _OldObject:
    """Stands in for an old class, and only holds its attributes."""

    new_class: ClassVar[Any]
    found: ClassVar[list[Any]]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.new_class:
            self.found.append(self)

    def _predict_as(self, *arguments: Any) -> Any:
        """An `Evaluation` holds this method. By the time it is called, it is the new class's."""
        return type(self)._predict_as(self, *arguments)


def _upgrade_in_place(old: Any) -> None:
    # Format 1 lacks only fields with defaults, so its migration leaves format 2 as it is.
    cls, state = old.new_class, vars(old).copy()
    if cls is tubeloss.Calibration:
        state = vars(restored(_as_plain(old), 1))
    vars(old).clear()
    old.__class__ = cls
    if "fitted_" in state:
        old.__setstate__(
            {"fitted": _as_plain(state.pop("fitted_")), "params": state, "format_version": 1}
        )
    else:
        vars(old).update(state)


def _as_plain(value: Any) -> Any:
    if not isinstance(value, _OldObject):
        return map_children(_as_plain, value)
    name = type(value).__name__
    content = {
        key: _as_plain(item)
        for key, item in vars(value).items()
        if key not in _CACHES.get(name, ()) and (key == "_calibrator" or not key.startswith("_"))
    }
    tag = _TAGS.get(name) or re.sub("(?<=.)(?=[A-Z][a-z])", "_", name).lower()
    return SimpleNamespace(tag=tag, **content)
