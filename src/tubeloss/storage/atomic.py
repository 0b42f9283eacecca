"""Write a file or folder whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now the error that `replacing` would raise at its start."""
    if not _is_stream(path):
        with _draft_of(path) as draft:
            draft.touch()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of ``path`` once the block ends without an error."""
    if _is_stream(path):
        with open(path, "wb") as stream:
            yield stream
        return
    with _draft_of(path) as draft:
        with draft.open("xb") as file:
            if os.path.exists(path):
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, Path(path).resolve())


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder that appears as ``path`` once the block ends without an error."""
    with _draft_of(path) as draft:
        draft.mkdir()
        yield draft
        draft.rename(path)


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """A device or a pipe, such as /dev/stdout, must be written to and not replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def _draft_of(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a free name beside ``path``, and at the end remove whatever still has that name."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    # Renaming would replace a read-only file, and os.access lets the superuser do anything.
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot write {path}: it is read-only.")
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        yield draft
    except OSError as error:
        if not error.errno or error.filename not in (None, str(draft)):
            raise
        reason = f"Cannot be written ({os.strerror(error.errno)})"
        raise OSError(error.errno, reason, os.fspath(path)) from error
    finally:
        if os.path.isdir(draft):
            shutil.rmtree(draft, ignore_errors=True)
        elif os.path.exists(draft):
            draft.unlink()
