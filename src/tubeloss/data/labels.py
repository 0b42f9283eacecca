"""One spelling for labels that differ only in spaces, case or how a number is written."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.caching import cached_property

_GUARDED_FORMULAS = ("'=", "'+", "'-", "'@")


def fold(text: str) -> str:
    """Drop what does not tell two names apart, such as the apostrophe that guards a formula."""
    text = text[1:] if text.startswith(_GUARDED_FORMULAS) else text
    return unicodedata.normalize("NFC", " ".join(text.split()).casefold())


def labels_of(cells: pd.Series) -> tuple[Any, list[str]]:
    """Return codes (-1 for missing) and their labels. 7, 7.0 and "7" are one label."""
    try:
        codes, values = cells.array.factorize()
    except (TypeError, NotImplementedError):  # Lists or dicts in cells, or an unusual Arrow type.
        codes, values = pd.factorize(cells.astype(object).map(str, na_action="ignore"))
    labels = [
        str(int(value) if isinstance(value, float) and value.is_integer() else value)
        for value in values.to_numpy(object).tolist()
    ]
    return codes, labels


class Spellings:
    """The labels that a model knows, by each way of writing them."""

    def __init__(self, known: list[str]) -> None:
        self.codes = {label: code for code, label in enumerate(known)}

    def find(self, label: str) -> str | None:
        if label in self.codes:
            return label
        folded = fold(label)
        # Another format may write 1 as 1.0 or 01.
        return self._by_key.get(folded) or self._by_key.get(_as_number(folded))

    @cached_property
    def _by_key(self) -> dict[Any, str]:
        keyed = {key(label): label for label in reversed(self.codes) for key in (fold, _as_number)}
        keyed.pop(None, None)
        return keyed


def tidy_labels(cells: pd.Series, known: Spellings, missing: Collection[str] = ()) -> pd.Series:
    """Spell each label as the model knows it, or else as these cells most often do."""
    codes, typed = labels_of(cells)
    meant: list[str | None] = list(typed)
    usual: dict[str, str] = {}
    for i in np.argsort(-np.bincount(codes[codes >= 0]), kind="stable").tolist():
        if (label := typed[i]) not in known.codes:
            spelling = known.find(label) or usual.setdefault(fold(label), label.strip())
            meant[i] = None if label.strip() in missing else spelling
    merged, levels = pd.factorize(np.array([*meant, None], object))
    return pd.Series(pd.Categorical.from_codes(merged[codes], levels), cells.index, name=cells.name)


def _as_number(label: str) -> float | None:
    return float(label) if re.fullmatch(r"-?\d{1,15}(\.\d+)?", label) else None
