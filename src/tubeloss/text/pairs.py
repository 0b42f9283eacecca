"""Features of a pair of texts. None depends on which text comes first."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd

from tubeloss.data.caller import warn_caller
from tubeloss.maths.checks import Floats, Ints
from tubeloss.text.alignment import N_ALIGNMENT_SUMMARIES, align
from tubeloss.text.encoders import Pretrained, embed, log_progress
from tubeloss.text.wording import Wording, compare_wording
from tubeloss.threads import chunks

# How two texts' vectors are compared. "tokens" aligns their tokens. The others take the gaps
# between sentence vectors, with their "sums" or, in models saved by 0.2, their "products".
Comparison = Literal["tokens", "sums", "products"]

# A row holds a hash of the texts; *summaries* of the pair (word overlap, the cosine, and any token
# alignment); and then *details*, two for each dimension of the embedding.
IDENTITY = slice(0, 2)
_COSINE = 17

_MOST_CHARACTERS = 20_000
# Texts are embedded for this many pairs at a time, or for fewer that have this many characters.
_BATCH_PAIRS, _BATCH_CHARACTERS = 256, 30_000
_ALIGNED_PAIRS = 16
# A text recurs if it is in this many pairs. One in over this share of them cannot be held out.
_RECURRING, _MOST_HELD_OUT = 3, 0.2


class TextWarning(UserWarning):
    """Some texts are empty, or longer than the encoder reads."""


def best_comparison(encoder: Any) -> Comparison:
    return "tokens" if isinstance(encoder, Pretrained) and encoder.gives_tokens else "sums"


def layout(comparison: Comparison) -> tuple[slice, slice]:
    """Return where a row has its summaries, and its details."""
    end = _COSINE + 1 + N_ALIGNMENT_SUMMARIES * (comparison == "tokens")
    return slice(IDENTITY.stop, end), slice(end, None)


def encode_pairs(
    pairs: pd.DataFrame, encoder: Callable[[list[str]], Any], comparison: Comparison
) -> Floats:
    """Embed each distinct text once, and return a row of features for each pair."""
    if comparison == "tokens" and best_comparison(encoder) != "tokens":
        raise ValueError(
            "This model reads the encoder's token vectors, and this encoder gives none. "
            "Give the encoder by its name or folder, or fit the model again."
        )
    cells = [
        "" if is_empty else str(cell).strip()[:_MOST_CHARACTERS]
        for cell, is_empty in zip(
            pairs.to_numpy(object).ravel(), pairs.isna().to_numpy().ravel(), strict=True
        )
    ]
    texts = sorted(set(cells), key=lambda text: (len(text), text))
    _warn_of_bad_texts(cells, texts, encoder)
    places = {text: place for place, text in enumerate(texts)}
    ends = np.sort(np.array([places[cell] for cell in cells]).reshape(-1, 2), axis=1)
    # Sorted by the longer text, a batch needs little padding, and its token vectors can soon be
    # freed.
    order = np.lexsort(ends.T)
    sizes = np.array([len(text) for text in texts])[ends[order]].sum(axis=1)
    costs = np.maximum(sizes / _BATCH_CHARACTERS, 1 / _BATCH_PAIRS)
    batches = np.split(order, 1 + np.flatnonzero(np.diff(np.cumsum(costs) // 1)))
    batch_ends = [ends[rows] for rows in batches]
    if comparison == "tokens":
        blocks = _compare_tokens(texts, batch_ends, encoder)  # type: ignore[arg-type]
    else:
        blocks = _compare_sentences(embed(texts, encoder), batch_ends, comparison)
    # A wording takes several kB, so only the recent ones are kept.
    wording = lru_cache(8 * _BATCH_PAIRS)(Wording.of)
    features = None
    for rows, block in zip(batches, blocks, strict=True):
        if features is None:
            features = np.empty((len(ends), _COSINE + block.shape[1]), np.float32)
        features[rows, _COSINE:] = block
        features[rows, :_COSINE] = [
            compare_wording(wording(texts[i]), wording(texts[j])) for i, j in ends[rows]
        ]
    assert features is not None
    return features


def _compare_sentences(
    vectors: Floats, batches: list[Ints], comparison: Comparison
) -> Iterator[Floats]:
    for ends in batches:
        a, b = vectors[ends.T]
        shared = a + b if comparison == "sums" else a * b
        yield np.column_stack([(a * b).sum(axis=1), np.abs(a - b), shared])


def _compare_tokens(texts: list[str], batches: list[Ints], encoder: Pretrained) -> Iterator[Floats]:
    """Token vectors are large, so a text's are kept only until its last pair."""
    last_batch = np.empty(len(texts), int)
    for number, ends in enumerate(batches):
        last_batch[ends] = number
    sentences: dict[int, Floats] = {}
    tokens: dict[int, Floats] = {}
    done = 0
    for number, ends in enumerate(batches):
        needed = np.unique(ends)
        new = [i for i in needed if i not in tokens]
        log_progress(done, len(new), len(texts))
        done += len(new)
        for i, vectors in zip(new, encoder.read([texts[i] for i in new]), strict=True):
            sentences[i], tokens[i] = vectors
        aligned = [
            np.hstack(align(*([tokens[i] for i in side] for side in ends[part].T)))
            for part in chunks(len(ends), _ALIGNED_PAIRS)
        ]
        yield np.column_stack([[sentences[i] @ sentences[j] for i, j in ends], np.vstack(aligned)])
        for i in needed[last_batch[needed] == number]:
            del sentences[i], tokens[i]


def _warn_of_bad_texts(cells: list[str], texts: list[str], encoder: Any) -> None:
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
        message = f"{'; '.join(findings)}. Their intervals are less reliable."
        warn_caller(message, TextWarning)


def shared_text_groups(pairs: pd.DataFrame) -> Ints | None:
    """Group the pairs by their commoner text, or return None if no text recurs.

    The model learns how a recurring text, such as a query, is rated. Held-out pairs that shared it
    with the training pairs would err less than the pairs of a new query.
    """
    texts = pd.factorize(pairs.map(str).to_numpy(object).ravel(), sort=True)[0]
    counts = np.bincount(texts)
    counts[(counts < _RECURRING) | (counts > _MOST_HELD_OUT * len(pairs))] = 0
    if not counts.any():
        return None
    # Ties go by the alphabet, so that the columns' order does not matter.
    ends = np.sort(texts.reshape(-1, 2), axis=1)
    commoner = ends[np.arange(len(ends)), counts[ends].argmax(axis=1)]
    own = len(counts) + np.arange(len(ends))
    return pd.factorize(np.where(counts[commoner] > 0, commoner, own))[0]
