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
from tubeloss.text.pairs import IDENTITY, best_comparison, encode_pairs, shared_text_groups
from tubeloss.threads import Workers, thread_count


class TextPairTubeRegressor(BaseTubeRegressor):
    """Predict a score for two texts, such as their similarity, with an interval.

    ``X`` has two columns of text, and their order does not matter. A sentence encoder embeds
    them, kernel ridge regression predicts the score, and small networks learn the bounds on the
    Tube loss. The methods are those of `TubeRegressor`.

    Parameters
    ----------
    confidence_level : float, default=0.9
        The share of new pairs that the intervals should cover.
    encoder : str, path or callable, default="Xenova/all-MiniLM-L6-v2"
        A model that fastembed knows, a Hugging Face repository or a folder with
        ``onnx/model.onnx``. These need the ``text`` extra, and a named one is downloaded at first
        use. Or a function from a list of texts to an array of shape (n_texts, n_dimensions). A
        function gives no token vectors to align, so its intervals are somewhat wider, and the
        model is saved with joblib. Other models' token vectors are mean-pooled.
    n_members : int, default=5
        The number of networks in the ensemble.
    device : str, default="auto"
        Has no effect: the networks are small, and train on the CPU.
    r : float or "auto", default="auto"
        Where the split point lies between the bounds. "auto" misses about as often on either side
        of each pair's interval.
    delta : float or "auto", default=0.0
        The width penalty. "auto" sets it when held-out coverage is above the level.
    calibration : {"auto", "cross", "split", "none"}, default="auto"
        "cross" calibrates on out-of-fold errors. "split" sets pairs aside and has the exact
        guarantee. "auto" chooses by the number of pairs. "none" gives the raw bounds.
    limits : "auto" or (low, high), default="auto"
        The lowest and highest possible score, with None for no limit. "auto" is a floor at 0 when
        no training or calibration score is negative.
    n_jobs : int, optional
        Threads. By default, all that the CPU quota and OpenMP's limits allow.
    random_state : int, optional
        Makes the fit repeatable.

    Attributes
    ----------
    r_, delta_ : float
        The values that were used.
    held_out_ : HeldOut or None
        ``rows``, ``coverage`` and ``mean_width`` of a check on held-out pairs.

    Examples
    --------
    Here a function that counts digits stands in for the pretrained encoder.

    >>> def digits(texts):
    ...     return [[text.count(digit) for digit in "0123456789"] for text in texts]
    >>> pairs = [[f"room {i}", f"room {i * 7 % 100}"] for i in range(60)]
    >>> scores = [len(set(first) & set(second)) for first, second in pairs]
    >>> model = TextPairTubeRegressor(encoder=digits, n_members=1).fit(pairs, scores)
    >>> model.predict_interval([["room 12", "room 21"]]).shape
    (1, 2)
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
        # Checked here, because embedding the texts comes next and is slow.
        check_count("n_members", self.n_members)
        if frame.shape[1] != 2:
            raise ValueError(
                f"X must have two columns of text, but has {frame.shape[1]}: "
                f"{first_few(frame.columns)}."
            )
        for name, cells in frame.items():
            if cells.dtype.kind in "biufmM":
                raise ValueError(f"Column {name!r} must hold text, but holds {cells.dtype}.")
        return Schema([Column(str(name), "text") for name in frame.columns], is_named)

    def _fold_groups(self, frame: pd.DataFrame) -> Ints | None:
        return shared_text_groups(frame) if frame.shape[1] == 2 else None

    def _encode(self, schema: Schema, frame: pd.DataFrame, rows: Ints | None = None) -> Floats:
        pairs = frame[schema.names] if rows is None else frame[schema.names].iloc[rows]
        if len(pairs) == 0:
            return np.empty((0, self._encoded_width()), np.float32)
        # A fitted model keeps its way of comparing texts. A refit is told by its new schema.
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
        comparison = best_comparison(self._encoder())
        folds = Folds.at_random(sample.fold_groups, rng)
        kernel, rows = fit_pair_kernel(sample.rows, comparison, folds, rng, workers)
        learned = self._learn_bounds(replace(sample, rows=rows), settings, rng, workers)
        fingerprint = None if callable(self.encoder) else probe(self._encoder())
        return learned._replace(
            model=PairTube(kernel, learned.model, fingerprint), generalises=False
        )

    def _learn_bounds(
        self, sample: Sample, settings: LossSettings, rng: np.random.Generator, workers: Workers
    ) -> Learned:
        folds, is_cross = Folds.at_random(sample.fold_groups, rng), sample.method != "split"
        return fit_pair_network(
            sample.rows, folds, self.n_members, is_cross, settings, rng, workers
        )

    def _encoded_width(self) -> int:
        return int(self.fitted_.model.kernel.encoded_width)
