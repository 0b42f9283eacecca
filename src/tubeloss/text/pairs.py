"""Features of a pair of texts. None depends on which text comes first."""

import re
import warnings
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tubeloss.maths.checks import Floats
from tubeloss.text.encoders import Pretrained, embed

# A row holds a hash of the texts, a few summaries, and then two values for each dimension.
IDENTITY = slice(0, 2)
SUMMARIES = slice(2, 18)
DETAILS = slice(18, None)

_MOST_CHARACTERS = 20_000
_WORD = re.compile(r"\w+(?:[.,']\w+)*")
_NEGATION = re.compile(r"\b(?:no|not|never|none|nobody|nothing|cannot|without)\b|n't")


class TextWarning(UserWarning):
    """Some texts are empty, or longer than the encoder reads."""


class _Wording(NamedTuple):
    words: set[str]
    stems: set[str]
    word_pairs: set[tuple[str, str]]
    letter_triples: set[str]
    numbers: set[str]
    capitalised: set[str]
    is_negated: bool
    length: int
    checksum: int

    @classmethod
    def of(cls, text: str) -> "_Wording":
        lowered, typed = text.lower(), _WORD.findall(text)
        words = [word.lower() for word in typed]
        joined = " ".join(words)
        return cls(
            set(words),
            {word[:5] for word in words if len(word) > 3},
            set(zip(words, words[1:], strict=False)),  # noqa: RUF007
            {joined[i : i + 3] for i in range(len(joined) - 2)},
            {word for word in words if word[0].isdigit()},
            {word.lower() for word in typed[1:] if word[0].isupper()},
            bool(_NEGATION.search(lowered)),
            len(words),
            zlib.crc32(text.encode(errors="replace")),
        )


def encode_pairs(pairs: pd.DataFrame, encoder: Callable[[list[str]], Any]) -> Floats:
    """Embed each distinct text once, and return a row of features for each pair."""
    cells = [
        "" if is_empty else str(cell).strip()[:_MOST_CHARACTERS]
        for cell, is_empty in zip(
            pairs.to_numpy(object).ravel(), pairs.isna().to_numpy().ravel(), strict=True
        )
    ]
    texts = sorted(set(cells), key=lambda text: (len(text), text))
    _report(cells, texts, encoder)
    places = {text: place for place, text in enumerate(texts)}
    first, second = np.array([places[cell] for cell in cells]).reshape(-1, 2).T
    vectors, wordings = embed(texts, encoder), [_Wording.of(text) for text in texts]
    size = vectors.shape[1]
    features = np.empty((len(first), DETAILS.start + 2 * size), np.float32)
    gaps, products = np.hsplit(features[:, DETAILS], 2)
    np.abs(vectors[first] - vectors[second], out=gaps)
    np.multiply(vectors[first], vectors[second], out=products)
    features[:, : DETAILS.start - 1] = [
        _compare(wordings[i], wordings[j]) for i, j in zip(first, second, strict=True)
    ]
    features[:, DETAILS.start - 1] = products.sum(axis=1)
    return features


def _compare(a: _Wording, b: _Wording) -> list[float]:
    def overlap(x: set[Any], y: set[Any]) -> float:
        return len(x & y) / max(len(x | y), 1)

    only = len(a.stems - b.stems), len(b.stems - a.stems)
    return [
        # Embeddings differ in their last digits from batch to batch, and cannot identify a row.
        *divmod((a.checksum + b.checksum) % 2**32, 2**16),
        overlap(a.words, b.words),
        overlap(a.stems, b.stems),
        overlap(a.word_pairs, b.word_pairs),
        overlap(a.letter_triples, b.letter_triples),
        len(a.words & b.words) / max(min(len(a.words), len(b.words)), 1),
        min(only),
        max(only),
        min(a.length, b.length),
        abs(a.length - b.length) / max(a.length, b.length, 1),
        min(len(a.numbers - b.numbers), len(b.numbers - a.numbers)),
        len(a.numbers ^ b.numbers),
        len(a.numbers & b.numbers),
        min(len(a.capitalised - b.words), len(b.capitalised - a.words)),
        len(a.capitalised & b.capitalised),
        a.is_negated != b.is_negated,
    ]


def _report(cells: list[str], texts: list[str], encoder: Any) -> None:
    findings = []
    if empty := cells.count(""):
        findings.append(f"{empty:,} of {len(cells):,} texts are empty")
    if isinstance(encoder, Pretrained):
        too_long = encoder.count_too_long(texts)
    else:
        too_long = sum(len(text) == _MOST_CHARACTERS for text in texts)
    if too_long:
        findings.append(f"{too_long:,} distinct texts are too long for the encoder and were cut")
    if findings:
        message = f"{'; '.join(findings)}. Their intervals deserve less trust."
        warnings.warn(message, TextWarning, stacklevel=6)
