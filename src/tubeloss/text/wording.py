"""What two texts share letter for letter: words, numbers, names and negation."""

import re
import zlib
from itertools import pairwise
from typing import Any, NamedTuple

_WORD = re.compile(r"\w+(?:[.,']\w+)*")
_NEGATION = re.compile(r"\b(?:no|not|never|none|nobody|nothing|cannot|without)\b|n't")


class Wording(NamedTuple):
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
    def of(cls, text: str) -> "Wording":
        lowered, typed = text.lower(), _WORD.findall(text)
        words = [word.lower() for word in typed]
        joined = " ".join(words)
        return cls(
            set(words),
            {word[:5] for word in words if len(word) > 3},
            set(pairwise(words)),
            {joined[i : i + 3] for i in range(len(joined) - 2)},
            {word for word in words if word[0].isdigit()},
            {word.lower() for word in typed[1:] if word[0].isupper()},
            bool(_NEGATION.search(lowered)),
            len(words),
            zlib.crc32(text.encode(errors="replace")),
        )


def compare_wording(a: Wording, b: Wording) -> list[float]:
    """Return two numbers that identify the pair, and then its summaries."""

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
