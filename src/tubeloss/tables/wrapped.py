"""A user's own point model as the centre of the tube."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from threadpoolctl import threadpool_limits

from tubeloss.data.folds import Folds
from tubeloss.data.rows import new_seed
from tubeloss.data.sample import Features, Sample
from tubeloss.data.target import Target
from tubeloss.learners.base import Learned
from tubeloss.learners.bounds.tube import Bounds, BoundsLearner
from tubeloss.learners.embedding import Embedding
from tubeloss.maths.checks import Floats, Ints, as_vectors
from tubeloss.maths.loss import Tube
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

logger = logging.getLogger(__name__)


@stored("point_model")
@dataclass(frozen=True)
class PointModel:
    """A fitted estimator. With an embedding, it takes that and not the features as given."""

    estimator: Any
    embedding: Embedding | None = None

    def inputs(self, features: Features) -> Any:
        return self.embedding.transform(features.encoded) if self.embedding else features.given

    def predict(self, features: Features, workers: Workers) -> Floats:
        with threadpool_limits(workers.count):
            (prediction,) = as_vectors(prediction=self.estimator.predict(self.inputs(features)))
        return prediction


@stored("wrapped_tube")
@dataclass(frozen=True)
class WrappedTube:
    members: list[PointModel]
    target: Target
    bounds: Bounds

    @property
    def r(self) -> float:
        return self.bounds.r

    def predict(self, features: Features, workers: Workers) -> Tube:
        if len(features.encoded) == 0:
            return Tube(*np.empty((4, 0)))
        centre = np.mean([member.predict(features, workers) for member in self.members], axis=0)
        centred = self.target.standardise(centre)[:, None]

        def around(index: Ints) -> Floats:
            return np.column_stack(self.bounds.predict(features.encoded[index], centred[index]))

        return Tube(*workers.map_rows(around, np.arange(len(centre))).T)


def fit_wrapped_tube(
    estimator: Any,
    sample: Sample,
    folds: Folds,
    learner: BoundsLearner,
    rng: np.random.Generator,
    workers: Workers,
) -> Learned:
    features = sample.features
    is_frozen = isinstance(estimator, FrozenEstimator)
    logger.info("Fitting the centre")
    if is_frozen:
        members = [PointModel(estimator)]
        centre = members[0].predict(features, workers)
    else:
        template = _seeded_clone(estimator, new_seed(rng), workers.count)
        members, centre = [], np.zeros(len(sample.rows))
        for train, held in folds.splits(5):
            members.append(_fit_member(template, sample.take(train), workers))
            centre[held] = members[-1].predict(features.take(held), workers)
    logger.info("Fitting the bounds")
    centred = sample.target.standardise(centre[folds.held])[:, None]
    bounds, checked, tube = learner.fit(sample.rows, centred, folds, rng, workers)
    if is_frozen:  # Used as it is: its predictions are not corrected.
        bounds = replace(bounds, mean=0.0)
    return Learned(WrappedTube(members, sample.target, bounds), checked, tube)


def _seeded_clone(estimator: Any, seed: int, threads: int) -> Any:
    """Fill in the seeds and thread counts that the user left open."""
    template = clone(estimator)
    params = template.get_params()
    for name, value in params.items():
        owner, _, key = name.rpartition("__")
        if key == "random_state" and value is None:
            template.set_params(**{name: seed})
        # LightGBM and XGBoost read None as every core; scikit-learn reads it as one.
        is_sklearn = type(params.get(owner, template)).__module__.startswith("sklearn.")
        if key == "n_jobs" and (value == -1 or (value is None and not is_sklearn)):
            template.set_params(**{name: threads})
    return template


def _fit_member(template: Any, sample: Sample, workers: Workers) -> PointModel:
    rows = sample.rows
    features, y = sample.features, sample.y
    weights = {} if np.ptp(rows.weight) == 0 else {_weight_argument(template): rows.weight}

    def fit(member: PointModel) -> PointModel:
        with threadpool_limits(workers.count):
            member.estimator.fit(member.inputs(features), y, **weights)
        return member

    try:
        return fit(PointModel(clone(template)))
    except (ValueError, TypeError):
        from sklearn.compose import ColumnTransformer  # Late, as every command would wait for it.

        # An estimator that picks its own columns would pick the wrong ones from the encoding.
        parts = [template, *template.get_params().values()]
        if any(isinstance(part, ColumnTransformer) for part in parts):
            raise
        # Most estimators refuse text, dates or gaps, and do take their encoding.
        return fit(PointModel(clone(template), Embedding.fit(rows.X, rows.categorical)))


def _weight_argument(estimator: Any) -> str:
    if hasattr(estimator, "steps"):  # A pipeline.
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    return "sample_weight"
