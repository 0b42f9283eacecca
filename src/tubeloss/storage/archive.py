"""A model's state as a JSON manifest, ``.npy`` arrays and text. Nothing is pickled."""

import io
import math
import os
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.storage.container import write_zip
from tubeloss.storage.offsets import built_offset, offset_settings
from tubeloss.storage.records import require

_PACKED = ("params", "fitted")
_LONGEST_INLINE_TEXT = 200


def write_archive(path: str | os.PathLike[str], state: dict[str, Any]) -> None:
    """``state`` holds the ``format_version``, the ``kind``, and plain ``params`` and ``fitted``."""
    members: dict[str, bytes] = {}
    write_zip(path, state | {key: _pack(state[key], members) for key in _PACKED}, members)


def unpacked(manifest: dict[str, Any], members: dict[str, bytes]) -> dict[str, Any]:
    """Return the state as it was written."""
    size = sum(map(len, members.values()))
    return manifest | {key: _unpack(manifest[key], members, size) for key in _PACKED}


def _pack(value: Any, members: dict[str, bytes]) -> Any:
    def member(suffix: str, data: bytes) -> str:
        name = f"{len(members)}.{suffix}"
        members[name] = data
        return name

    match value:
        case np.ndarray():
            buffer = io.BytesIO()
            np.save(buffer, value, allow_pickle=False)
            return {"array": member("npy", buffer.getvalue())}
        case np.generic():
            return _pack(value.item(), members)
        case os.PathLike():
            return os.fspath(value)
        case str() if len(value) > _LONGEST_INLINE_TEXT:
            return {"text": member("txt", value.encode())}
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | str() | int() | float():
            return value
        case list():
            return [_pack(item, members) for item in value]
        case tuple():
            return {"tuple": _pack(list(value), members)}
        case dict():
            return {"dict": {key: _pack(item, members) for key, item in value.items()}}
        case timedelta():
            return {"seconds": value.total_seconds()}
        case pd.offsets.BaseOffset():
            settings = _pack(offset_settings(value), members)
            return {"offset": type(value).__name__, "settings": settings}
        case SimpleNamespace(tag=tag):
            fields = {name: item for name, item in vars(value).items() if name != "tag"}
            return {"class": tag, "fields": _pack(fields, members)}
    raise ValueError(
        f"A {type(value).__name__} cannot be stored without pickle, which model files never "
        "use. Save this model with joblib.dump(model, path) and open it with joblib.load."
    )


def _unpack(node: Any, members: dict[str, bytes], size: int) -> Any:
    """Each member is used once, so the result is no larger than the ``size`` of them all."""
    match node:
        case {"array": name}:
            array = np.load(io.BytesIO(members.pop(name)), allow_pickle=False)
            require(max(array.shape) <= size, name)  # An empty array can claim any length.
            return array
        case {"text": name}:
            return members.pop(name).decode()
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(_unpack(items, members, size))
        case {"dict": items}:
            return {key: _unpack(item, members, size) for key, item in items.items()}
        case {"seconds": seconds}:
            return timedelta(seconds=seconds)
        case {"offset": name, "settings": settings}:
            return built_offset(name, _unpack(settings, members, size))
        case {"class": tag, "fields": fields}:
            return SimpleNamespace(tag=tag, **_unpack(fields, members, size))
        case list():
            return [_unpack(item, members, size) for item in node]
    return node
