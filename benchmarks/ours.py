"""tubeloss's presets, and the ablations that show what the Tube loss itself adds."""

from functools import partial

import numpy as np

from benchmarks.protocol import LEVEL, THREADS
from tubeloss import TubeRegressor
from tubeloss.learners.bounds import BoundsLearner
from tubeloss.learners.objectives import TubeHalves
from tubeloss.maths.shift import ConstantTube


class PinballHalves(TubeHalves):
    """The same two log half-widths, boosted on the pinball loss at equal tails."""

    def slopes(self, y, lower, upper):
        tail = (1 - self.level) / 2
        return (y < lower) - tail, tail - (y > upper)

    def curvature(self, y):
        return np.full((len(y), 2), 0.5)


class PinballBounds(BoundsLearner):
    def constant_tube(self, standard, weight):
        tail = (1 - self.aim.level) / 2
        return ConstantTube(*np.quantile(standard, [tail, 0.5, 1 - tail]), r=0.5)

    def objective(self, y, halves, scale, weight):
        return PinballHalves(y, halves, scale, weight, self.aim.level, 0.0)


class PinballRegressor(TubeRegressor):
    def _bounds_learner(self, aim, plan):
        return PinballBounds(aim, plan)


def fit_and_predict(cls, X, y, X_test, seed, **params):
    model = cls(LEVEL, n_jobs=THREADS, random_state=seed, **params)
    return model.fit(X, y).predict_interval(X_test)


OURS = {
    "tubeloss": partial(fit_and_predict, TubeRegressor),
    "tubeloss fast": partial(fit_and_predict, TubeRegressor, preset="fast"),
}
ABLATIONS = {
    "pinball bounds": partial(fit_and_predict, PinballRegressor),
    "r=0.5": partial(fit_and_predict, TubeRegressor, r=0.5),
}
