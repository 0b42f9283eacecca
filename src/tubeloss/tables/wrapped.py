"""A user's own point model as the centre of the tube."""

import logging
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import config_context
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
from tubeloss.tables.given import NumericTable
from tubeloss.threads import Workers

logger = logging.getLogger(__name__)

_FOLDS = 5


@stored("point_model")
@dataclass(frozen=True)
class PointModel:
    """A fitted estimator. It is given numbers from its ``encoding``, or else the user's ``X``."""

    estimator: Any
    encoding: NumericTable | Embedding | None = None

    def inputs(self, features: Features) -> Any:
        return self.encoding.transform(features.encoded) if self.encoding else features.given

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

    @property
    def takes_given(self) -> bool:
        return self.members[0].encoding is None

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
        members, centre = _cross_fit(template, sample, folds, workers)
    logger.info("Fitting the bounds")
    centred = sample.target.standardise(centre[folds.held])[:, None]
    bounds, checked, tube = learner.fit(sample.rows, centred, folds, rng, workers)
    if is_frozen:  # Used as it is: its predictions are not corrected.
        bounds = replace(bounds, mean=0.0)
    return Learned(WrappedTube(members, sample.target, bounds), checked, tube)


def _seeded_clone(estimator: Any, seed: int, threads: int) -> Any:
    """Fill in the seeds and thread counts that the user left open."""
    template = _clone(estimator)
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


def _clone(estimator: Any) -> Any:
    try:
        return clone(estimator)
    except RuntimeError:  # scikit-learn refuses one that copies its arguments, as CatBoost does.
        return deepcopy(estimator)


def _cross_fit(
    template: Any, sample: Sample, folds: Folds, workers: Workers
) -> tuple[list[PointModel], Floats]:
    """Fit a clone on each fold of the user's ``X`` or, if any refuses that, of its encoding."""
    from sklearn.compose import ColumnTransformer  # Late, as every command would wait for it.

    def fit_folds(encoding: NumericTable | None) -> tuple[list[PointModel], Floats]:
        members, centre = [], np.zeros(len(sample.rows))
        for train, held in folds.splits(_FOLDS):
            members.append(PointModel(_clone(template), encoding))
            _fit_member(members[-1], sample.take(train), workers)
            centre[held] = members[-1].predict(sample.features.take(held), workers)
        return members, centre

    encode = partial(NumericTable.fit, sample.schema, sample.rows.X)
    if sample.given is None:
        return fit_folds(encode())
    try:
        return fit_folds(None)
    except Exception as refusal:  # Each library has errors of its own.
        # An estimator that picks its own columns would pick the wrong ones from the encoding.
        if not any(
            isinstance(p, ColumnTransformer) for p in [template, *template.get_params().values()]
        ):
            with suppress(Exception):
                return fit_folds(encode())
        raise refusal


def _fit_member(member: PointModel, sample: Sample, workers: Workers) -> None:
    weight = sample.rows.weight
    weights = {_weight_argument(member.estimator): weight} if np.ptp(weight) else {}
    # Without routing, weights reach the last step whether or not it has asked for them.
    with threadpool_limits(workers.count), config_context(enable_metadata_routing=False):
        member.estimator.fit(member.inputs(sample.features), sample.y, **weights)


def _weight_argument(estimator: Any) -> str:
    if hasattr(estimator, "steps"):  # A pipeline.
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    if hasattr(estimator, "refit"):  # A search, which hands its arguments on.
        return _weight_argument(estimator.estimator)
    return "sample_weight"
