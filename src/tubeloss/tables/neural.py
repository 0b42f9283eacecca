"""The paper's Tube network, and a narrower default."""

from copy import copy
from typing import Any

import numpy as np

from tubeloss.data.folds import Folds
from tubeloss.data.rows import sample_of
from tubeloss.data.sample import Sample
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.learners.rough import rough_fit
from tubeloss.learners.target_encoding import fit_target_encoding, with_encoding
from tubeloss.maths.checks import check_choice, check_count, check_positive
from tubeloss.maths.shift import constant_tube
from tubeloss.tables.base import BaseTubeRegressor
from tubeloss.threads import Workers

_QUICK_STEPS = 600
_NETWORKS = {"default": "centred", "paper": "plain"}


class NeuralTubeRegressor(BaseTubeRegressor):
    """Prediction intervals for a table from neural networks. It needs the ``torch`` extra.

    It trains multilayer perceptrons with the Tube loss, and has the methods and fitted
    attributes of `TubeRegressor`.

    Each network holds out a seventh of the rows, and keeps the averaged weights with the best mean
    of calibrated width and interval score there. Before each such check, the bounds are shifted and
    stretched until the mean Tube gradient on the training rows is zero.

    Parameters
    ----------
    preset : {"default", "paper"}, default="default"
        "default" predicts a centre and a scale, and the bounds around them. "paper" is the plain
        network with two outputs, trained on the Tube loss alone; its intervals are much wider.
    n_members : int, default=1
        Networks in the ensemble. They train as one batched model, and their bounds are averaged.
    hidden_layer_sizes : tuple of int, default=(64, 64, 64)
        The units in each hidden layer, with SiLU between layers.
    max_steps : int or "auto", default="auto"
        The most gradient steps. "auto" is 50 times the square root of the number of rows, from
        200 to 30,000. Training stops early on held-out rows.
    batch_size : int, default=128
        Rows in each step.
    learning_rate : float, default=0.01
        For AdamW, with a cosine decay.
    device : str, default="auto"
        Where to train: "auto" takes a CUDA GPU if there is one. Prediction runs on the CPU, so a
        saved model loads anywhere.
    calibration : {"auto", "cross", "split", "none"}, default="auto"
        "auto" is "split" above 100 rows. "cross" trains five times as many networks, and covers
        several points too much.
    confidence_level, r, delta, limits, n_jobs, random_state
        As in `TubeRegressor`.
    """

    _kind = "neural"
    # The folds' average errs far less than each fold's network, so "cross" covers too much.
    _cross_up_to = 100

    def __init__(
        self,
        confidence_level: float = 0.9,
        *,
        preset: str = "default",
        n_members: int = 1,
        hidden_layer_sizes: tuple[int, ...] = (64, 64, 64),
        max_steps: int | str = "auto",
        batch_size: int = 128,
        learning_rate: float = 0.01,
        device: str = "auto",
        r: float | str = "auto",
        delta: float | str = 0.0,
        calibration: str = "auto",
        limits: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.confidence_level = confidence_level
        self.preset = preset
        self.n_members = n_members
        self.hidden_layer_sizes = hidden_layer_sizes
        self.max_steps = max_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.device = device
        self.r = r
        self.delta = delta
        self.calibration = calibration
        self.limits = limits
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _learn(
        self, sample: Sample, settings: LossSettings, rng: np.random.Generator, workers: Workers
    ) -> Learned:
        check_choice("preset", self.preset, _NETWORKS)
        if self.preset == "paper" and settings.r is None:
            # The plain network has no centre, so a rough model's residuals set its shift.
            rows = sample.rows.take(sample_of(np.arange(len(sample.rows)), 5000, rng))
            residuals = rows.y - rough_fit(rows, rows.y[:, None], rng)[:, 0]
            settings = settings._replace(
                r=constant_tube(residuals, settings.level, weight=rows.weight).r
            )
        return self._train(_NETWORKS[self.preset], sample, settings, rng, workers)

    def _train(
        self,
        kind: str,
        sample: Sample,
        settings: LossSettings,
        rng: np.random.Generator,
        workers: Workers,
    ) -> Learned:
        from tubeloss.learners.networks.mlp import NETWORK_LEVELS, MLPLearner
        from tubeloss.learners.networks.trainer import Schedule, choose_device

        steps = int(np.clip(50 * np.sqrt(len(sample.rows)), 200, 30_000))
        schedule = Schedule(
            steps if self.max_steps == "auto" else check_count("max_steps", self.max_steps),
            check_count("batch_size", self.batch_size),
            check_positive("learning_rate", self.learning_rate),
        )
        sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        hidden = tuple(check_count("hidden_layer_sizes", size) for size in sizes)
        members = check_count("n_members", self.n_members)
        learner = MLPLearner(kind, hidden, members, schedule, choose_device(self.device))
        folds = Folds.at_random(sample.fold_groups, rng)
        encoding, rows = fit_target_encoding(
            sample.rows, folds, sample.fold_groups, rng, NETWORK_LEVELS
        )
        learned = learner.fit(rows, folds, sample.method == "cross", settings, rng, workers)
        return with_encoding(encoding, learned)

    def _quicker(self) -> BaseTubeRegressor:
        steps = _QUICK_STEPS if self.max_steps == "auto" else min(int(self.max_steps), _QUICK_STEPS)
        return copy(self).set_params(n_members=1, max_steps=steps)

    def _import_stored_classes(self) -> None:
        import tubeloss.learners.networks.mlp  # noqa: F401
