"""tubeloss's presets, and the ablations that show what the Tube loss itself adds."""

from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks.protocol import LEVEL, THREADS
from tubeloss import TubeRegressor
from tubeloss.learners.bounds import tube
from tubeloss.learners.objectives import TubeHalves
from tubeloss.maths.shift import ConstantTube


class PinballHalves(TubeHalves):
    """The same two log half-widths, boosted on the pinball loss at equal tails."""

    def slopes(self, y, lower, upper):
        tail = (1 - self.level) / 2
        return (y < lower) - tail, tail - (y > upper)

    def curvature(self, y):
        return np.full((len(y), 2), 0.5)


def equal_tails(sample, level, *_):
    tail = (1 - level) / 2
    return ConstantTube(*np.quantile(sample, [tail, 0.5, 1 - tail]), r=0.5)


def fit_and_predict(X, y, X_test, seed, **params):
    model = TubeRegressor(LEVEL, n_jobs=THREADS, random_state=seed, **params)
    return model.fit(X, y).predict_interval(X_test)


def with_pinball_bounds(*arguments):
    with patch.multiple(tube, constant_tube=equal_tails, TubeHalves=PinballHalves):
        return fit_and_predict(*arguments)


OURS = {"tubeloss": fit_and_predict, "tubeloss fast": partial(fit_and_predict, preset="fast")}
ABLATIONS = {"pinball bounds": with_pinball_bounds, "r=0.5": partial(fit_and_predict, r=0.5)}
