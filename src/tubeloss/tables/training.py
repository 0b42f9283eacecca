"""How every table estimator is fitted: encode, learn, calibrate, and check forward in time."""

import logging
import warnings
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from tubeloss.calibration.calibrator import Limits, resolve_limits
from tubeloss.calibration.forward import Forward, falls_short, split_in_time, time_columns
from tubeloss.calibration.grid import Grid
from tubeloss.calibration.held_out import Calibrated, calibration_method, check_held_out, set_aside
from tubeloss.data.columns import Column
from tubeloss.data.fingerprint import Fingerprint
from tubeloss.data.inputs import is_table
from tubeloss.data.sample import Features, Labelled, Sample, make_sample, take_rows
from tubeloss.data.schema import Schema
from tubeloss.data.support import Support
from tubeloss.estimator import TubeEstimator
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.learners.plans import LARGE_TABLE
from tubeloss.learners.width_penalty import recalibrate_delta
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.conformal import rows_needed
from tubeloss.maths.loss import Tube
from tubeloss.tables.fitted import Fitted
from tubeloss.threads import Workers, start_workers

logger = logging.getLogger(__name__)


class _Trial(NamedTuple):
    """A learner's model, with the rows that it never saw and its tubes for them."""

    model: Any
    delta: float
    scored: Sample
    tube: Tube
    grid: Grid

    def calibrated(self, limits: Limits, by: Column | None, level: float) -> Calibrated:
        scored = self.scored
        return Calibrated.fit(
            scored.y, self.tube, limits, self.grid, by, scored.calibration_group, level
        )


class TableTraining(TubeEstimator, ABC):
    _cross_up_to: ClassVar[int] = LARGE_TABLE
    # The encoded columns that tell one row from another.
    _identity: ClassVar[slice] = slice(None)
    calibration: str
    fitted_: Fitted

    @abstractmethod
    def _learn(
        self, sample: Sample, settings: LossSettings, rng: np.random.Generator, workers: Workers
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

    def _local_estimator(self) -> "TableTraining":
        """Return the estimator that is fitted on the earlier rows of a dated table."""
        return self

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        calibrate_by: Any = None,
        time_col: str | None = "auto",
    ) -> Self:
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
        calibrate_by : column name or named series, optional
            Each group in this column gets the level, and not only all rows together. A series
            is not learned from; rows to predict must then have a column of its name.
        time_col : str, "auto" or None
            The date column along which coverage is checked, by a second fit on the earlier
            rows. If it falls short, later rows get a calibration made on that check.
        """
        settings, rng = self._loss_settings(), self._generator()
        data = Labelled.check(X, y, sample_weight, groups, calibrate_by)
        method = calibration_method(self.calibration, len(data.y) > self._cross_up_to)
        if method == "none" and data.by:
            raise ValueError("calibrate_by cannot go with calibration='none'.")
        limits = resolve_limits(self.limits, data.y.min())
        logger.info("Encoding the columns")
        schema = self._infer_schema(data.frame, is_table(X))
        dates = time_columns(schema, time_col)
        sample, fingerprint = self._sample(data, schema, method, rng)
        support = Support.of(schema, sample.rows.X)
        in_time = split_in_time(dates, schema, sample, settings.level) if method != "none" else None
        # Without dates the sample is let go once it is split, which a large table's memory needs.
        whole = sample if in_time else None
        sample, aside = set_aside(sample, rng)
        with start_workers(self.n_jobs) as workers:
            trial = self._try(sample, aside, settings, rng, workers)
            logger.info("Calibrating")
            result = None if method == "none" else trial.calibrated(limits, data.by, settings.level)
            forward = None
            if whole and in_time:
                settings = settings._replace(delta=trial.delta)
                forward = self._local_estimator()._check_forward(
                    data, whole, in_time, limits, settings, rng, workers
                )
        self.fitted_ = Fitted(
            schema=schema,
            target=sample.target,
            fingerprint=fingerprint,
            model=trial.model,
            level=settings.level,
            delta=trial.delta,
            limits=limits,
            method=method,
            n_rows=len(data.y),
            calibrator=result.calibrator if result else None,
            held_out=check_held_out(trial.scored, trial.tube, result, limits, settings.level),
            calibration_groups=result.calibration_groups if result else None,
            forward=forward,
            support=support,
        )
        return self

    def _sample(
        self, data: Labelled, schema: Schema, method: str, rng: np.random.Generator
    ) -> tuple[Sample, Fingerprint]:
        used = data.choose(self._most_rows(len(data.y), method), rng)
        given = self._as_given(data.X, schema)
        given = given if len(used) == len(data.y) else take_rows(given, used)
        features = Features(self._encode(schema, data.frame, used), given)
        return make_sample(data, used, features, schema.categorical, self._identity, method)

    def _try(
        self,
        sample: Sample,
        aside: Sample | None,
        settings: LossSettings,
        rng: np.random.Generator,
        workers: Workers,
        may_choose_delta: bool = True,
    ) -> _Trial:
        seed = rng.integers(2**63)

        def learn(delta: float) -> Learned:
            # The same folds each time, so that only the penalty differs between tries.
            own_rng = np.random.default_rng(seed)
            return self._learn(sample, settings._replace(delta=delta), own_rng, workers)

        if self.delta == "auto" and may_choose_delta:
            learned, delta = recalibrate_delta(learn, sample.rows.y, settings.level)
        else:
            learned, delta = learn(settings.delta), settings.delta
        tube = self._raw_tube(learned.model, aside.features, workers) if aside else learned.tube
        # Only training rows set the grid: split calibration's must not shape the intervals.
        width = float(np.mean(learned.tube.upper - learned.tube.lower)) * sample.target.spread
        scored, grid = aside or sample.take(learned.rows), Grid.find(sample.y, width)
        return _Trial(learned.model, delta, scored, sample.target.restore(tube), grid)

    def _check_forward(
        self,
        data: Labelled,
        sample: Sample,
        in_time: tuple[Column, Ints, Ints],
        limits: Limits,
        settings: LossSettings,
        rng: np.random.Generator,
        workers: Workers,
    ) -> Forward | None:
        """Do on the table's own past what the user will do: fit, then predict later rows."""
        logger.info("Checking forward in time")
        column, early, late = in_time[0], sample.take(in_time[1]), sample.take(in_time[2])
        try:
            trial = self._try(
                *set_aside(early, rng), settings, rng, workers, may_choose_delta=False
            )
            tube = sample.target.restore(self._raw_tube(trial.model, late.features, workers))
        except ValueError as error:  # A user's own model may refuse a category that comes late.
            message = f"Coverage could not be checked forward in time ({error})"
            warnings.warn(f"{message}. time_col=None skips that check.", stacklevel=3)
            return None
        if len(trial.scored.y) < rows_needed(settings.level):
            return None
        result = trial.calibrated(limits, data.by, settings.level)
        scores = result.calibrator.score(late.y, *tube[:3])
        covered = np.abs(scores) <= result.factors(late.calibration_group, settings.level)
        scores /= result.group_ratios(late.calibration_group, settings.level)
        is_short = falls_short(covered, settings.level, len(trial.scored.y))
        return Forward.of(column, data.frame[column.name], covered, scores if is_short else None)
