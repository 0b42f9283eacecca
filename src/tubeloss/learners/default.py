"""The default learner: a centre, then bounds fitted to its held-out residuals."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tubeloss.data.folds import Folds
from tubeloss.data.rows import Rows
from tubeloss.learners.base import Learned
from tubeloss.learners.bounds.tube import Bounds, BoundsLearner
from tubeloss.learners.centre.ensemble import Centre, fit_centre
from tubeloss.learners.centre.log_transform import choose_log_transform
from tubeloss.learners.centre.member import CentreTask
from tubeloss.learners.target_encoding import fit_target_encoding, with_encoding
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.loss import Tube
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

logger = logging.getLogger(__name__)


@stored("default_model")
@dataclass(frozen=True)
class DefaultModel:
    centre: Centre
    bounds: Bounds

    @property
    def r(self) -> float:
        return self.bounds.r

    def predict(self, X: Floats, workers: Workers) -> Tube:
        return Tube(*workers.map_rows(self._predict_chunk, X).T)

    def _predict_chunk(self, X: Floats) -> Floats:
        return np.column_stack(self.bounds.predict(X, self.centre.predict(X)))


def fit_default_model(
    rows: Rows,
    folds: Folds,
    fold_groups: Ints,
    learner: BoundsLearner,
    rng: np.random.Generator,
    workers: Workers,
    train_remotely: Callable[..., str] | None = None,
) -> Learned:
    """``train_remotely`` trains the centre's trees on a cluster. It needs one holdout."""
    logger.info("Fitting the centre")
    target_encoding, rows = fit_target_encoding(rows, folds, fold_groups, rng)
    transform = choose_log_transform(rows, folds.training, rng)
    remote = partial(train_remotely, target_encoding, rows, transform) if train_remotely else None
    transformed, usable = replace(rows, y=transform.forward(rows.y)), rows.ordinary(folds.training)
    task = CentreTask(transformed, usable, folds, learner.plan, rng, workers, remote)
    centre, centred = fit_centre(task, transform)
    logger.info("Fitting the bounds")
    bounds, checked, tube = learner.fit(rows, centred, folds, rng, workers)
    return with_encoding(target_encoding, Learned(DefaultModel(centre, bounds), checked, tube))
