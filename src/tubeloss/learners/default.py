"""The default learner: a centre, then bounds fitted to its held-out residuals."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from tubeloss.data.folds import Folds
from tubeloss.data.rows import Rows
from tubeloss.data.spare import SpareRows
from tubeloss.learners.base import Learned
from tubeloss.learners.bounds.tube import Bounds, BoundsLearner
from tubeloss.learners.centre.ensemble import Centre, fit_centre
from tubeloss.learners.centre.log_transform import choose_log_transform
from tubeloss.learners.centre.member import CentreTask, Preparation, member_features
from tubeloss.learners.target_encoding import TargetEncoding, fit_target_encoding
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
    encoding: TargetEncoding | None

    @property
    def r(self) -> float:
        return self.bounds.r

    def predict(self, X: Floats, workers: Workers) -> Tube:
        return Tube(*workers.map_rows(self._predict_chunk, X).T)

    def _predict_chunk(self, X: Floats) -> Floats:
        features = member_features(self.encoding, X)
        centred = self.centre.predict(features)
        tube = self.bounds.predict(features[:, : -X.shape[1]] if self.encoding else X, centred)
        return np.column_stack(_stretched(tube, centred[:, 0], self.centre.stretch(centred)))


def fit_default_model(
    raw: Rows,
    folds: Folds,
    fold_groups: Ints,
    learner: BoundsLearner,
    rng: np.random.Generator,
    workers: Workers,
    spare: SpareRows | None = None,
) -> Learned:
    """``spare`` rows need ``folds`` to be one holdout."""
    logger.info("Fitting the centre")
    encoding, rows = fit_target_encoding(raw, folds, fold_groups, rng)
    transform = choose_log_transform(rows, folds.training, rng)
    task = CentreTask(
        rows=replace(rows, y=transform.forward(rows.y)),
        raw=raw,
        preparation=Preparation(encoding, transform, rows.categorical),
        usable=rows.ordinary(folds.training),
        folds=folds,
        fold_groups=fold_groups,
        plan=learner.plan,
        rng=rng,
        workers=workers,
        spare=spare,
    )
    centre, centred = fit_centre(task)
    logger.info("Fitting the bounds")
    # The bounds learn residuals divided by the centre's known stretch, and are multiplied by it
    # after.
    held, y, stretch = folds.held, rows.y.copy(), centre.stretch(centred)
    y[held] += (y[held] - centred[:, 0]) * (1 / stretch - 1)
    bounds, checked, tube = learner.fit(replace(rows, y=y), centred, folds, rng, workers)
    places = np.searchsorted(held, checked)
    tube = _stretched(tube, centred[places, 0], stretch[places])
    return Learned(DefaultModel(centre, bounds, encoding), checked, tube)


def _stretched(tube: Tube, centre: Floats, stretch: Floats) -> Tube:
    return Tube._make(line + (line - centre) * (stretch - 1) for line in tube)
