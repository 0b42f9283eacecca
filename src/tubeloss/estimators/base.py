"""What all table estimators share: encoding, calibration, intervals and saving."""

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tubeloss.estimators.common import TubeEstimator
from tubeloss.estimators.holdout import (
    HeldOut,
    calibration_method,
    check_held_out,
    check_row_count,
    recalibrate_delta,
    set_aside,
)
from tubeloss.estimators.sample import Features, Labelled, Sample, make_sample, take_rows
from tubeloss.learners.base import Aim, Learned, sample_of
from tubeloss.learners.plans import LARGE_TABLE
from tubeloss.maths.checks import Floats, Ints, check_level
from tubeloss.maths.loss import Tube
from tubeloss.parts.archive import stored
from tubeloss.parts.calibration import Calibrator, Limits, resolve_limits
from tubeloss.parts.fingerprint import Fingerprint, hash_rows
from tubeloss.parts.grid import Grid
from tubeloss.parts.inputs import as_frame, as_target, is_table
from tubeloss.parts.schema import Schema
from tubeloss.parts.target import Target
from tubeloss.parts.threads import Workers, start_workers

logger = logging.getLogger(__name__)


@stored("fitted")
@dataclass(frozen=True)
class Fitted:
    """Everything that `fit` learns."""

    schema: Schema
    target: Target
    fingerprint: Fingerprint
    model: Any
    level: float
    delta: float
    limits: Limits
    method: str
    n_rows: int
    calibrator: Calibrator | None
    held_out: HeldOut | None


class BaseTubeRegressor(RegressorMixin, TubeEstimator, ABC):  # type: ignore[misc]
    """A subclass stores its arguments, names its ``_kind`` and implements `_learn`."""

    _cross_up_to: ClassVar[int] = LARGE_TABLE
    # The encoded columns that tell one row from another.
    _identity: ClassVar[slice] = slice(None)
    calibration: str

    @abstractmethod
    def _learn(
        self, sample: Sample, aim: Aim, rng: np.random.Generator, workers: Workers
    ) -> Learned:
        """Fit raw bounds, in the standardised target's units."""

    def _raw_tube(self, model: Any, features: Features, workers: Workers) -> Tube:
        return model.predict(features.encoded, workers)

    def _infer_schema(self, frame: pd.DataFrame, is_named: bool) -> Schema:
        return Schema.infer(frame, is_named)

    def _encode(self, schema: Schema, frame: pd.DataFrame, rows: Ints | None = None) -> Floats:
        return schema.encode(frame, rows)

    def _most_rows(self, n_rows: int, method: str) -> int:
        """Return how many of the rows the learner can make use of."""
        return n_rows

    def _as_given(self, X: Any, schema: Schema) -> Any:
        """Return what the learner needs of ``X`` besides its encoding."""
        return None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit and calibrate the intervals.

        Parameters
        ----------
        X : array, pandas or polars frame of shape (n, features)
            Frames may hold categories, text labels, dates, durations and missing values.
        y : array-like of shape (n,)
        sample_weight : array-like of shape (n,), optional
            Weights steer the fit. Calibration counts each row once, so the promise is about
            rows and not about weight. A row of weight 0 is removed.
        groups : array-like of shape (n,), optional
            Rows of one group stay in one fold, so that coverage holds for new groups.
        """
        aim, rng = self._aim(), self._generator()
        data = Labelled.check(X, y, sample_weight, groups)
        method = calibration_method(self.calibration, len(data.y) > self._cross_up_to)
        limits = resolve_limits(self.limits, data.y.min())
        logger.info("Encoding the columns")
        schema = self._infer_schema(data.frame, is_table(X))
        sample, fingerprint = self._sample(data, schema, method, rng)
        sample, aside = set_aside(sample, rng)
        with start_workers(self.n_jobs) as workers:
            learned, delta = self._learn_with_delta(sample, aim, rng, workers)
            logger.info("Calibrating")
            if aside:
                scored, tube = aside, self._raw_tube(learned.model, aside.features, workers)
            else:
                scored, tube = sample.take(learned.rows), learned.tube
        tube = sample.target.restore(tube)
        calibrator = None
        if method != "none":
            calibrator = Calibrator.fit(scored.y, *tube[:3], limits, _grid(sample, learned))
        self.fitted_ = Fitted(
            schema=schema,
            target=sample.target,
            fingerprint=fingerprint,
            model=learned.model,
            level=aim.level,
            delta=delta,
            limits=limits,
            method=method,
            n_rows=len(data.y),
            calibrator=calibrator,
            held_out=check_held_out(scored, tube, calibrator, limits, aim.level),
        )
        return self

    def predict(self, X: Any) -> Floats:
        """Return each row's expected value. On very skewed data it can lie outside its interval."""
        return np.clip(self._tube(self._features(X)).mean, *self.fitted_.limits)

    def predict_interval(self, X: Any, confidence_level: float | None = None) -> Floats:
        """Return the lower and upper bounds, of shape (n, 2), at any level, without a refit."""
        level = self._usable_level(confidence_level)
        return self._interval(self._tube(self._features(X)), level)

    def predict_frame(self, X: Any, confidence_level: float | None = None) -> pd.DataFrame:
        """Return the columns ``prediction``, ``lower`` and ``upper``, with ``X``'s index."""
        level = self._usable_level(confidence_level)
        tube = self._tube(self._features(X))
        return pd.DataFrame(
            np.column_stack(
                [np.clip(tube.mean, *self.fitted_.limits), self._interval(tube, level)]
            ),
            columns=["prediction", "lower", "upper"],
            index=X.index if isinstance(X, pd.DataFrame) else None,
        )

    def conformalize(self, X: Any, y: Any) -> Self:
        """Replace the calibration with a split-conformal one on fresh rows."""
        features = self._features(X)
        values, _ = as_target(y, len(features.encoded))
        if self._recognises(features, values):
            raise ValueError(
                "These rows include training rows, on which errors are too small. "
                "conformalize needs rows that the model has never seen."
            )
        fitted = self.fitted_
        limits = resolve_limits(self.limits, min(fitted.target.lowest, values.min()))
        grid = fitted.calibrator.grid if fitted.calibrator else Grid()
        tube = self._tube(features)
        calibrator = Calibrator.fit(values, *tube[:3], limits, grid if grid.holds(values) else None)
        self.fitted_ = replace(
            fitted, limits=limits, method="fresh", calibrator=calibrator, held_out=None
        )
        return self

    def was_trained_on(self, X: Any, y: Any) -> bool:
        """Say whether these rows include a noticeable share of the rows given to `fit`."""
        features = self._features(X)
        return self._recognises(features, as_target(y, len(features.encoded))[0])

    @property
    def r_(self) -> float:
        """The shift that was used."""
        return float(self.fitted_.model.r)

    @property
    def delta_(self) -> float:
        """The width penalty that was used."""
        return self.fitted_.delta

    @property
    def held_out_(self) -> HeldOut | None:
        """Rows, coverage and mean width from `fit`'s own check, if it had enough rows for one."""
        return self.fitted_.held_out

    @property
    def n_features_in_(self) -> int:
        return len(self.fitted_.schema.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self.fitted_.schema.is_named:
            raise AttributeError("The model was fitted without column names.")
        return np.array(self.fitted_.schema.names, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def _sample(
        self, data: Labelled, schema: Schema, method: str, rng: np.random.Generator
    ) -> tuple[Sample, Fingerprint]:
        used = sample_of(np.arange(len(data.y)), self._most_rows(len(data.y), method), rng)
        given = self._as_given(data.X, schema)
        given = given if len(used) == len(data.y) else take_rows(given, used)
        features = Features(self._encode(schema, data.frame, used), given)
        return make_sample(data, used, features, schema.categorical, self._identity, method)

    def _learn_with_delta(
        self, sample: Sample, aim: Aim, rng: np.random.Generator, workers: Workers
    ) -> tuple[Learned, float]:
        seed = rng.integers(2**63)

        def learn(delta: float) -> Learned:
            # The same folds each time, so that only the penalty differs between tries.
            return self._learn(
                sample, aim._replace(delta=delta), np.random.default_rng(seed), workers
            )

        if self.delta == "auto":
            return recalibrate_delta(learn, sample.rows.y, aim.level)
        return learn(aim.delta), aim.delta

    def _interval_and_overlap(self, X: Any, y: Any, level: float) -> tuple[Floats, bool]:
        """`predict_interval` and `was_trained_on` from one encoding, which is slow for texts."""
        level, features = self._usable_level(level), self._features(X)
        is_training = self._recognises(features, as_target(y, len(features.encoded))[0])
        return self._interval(self._tube(features), level), is_training

    def _features(self, X: Any) -> Features:
        check_is_fitted(self)
        schema = self.fitted_.schema
        frame = schema.align(as_frame(X), is_table(X), type(self).__name__)
        return Features(self._encode(schema, frame), self._as_given(X, schema))

    def _tube(self, features: Features) -> Tube:
        with start_workers(self.n_jobs) as workers:
            return self.fitted_.target.restore(
                self._raw_tube(self.fitted_.model, features, workers)
            )

    def _usable_level(self, asked: float | None) -> float:
        check_is_fitted(self)
        fitted = self.fitted_
        level = check_level(self.confidence_level if asked is None else asked)
        if fitted.calibrator:
            check_row_count(fitted.method, len(fitted.calibrator.scores), fitted.n_rows, level)
        elif level != fitted.level:
            raise ValueError(
                f"With calibration='none' the bounds exist only at the trained level, "
                f"{fitted.level}. Refit, or call conformalize on fresh rows."
            )
        return level

    def _interval(self, tube: Tube, level: float) -> Floats:
        if self.fitted_.calibrator:
            return self.fitted_.calibrator.interval(*tube[:3], level)
        return np.clip(np.column_stack([tube.lower, tube.upper]), *self.fitted_.limits)

    def _recognises(self, features: Features, y: Floats) -> bool:
        _, hashes = hash_rows(
            features.encoded[:, self._identity], self.fitted_.target.standardise(y)
        )
        return self.fitted_.fingerprint.recognises(hashes)


def _grid(sample: Sample, learned: Learned) -> Grid:
    """Look at training rows only: split calibration's rows must not shape the intervals."""
    width = float(np.mean(learned.tube.upper - learned.tube.lower)) * sample.target.spread
    return Grid.find(sample.y, width)
