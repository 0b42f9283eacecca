"""Intervals for a score of two texts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.data.columns import Column
from tubeloss.data.folds import Folds
from tubeloss.data.sample import Features, Sample
from tubeloss.data.schema import Schema
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.maths.checks import Floats, Ints, check_count, first_few
from tubeloss.tables.base import BaseTubeRegressor
from tubeloss.text.encoders import DEFAULT_ENCODER, PROBE_TOLERANCE, open_encoder, probe
from tubeloss.text.learner import PairTube, fit_pair_kernel
from tubeloss.text.network import fit_pair_network
from tubeloss.text.pairs import IDENTITY, best_comparison, encode_pairs
from tubeloss.threads import Workers, thread_count


class TextPairTubeRegressor(BaseTubeRegressor):
    """Predict a score for two texts, such as their similarity, with an interval.

    ``X`` has two columns of text, and their order does not matter. It needs the text extra.

    Parameters
    ----------
    encoder : str, path or callable
        A model that fastembed knows, a Hugging Face repository or a folder with
        ``onnx/model.onnx``, or a function from a list of texts to an array of vectors.
        A function gives no token vectors to align, so its intervals are somewhat wider.
    n_members : int, default=5
        Tube networks in the ensemble.
    device : str, default="auto"
        Has no effect: the networks are small, and train on the CPU.
    r : float or "auto"
        The shift. "auto" misses about as often on either side of each pair's interval.
    confidence_level, delta, calibration, limits, n_jobs, random_state
        As in `TubeRegressor`.
    """

    _kind = "text_pair"
    _identity = IDENTITY

    def __init__(
        self,
        confidence_level: float = 0.9,
        *,
        encoder: Any = DEFAULT_ENCODER,
        n_members: int = 5,
        device: str = "auto",
        r: float | str = "auto",
        delta: float | str = 0.0,
        calibration: str = "auto",
        limits: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.confidence_level = confidence_level
        self.encoder = encoder
        self.n_members = n_members
        self.device = device
        self.r = r
        self.delta = delta
        self.calibration = calibration
        self.limits = limits
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _infer_schema(self, frame: pd.DataFrame, is_named: bool, rows: Ints) -> Schema:
        # Whatever can fail should do so before the slow embedding.
        check_count("n_members", self.n_members)
        if frame.shape[1] != 2:
            raise ValueError(f"X must have two columns of text; it has {first_few(frame.columns)}.")
        for name, cells in frame.items():
            if cells.dtype.kind in "biufmM":
                raise ValueError(f"Column {name!r} must hold text, but holds {cells.dtype}.")
        return Schema([Column(str(name), "text") for name in frame.columns], is_named)

    def _encode(self, schema: Schema, frame: pd.DataFrame, rows: Ints | None = None) -> Floats:
        pairs = frame[schema.names] if rows is None else frame[schema.names].iloc[rows]
        if len(pairs) == 0:
            return np.empty((0, self._encoded_width()), np.float32)
        # A fitted model goes on comparing texts as it learned to. A new fit has a new schema.
        is_fitted = hasattr(self, "fitted_") and schema is self.fitted_.schema
        encoder = self._encoder()
        comparison = self.fitted_.model.kernel.comparison if is_fitted else best_comparison(encoder)
        return encode_pairs(pairs, encoder, comparison)

    def _encoder(self) -> Callable[[list[str]], Any]:
        return open_encoder(self.encoder, thread_count(self.n_jobs))

    def _features(self, X: Any, with_groups: bool = True) -> Features:
        trained = self._fitted.model.probe
        if trained is not None:
            now = probe(self._encoder())
            if now.shape != trained.shape or np.abs(now - trained).max() > PROBE_TOLERANCE:
                raise ValueError(
                    f"The encoder {str(self.encoder)!r} gives other vectors than when this model "
                    "was fitted. Use the weights that it was fitted with, or fit it again."
                )
        return super()._features(X, with_groups)

    def _learn(
        self, sample: Sample, settings: LossSettings, rng: np.random.Generator, workers: Workers
    ) -> Learned:
        comparison, folds = (
            best_comparison(self._encoder()),
            Folds.at_random(sample.fold_groups, rng),
        )
        kernel, rows = fit_pair_kernel(sample.rows, comparison, folds, rng, workers)
        learned = self._learn_bounds(replace(sample, rows=rows), settings, rng, workers)
        known_by = None if callable(self.encoder) else probe(self._encoder())
        return learned._replace(model=PairTube(kernel, learned.model, known_by), generalises=False)

    def _learn_bounds(
        self, sample: Sample, settings: LossSettings, rng: np.random.Generator, workers: Workers
    ) -> Learned:
        folds, is_cross = Folds.at_random(sample.fold_groups, rng), sample.method != "split"
        return fit_pair_network(
            sample.rows, folds, self.n_members, is_cross, settings, rng, workers
        )

    def _encoded_width(self) -> int:
        return int(self.fitted_.model.kernel.encoded_width)
