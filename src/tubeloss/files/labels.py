"""One spelling for labels that differ only in spaces, letter case or how a number is written."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from tubeloss.data.columns import labels_of
from tubeloss.files.cells import fold
from tubeloss.maths.checks import Ints


def tidy_labels(cells: pd.Series, known: list[str], missing: Collection[str]) -> pd.Series:
    """Spell each label as the model knows it, or else as the file most often does."""
    (codes, typed), exact = labels_of(cells), set(known)
    meant: Sequence[str | None] = typed
    if not exact.issuperset(typed):
        meant = [
            label if label in exact else None if label.strip() in missing else usual
            for label, usual in zip(typed, _usual_spellings(codes, typed, known), strict=True)
        ]
    merged, levels = pd.factorize(np.array([*meant, None], object))
    return pd.Series(pd.Categorical.from_codes(merged[codes], levels), cells.index, name=cells.name)


def _usual_spellings(codes: Ints, typed: list[str], known: list[str]) -> list[str]:
    rarest_first = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[::-1]
    folded = list(map(fold, typed))
    spelling = {folded[i]: typed[i].strip() for i in rarest_first}
    by_value = {_as_number(label): label for label in reversed(known)}
    if by_value.keys() - {None}:  # Another format may write 1 as 1.0 or 01.
        numbers = {key: _as_number(key) for key in spelling}
        spelling |= {k: by_value[n] for k, n in numbers.items() if n is not None and n in by_value}
    spelling |= {fold(label): label for label in reversed(known)}
    return [spelling[key] for key in folded]


def _as_number(label: str) -> float | None:
    return float(label) if re.fullmatch(r"-?\d{1,15}(\.\d+)?", label) else None
