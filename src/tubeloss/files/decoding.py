"""Bring a text file to UTF-8, one block at a time."""

import codecs
from functools import partial
from pathlib import Path

_BLOCK_SIZE = 2**17


def encoding_of(path: Path, usual: str | None) -> str:
    """Judge by the first block that is not ASCII, as ASCII reads the same in every encoding.

    What is not UTF-8 is taken for the ``usual`` encoding, or else for cp1252.
    """
    with path.open("rb") as file:
        blocks = iter(partial(file.read, _BLOCK_SIZE), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
        while sample[-1:] >= b"\x80" and len(sample) < 2**20 and (rest := file.read(4)):
            sample += rest  # The sample must not end inside a character.
    if not sample:
        return "utf-8"
    from bs4 import UnicodeDammit

    # Latin-1 fits any bytes, which keeps UnicodeDammit from asking XML declarations and whichever
    # detector is installed. It is reached only if both have failed, and decoding then says so.
    encodings = ["utf-8", usual or "cp1252", "latin-1"]
    found = UnicodeDammit(sample, user_encodings=encodings).original_encoding
    return encodings[1] if found == "latin-1" else str(found)


def as_utf8(path: Path, label: str, encoding: str, copy: Path, swaps: dict[int, str]) -> Path:
    """Return the file if it is valid UTF-8 and has no characters to swap, or else a ``copy``."""
    try:
        is_utf8 = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
        can_stay = is_utf8 and not swaps
        with (
            path.open(encoding=encoding, newline="") as source,
            copy.open("w", encoding="utf-8", newline="") as target,
        ):
            while text := source.read(_BLOCK_SIZE):
                if not can_stay:
                    target.write(text.translate(swaps) if swaps else text)
    except LookupError:
        raise ValueError(
            f"--encoding {encoding} is not known. Examples are utf-8, cp1251 and shift_jis."
        ) from None
    except UnicodeError as error:
        raise ValueError(
            f"{label} is not {encoding} text throughout. Save it as UTF-8, or name its encoding, "
            f"such as --encoding {'cp1252' if is_utf8 else 'shift_jis'}."
        ) from error
    return path if can_stay else copy
