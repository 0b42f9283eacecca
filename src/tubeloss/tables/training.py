"""How every table estimator is fitted: encode the rows, and fit a route for each kind of row."""

import logging
import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from tubeloss.calibration.forward import Forward
from tubeloss.calibration.held_out import calibration_method
from tubeloss.calibration.limits import resolve_limits
from tubeloss.data.sample import Labelled, Sample
from tubeloss.data.schema import Schema
from tubeloss.data.spare import SpareRows
from tubeloss.data.timeline import (
    TimeColumn,
    Timeline,
    find_timeline,
    time_parts,
    timelines,
    with_time_parts,
)
from tubeloss.estimator import TubeEstimator
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.learners.distribution.regression import TreeBooster
from tubeloss.learners.plans import LARGE_TABLE
from tubeloss.maths.checks import Ints
from tubeloss.maths.conformal import rows_needed
from tubeloss.tables.entities import Entities
from tubeloss.tables.fitted import Fitted
from tubeloss.tables.later import LaterRows
from tubeloss.tables.model import TableModel
from tubeloss.tables.new_entities import entity_routes
from tubeloss.tables.routes import Route
from tubeloss.tables.samples import Encoder, make_samples, support_of
from tubeloss.tables.trainer import Trainer
from tubeloss.tables.views import View
from tubeloss.threads import Workers, start_workers

logger = logging.getLogger(__name__)

_FEWEST_FOLD_ROWS = 30
_SHAPE_TREES = 30


class TableTraining(TableModel, TubeEstimator, ABC):
    _cross_up_to: ClassVar[int] = LARGE_TABLE
    calibration: str

    @abstractmethod
    def _learn(
        self, sample: Sample, settings: LossSettings, rng: np.random.Generator, workers: Workers
    ) -> Learned:
        """Fit raw bounds, in the standardised target's units."""

    def _infer_schema(self, frame: pd.DataFrame, is_named: bool, rows: Ints) -> Schema:
        return Schema.infer(frame, is_named, rows if len(rows) < len(frame) else slice(None))

    def _fold_groups(self, frame: pd.DataFrame) -> Ints | None:
        """Return groups of rows to keep in one fold, when `fit` is given none."""
        return None

    def _most_rows(self, data: Labelled, method: str) -> int:
        """Return how many of the rows the learner holds at once."""
        return len(data.y)

    def _spare_rows(
        self, data: Labelled, used: Ints, sample: Sample, aside: Sample | None
    ) -> SpareRows | None:
        """Return the other rows, if the learner can go on with them."""
        return None

    def _tree_booster(self, rng: np.random.Generator, workers: Workers) -> TreeBooster | None:
        """Return what boosts trees for the mean, if this estimator may load LightGBM."""
        return None

    def _fits_mean(self) -> bool:
        """Say whether the learner's mean may be corrected."""
        return True

    def _quicker(self) -> "TableTraining":
        """Return a cheaper estimator of the same kind, for the many fits of forward folds."""
        return self

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        calibrate_by: Any = None,
        time_col: TimeColumn = "auto",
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
        time_col : str, list of str, "auto" or None
            When each row happened: a column of dates or of years, or several columns such as
            ``["year", "month"]``. "auto" looks for either, and None turns this off. Models are
            trained on earlier rows and tested on later ones. If the table drifts, rows after the
            training period get a model and a calibration that are made for them.

        Returns
        -------
        self
        """
        settings, rng = self._loss_settings(), self._generator()
        data = Labelled.check(X, y, sample_weight, groups, calibrate_by)
        if data.groups is None:
            data = replace(data, groups=self._fold_groups(data.frame))
        method = calibration_method(self.calibration, len(data.y) > self._cross_up_to)
        if method == "none" and data.by:
            raise ValueError("calibrate_by cannot go with calibration='none'.")
        parts = time_parts(data.frame, time_col)

        def infer_schema(frame: pd.DataFrame, is_named: bool, rows: Ints) -> Schema:
            schema = self._infer_schema(frame, is_named, rows)
            return with_time_parts(schema, frame[list(parts.values())].iloc[rows], parts)

        with start_workers(self.n_jobs) as workers:
            logger.info("Encoding the columns")
            used = data.choose(self._most_rows(data, method), rng)
            encoder = Encoder(infer_schema, self._encode, self._as_given, self._identity)
            sample, aside, fingerprint = make_samples(data, used, encoder, method, rng)
            dates = timelines(sample, time_col, parts)
            support = support_of(sample)
            limits = resolve_limits(self.limits, sample.target.lowest)
            trees = _SHAPE_TREES // (3 if getattr(self, "preset", None) == "fast" else 1)
            trainer = Trainer(self, settings, limits, support, data.by, trees, rng, workers)
            spare = self._spare_rows(data, used, sample, aside)
            main = trainer.trial(replace(sample, spare=spare), View(), aside, self.delta == "auto")

            logger.info("Calibrating")
            # The further models follow the main one's choices.
            settings = settings._replace(delta=main.delta)
            trainer = replace(trainer, settings=settings)
            if not getattr(main.predictor.model, "takes_given", True):
                sample = replace(sample, given=None)
            # No interval within a floor covers a row below it, so calibration may drop the floor.
            lenient = replace(trainer, limits=resolve_limits(self.limits, data.y.min()))
            entities, routes = entity_routes(lenient, sample, main)
            forward, later = self._later_routes(trainer, sample, dates, entities, data.frame)
        self.fitted_ = Fitted(
            schema=sample.schema,
            target=sample.target,
            fingerprint=spare.widened(fingerprint) if spare else fingerprint,
            support=support,
            routes=routes + later,
            entities=entities,
            forward=forward,
            level=settings.level,
            delta=main.delta,
            limits=limits,
            method=method,
            n_rows=len(data.y),
        )
        return self

    def _later_routes(
        self,
        trainer: Trainer,
        sample: Sample,
        dates: list[Timeline],
        entities: Entities | None,
        frame: pd.DataFrame,
    ) -> tuple[Forward | None, list[Route]]:
        fewest = max(_FEWEST_FOLD_ROWS, 2 * rows_needed(trainer.settings.level))
        timeline = find_timeline(dates, sample, fewest)
        if timeline is None or sample.method == "none":
            return None, []
        quick = replace(trainer, estimator=self._quicker(), shape_trees=0)
        try:
            forward, routes = LaterRows(trainer, quick, timeline, entities).fit(sample, fewest)
        except ValueError as error:  # A user's own model may refuse a category that comes late.
            if sample.given is None:
                raise
            message = f"Coverage could not be checked forward in time ({error})"
            warnings.warn(f"{message}. time_col=None skips that check.", stacklevel=3)
            return None, []
        return forward and forward.ending_with(timeline.column, timeline.dates(frame)), routes
