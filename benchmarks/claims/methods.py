"""Every method in the experiments, by name, with the same calibration and one thread."""

from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks.claims.networks import BaselineRegressor, paired
from tubeloss import KernelTubeRegressor, NeuralTubeRegressor
from tubeloss.data.folds import Folds
from tubeloss.learners.base import Learned
from tubeloss.learners.kernel.machine import KernelMachine
from tubeloss.maths.loss import Tube


@dataclass(frozen=True)
class KernelQuantile(KernelMachine):
    """One bound on the pinball loss, with the Tube machine's start, solver and penalties."""

    quantile: float = 0.5

    def start(self, residual, weight):
        return np.quantile(residual, [self.quantile]), np.array([self.quantile]), 0.5

    def slopes(self, y, bounds, r):
        return (y < bounds).astype(np.float32) - np.float32(self.quantile)


class KernelQuantileRegressor(KernelTubeRegressor):
    """Two separate kernel quantile fits."""

    def _learn(self, sample, settings, rng, workers):
        tail = (1 - settings.level) / 2
        fits = [self.fit_one(sample, settings, level, rng, workers) for level in (tail, 1 - tail)]
        return paired(*fits, sample.rows.X, workers)

    def fit_one(self, sample, settings, quantile, rng, workers):
        with patch(
            "tubeloss.tables.kernel.KernelMachine", partial(KernelQuantile, quantile=quantile)
        ):
            return KernelTubeRegressor._learn(self, sample, settings, rng, workers)


@dataclass(frozen=True)
class OneBound:
    function: object

    def predict(self, X, workers):
        return Tube(*[self.function(X)] * 4)


class LinearProgramRegressor(KernelQuantileRegressor):
    """Kernel quantile regression as the usual linear program.

    The Tube machine fits three penalties on five folds. This does so too, with an L1 penalty.
    """

    def fit_one(self, sample, settings, quantile, rng, workers):
        from sklearn.linear_model import QuantileRegressor
        from sklearn.metrics import make_scorer, mean_pinball_loss
        from sklearn.model_selection import GridSearchCV

        kernel = self._choose_kernel(sample.rows, np.arange(len(sample.rows)), rng)
        basis = kernel.basis()
        search = GridSearchCV(
            QuantileRegressor(quantile=quantile),
            {"alpha": [1e-4, 1e-3, 1e-2]},
            scoring=make_scorer(mean_pinball_loss, alpha=quantile, greater_is_better=False),
        ).fit(kernel(sample.rows.X) @ basis, sample.rows.y)
        model = OneBound(lambda X: search.predict(kernel(X) @ basis))
        return Learned(model, np.arange(len(sample.rows)), None)


class BoostedQuantileRegressor(KernelQuantileRegressor):
    """QRGB: two LightGBM quantile models, stopped early on a seventh of the rows."""

    def fit_one(self, sample, settings, quantile, rng, workers):
        import lightgbm

        rows = sample.rows
        train, held = Folds.at_random(sample.fold_groups, rng).splits(7)[0]
        booster = lightgbm.train(
            {"objective": "quantile", "alpha": quantile, "num_threads": 1, "verbose": -1},
            lightgbm.Dataset(rows.X[train], rows.y[train]),
            num_boost_round=500,
            valid_sets=[lightgbm.Dataset(rows.X[held], rows.y[held])],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        return Learned(OneBound(partial(booster.predict, num_threads=1)), held, None)


BASELINE_NETWORKS = ["QRNN", "two heads", "SQR", "RQR", "QD", "HTS", "MDN"]
PENALTIES = ["linear penalty", "quadratic penalty"]
METHODS = {
    "Tube": NeuralTubeRegressor,
    "Tube (paper)": partial(NeuralTubeRegressor, preset="paper"),
    "Tube (paper, delta)": partial(NeuralTubeRegressor, preset="paper", delta=0.005),
    **{name: partial(BaselineRegressor, preset=name) for name in BASELINE_NETWORKS + PENALTIES},
    "QRGB": BoostedQuantileRegressor,
    "kernel Tube": KernelTubeRegressor,
    "kernel quantiles": KernelQuantileRegressor,
    "kernel quantiles (LP)": LinearProgramRegressor,
}


def make(name, seed, **params):
    return METHODS[name](**{"random_state": seed, "n_jobs": 1, **params})
