"""The zip of a model file, with its version and checksums. It is read without NumPy."""

import hashlib
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tubeloss import __version__
from tubeloss.storage.atomic import replacing

FORMAT_VERSION = 6
MAX_UNPACKED_BYTES = 2**30
_MANIFEST = "manifest.json"
_MANIFEST_CHECKSUM = "manifest.sha256"


class ModelFileError(ValueError):
    """The file is not a model that this release can open."""


def check_version(version: int, name: object = "This model") -> None:
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{name} has format version {version}, newer than this release's {FORMAT_VERSION}. "
            "Upgrade tubeloss to open it."
        )
    if not version >= 1:
        raise ValueError("the format version is not valid")


def write_zip(
    path: str | os.PathLike[str], manifest: dict[str, Any], members: dict[str, bytes]
) -> None:
    checksums = {name: _checksum(data) for name, data in members.items()}
    manifest = manifest | {"format": "tubeloss", "written_by": __version__, "checksums": checksums}
    text = json.dumps(manifest, allow_nan=False).encode()
    members = members | {_MANIFEST: text, _MANIFEST_CHECKSUM: _checksum(text).encode()}
    _check_size(path, sum(map(len, members.values())))
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            # ZipInfo's fixed date makes equal models equal files.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=3)


@contextmanager
def verified(path: str | os.PathLike[str]) -> Iterator[tuple[dict[str, Any], dict[str, bytes]]]:
    """Yield the manifest and the members. Any error in the block is put down to the file."""
    with open(path, "rb") as file:
        try:
            yield _read(path, zipfile.ZipFile(file))
        except (ModelFileError, ImportError, UserWarning):
            raise
        except Exception as error:  # Anything at all can be wrong with a stranger's file.
            message = f"{path} is not a tubeloss model file, or it is damaged ({error})."
            raise ModelFileError(message) from error


def _read(path: object, archive: zipfile.ZipFile) -> tuple[dict[str, Any], dict[str, bytes]]:
    _check_size(path, sum(member.file_size for member in archive.infolist()))
    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["format"] != "tubeloss":
        raise ValueError("its manifest is another program's")
    check_version(manifest["format_version"], path)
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
