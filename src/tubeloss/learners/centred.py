"""The default learner: a centre, then bounds fitted to its held-out residuals."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tubeloss.learners.base import Learned, Rows
from tubeloss.learners.bounds import Bounds, BoundsLearner
from tubeloss.learners.centre import Centre, fit_centre
from tubeloss.learners.levels import LevelMeans, encode_levels
from tubeloss.learners.objectives import CentreLoss
from tubeloss.learners.trees import Job
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.loss import Tube
from tubeloss.parts.archive import stored
from tubeloss.parts.folds import Folds
from tubeloss.parts.threads import Workers

logger = logging.getLogger(__name__)


@stored("centred_tube")
@dataclass(frozen=True)
class CentredTube:
    centre: Centre
    bounds: Bounds
    levels: LevelMeans | None = None

    @property
    def r(self) -> float:
        return self.bounds.r

    def predict(self, X: Floats, workers: Workers) -> Tube:
        return Tube(*workers.map_rows(self._predict_chunk, X).T)

    def _predict_chunk(self, X: Floats) -> Floats:
        X = self.levels.apply(X) if self.levels else X
        return np.column_stack(self.bounds.predict(X, self.centre.predict(X)))


def fit_centred_tube(
    rows: Rows,
    folds: Folds,
    groups: Ints,
    learner: BoundsLearner,
    rng: np.random.Generator,
    workers: Workers,
    elsewhere: Callable[[LevelMeans | None, Rows, CentreLoss, Job, Ints], str] | None = None,
) -> Learned:
    """``elsewhere`` trains the centre's trees on further rows of its own. It needs one holdout."""
    logger.info("Fitting the centre")
    levels, rows = encode_levels(rows, folds, groups, rng)
    remote = partial(elsewhere, levels, rows) if elsewhere else None
    centre, centred = fit_centre(rows, folds, learner.plan, rng, workers, remote)
    logger.info("Fitting the bounds")
    bounds, checked, tube = learner.fit(rows, centred, folds, rng, workers)
    return Learned(CentredTube(centre, bounds, levels), checked, tube)
