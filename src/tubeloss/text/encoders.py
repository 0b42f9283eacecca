"""Sentence encoders: a pretrained one by name or folder, or any callable."""

import logging
import os
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tubeloss.caching import cached_property
from tubeloss.extras import needs_extra
from tubeloss.maths.checks import Floats
from tubeloss.threads import chunks

logger = logging.getLogger(__name__)

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
_ALIASES = dict.fromkeys(
    ["all-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2"], DEFAULT_ENCODER
)
_PROBES = ["A man buys a car.", "Two dogs run along the beach at dawn."]
# Another CPU changes a unit vector's entries by about 1e-6, and other weights by about 0.05.
PROBE_TOLERANCE = 2e-3
_BATCH = 256
_PROGRESS_EVERY = 8 * _BATCH
# The encoder's working memory grows with the tokens in a batch, and its speed does not.
_BATCH_TOKENS = 512
# Only so many tokens of a text are aligned, as the time grows with their square.
_ALIGNED_TOKENS = 128


class Pretrained:
    """An ONNX encoder, run by fastembed. One that fastembed does not know is mean-pooled."""

    def __init__(self, name: str, threads: int) -> None:
        # Both libraries read these when they are imported.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        with needs_extra("text"):
            from fastembed import TextEmbedding
            from fastembed.common.model_description import ModelSource, PoolingType

        folder = name if os.path.isdir(name) else None
        supported = {model["model"].lower() for model in TextEmbedding.list_supported_models()}
        if name.lower() not in supported:
            is_at_top = folder and Path(folder, "model.onnx").exists()
            file = "model.onnx" if is_at_top else "onnx/model.onnx"
            TextEmbedding.add_custom_model(
                name, PoolingType.MEAN, True, ModelSource(hf=name), 0, file
            )
        try:
            self.model = TextEmbedding(
                name, str(_cache_folder()), threads, specific_model_path=folder
            )
        except Exception as error:  # The hub, the tokenizer and onnxruntime share no error class.
            raise OSError(
                f"The encoder {name!r} could not be {'opened' if folder else 'downloaded'} "
                f"({error}). "
                "Check its name and the connection to huggingface.co, or give a folder that holds "
                "onnx/model.onnx and its tokenizer files."
            ) from error

    def __call__(self, texts: list[str]) -> Floats:
        return np.array(list(self.model.embed(texts, batch_size=32)))

    def read(self, texts: list[str]) -> list[tuple[Floats, Floats]]:
        """Return each text's unit vector, and the vectors of its first tokens, from one pass."""
        network: Any = self.model.model
        counts = np.array([self.model.token_count(text) for text in texts], int)
        order, read = np.argsort(-counts, kind="stable"), {}
        while len(order):
            batch, order = np.split(order, [max(_BATCH_TOKENS // max(counts[order[0]], 1), 1)])
            output = network.onnx_embed([texts[i] for i in batch])
            # fastembed has no public way to get both, and only it knows how each model pools.
            sentences = _unit(np.array(list(network._post_process_onnx_output(output)), np.float32))
            for i, sentence, tokens, mask in zip(
                batch, sentences, output.model_output, output.attention_mask, strict=True
            ):
                kept = np.flatnonzero(mask)[:_ALIGNED_TOKENS] if mask.any() else [0]
                read[i] = sentence, tokens[kept, :].astype(np.float32, copy=False)
        return [read[i] for i in range(len(texts))]

    @cached_property
    def gives_tokens(self) -> bool:
        """Say whether `read` works. It fails for models that pool inside their ONNX graph."""
        try:
            sentences = [sentence for sentence, _ in self.read(_PROBES)]
        except (AttributeError, IndexError, TypeError, ValueError):
            return False
        return np.allclose(sentences, self.probe, atol=PROBE_TOLERANCE)

    @cached_property
    def probe(self) -> Floats:
        return embed(_PROBES, self)

    def count_too_long(self, texts: list[str]) -> int:
        limit = self.model.model.tokenizer.truncation["max_length"]  # type: ignore[attr-defined]
        # A token is at least a byte, so most texts need no second look.
        long = (
            text
            for text in texts
            if len(unicodedata.normalize("NFD", text).encode(errors="replace")) >= limit - 2
        )
        return sum(self.model.token_count(text) >= limit for text in long)


def open_encoder(encoder: Any, threads: int) -> Callable[[list[str]], Any]:
    if callable(encoder):
        return encoder
    if not isinstance(encoder, str | os.PathLike):
        raise ValueError(f"encoder must be a name, a folder or a callable; got {encoder!r}.")
    name = os.fspath(encoder)
    # A folder whose weights are replaced must be opened anew.
    files = Path(name).glob("**/model.onnx") if os.path.isdir(name) else []
    return _pretrained(_ALIASES.get(name, name), threads, *(f.stat().st_mtime_ns for f in files))


def probe(encoder: Callable[[list[str]], Any]) -> Floats:
    """Return the vectors of fixed sentences, by which a model notices a changed encoder."""
    return encoder.probe if isinstance(encoder, Pretrained) else embed(_PROBES, encoder)


def embed(texts: list[str], encoder: Callable[[list[str]], Any]) -> Floats:
    """Return unit vectors. Give the texts in order of length, so that batches pad little."""
    parts = []
    for part in chunks(len(texts), _BATCH):
        log_progress(part.start, _BATCH, len(texts))
        batch = texts[part]
        vectors = np.asarray(encoder(batch), np.float32)
        if vectors.ndim != 2 or len(vectors) != len(batch) or not np.isfinite(vectors).all():
            raise ValueError(
                f"The encoder must return a finite vector for each text; for {len(batch)} texts "
                f"it returned shape {vectors.shape}."
            )
        parts.append(_unit(vectors))
    return np.concatenate(parts)


def log_progress(done: int, coming: int, total: int) -> None:
    if total > len(_PROBES) and -done % _PROGRESS_EVERY < coming:
        logger.info("Embedding texts: %s of %s done", f"{done:,}", f"{total:,}")


def _unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


@lru_cache(maxsize=2)
def _pretrained(name: str, threads: int, *modified: int) -> Pretrained:
    return Pretrained(name, threads)


def _cache_folder() -> Path:
    """fastembed's own default is a temporary folder, which would download the model again."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("FASTEMBED_CACHE_PATH") or home / "tubeloss")
