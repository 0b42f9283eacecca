"""The model file: a zip of a JSON manifest, ``.npy`` arrays and text. Nothing is pickled.

The manifest holds a tree of plain values and of `stored` dataclasses. A stored class's tag and
field names are part of the format: to change one, raise FORMAT_VERSION and migrate old files.
"""

import dataclasses
import hashlib
import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tubeloss import __version__
from tubeloss.parts.atomic import replacing

FORMAT_VERSION = 2
MAX_UNPACKED_BYTES = 2**30
_MANIFEST = "manifest.json"
_MANIFEST_CHECKSUM = "manifest.sha256"
_LONGEST_INLINE_TEXT = 200
_CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(AttributeError, LookupError, TypeError, ValueError),
)

Class = TypeVar("Class", bound=type)


class ModelFileError(ValueError):
    """The file is not a model that this release can open."""


def stored(tag: str) -> Callable[[Class], Class]:
    """Let a dataclass be written to model files, under ``tag``."""

    def register(cls: Class) -> Class:
        _CLASSES[tag], _TAGS[cls] = cls, tag
        return cls

    return register


def write_archive(path: str | os.PathLike[str], kind: str, params: Any, fitted: Any) -> None:
    members: dict[str, bytes] = {}
    trees = {"params": _pack(params, members), "fitted": _pack(fitted, members)}
    manifest = {
        "format": "tubeloss",
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "kind": kind,
        "checksums": {name: _checksum(data) for name, data in members.items()},
        **trees,
    }
    members[_MANIFEST] = json.dumps(manifest, allow_nan=False).encode()
    members[_MANIFEST_CHECKSUM] = _checksum(members[_MANIFEST]).encode()
    _check_size(path, sum(map(len, members.values())))
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            # ZipInfo's fixed date makes equal models equal files.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=3)


def read_archive(path: str | os.PathLike[str], build: Callable[[str, Any], Any]) -> tuple[Any, Any]:
    """Verify a model file, and return ``build(kind, params)`` and the fitted state.

    ``build`` runs before that state is unpacked, so it can import the stored classes.
    """
    with open(path, "rb") as file:
        try:
            manifest, members = _verified(path, zipfile.ZipFile(file))
            built = build(manifest["kind"], _unpack(manifest["params"], members))
            return built, _unpack(manifest["fitted"], members)
        except ModelFileError:
            raise
        except _DAMAGE as error:
            raise ModelFileError(
                f"{path} is not a tubeloss model file, or it is damaged ({error})."
            ) from error


def _verified(path: object, archive: zipfile.ZipFile) -> tuple[dict[str, Any], dict[str, bytes]]:
    _check_size(path, sum(member.file_size for member in archive.infolist()))
    manifest_bytes = archive.read(_MANIFEST)
    manifest = json.loads(manifest_bytes)
    if manifest["format"] != "tubeloss":
        raise ValueError("its manifest is another program's")
    if manifest["format_version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {manifest['format_version']}, newer than this "
            f"release's {FORMAT_VERSION}. Upgrade tubeloss to open it."
        )
    checksums = {_MANIFEST: archive.read(_MANIFEST_CHECKSUM).decode(), **manifest["checksums"]}
    members = {name: archive.read(name) for name in checksums}
    for name, data in members.items():
        if _checksum(data) != checksums[name]:
            raise ValueError(f"the checksum of {name} does not match")
    return manifest, members


def _check_size(path: object, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ModelFileError(f"{path} unpacks to {size:,} bytes; the limit for a model is 1 GiB.")


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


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
        case _ if type(value) in _TAGS:
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return {"class": _TAGS[type(value)], "fields": _pack(fields, members)}
    raise ValueError(
        f"A {type(value).__name__} cannot be stored without pickle, which model files never "
        "use. Save this model with joblib.dump(model, path) and open it with joblib.load."
    )


def _unpack(node: Any, members: dict[str, bytes]) -> Any:
    match node:
        case {"array": name}:
            return np.load(io.BytesIO(members[name]), allow_pickle=False)
        case {"text": name}:
            return members[name].decode()
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(_unpack(items, members))
        case {"dict": items}:
            return {key: _unpack(item, members) for key, item in items.items()}
        case {"class": tag, "fields": fields}:
            return _CLASSES[tag](**_unpack(fields, members))
        case list():
            return [_unpack(item, members) for item in node]
    return node
