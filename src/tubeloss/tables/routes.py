"""A route: the model and calibration that serve one kind of row.

Every estimator has a main route. Rows of new entities, rows after the training period, and rows
that are both can have one of their own.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tubeloss.caching import cached_property
from tubeloss.calibration.calibrator import Calibrator
from tubeloss.calibration.forward import Drift
from tubeloss.calibration.held_out import HeldOut
from tubeloss.calibration.novelty import Allowance, Reserve
from tubeloss.calibration.quantiles import QuantileCalibrator
from tubeloss.data.columns import Column
from tubeloss.data.sample import Features
from tubeloss.data.schema import Schema
from tubeloss.data.support import NEW_BLANK, NEW_LABEL
from tubeloss.data.target import Target
from tubeloss.learners.distribution.model import Distribution
from tubeloss.learners.distribution.shape import Shape
from tubeloss.learners.imputation import Imputer
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.distributions import Distributions
from tubeloss.storage.records import stored
from tubeloss.tables.given import with_blanks_filled, with_novelty
from tubeloss.tables.shared_errors import SharedErrors
from tubeloss.tables.views import View
from tubeloss.threads import Workers

_CACHED_PATTERNS = 4096


@stored("predictor")
@dataclass(frozen=True)
class Predictor:
    """From encoded rows to uncalibrated bands and distributions, in the target's units."""

    model: Any
    distribution: Distribution
    target: Target
    view: View
    shape: Shape
    drift: Drift | None = None

    def bands(self, features: Features, workers: Workers) -> Bands:
        X = self.view.shown(features.encoded)
        # A user's own model needs `X` as it was given, besides the encoded matrix.
        inputs = replace(features, encoded=X) if hasattr(self.model, "takes_given") else X
        bands = self.distribution.bands(X, self.model.predict(inputs, workers))
        return self.with_drift(
            self.view.restored(bands, self.target, features.encoded), features.encoded
        )

    def bands_despite(
        self, novelty: Ints, features: Features, schema: Schema, workers: Workers
    ) -> Bands:
        """Return `bands` for rows that may have blanks where training had none.

        Those blanks get the column's middle value. A user's own model gets them as they are,
        unless it refuses them.
        """
        blank = np.flatnonzero((novelty == NEW_BLANK).any(axis=0))
        if len(blank) == 0:
            return self.bands(features, workers)
        encoded, places = features.encoded.copy(), schema.places[blank]
        encoded[:, places] = np.nan_to_num(encoded[:, places])
        if features.given is None:
            return self.bands(replace(features, encoded=encoded), workers)
        with suppress(Exception):  # Each library has errors of its own.
            return self.bands(replace(features, encoded=encoded), workers)
        return self.bands(
            Features(encoded, with_blanks_filled(features.given, blank, schema)), workers
        )

    def distributions(self, encoded: Floats, bands: Bands) -> Distributions:
        return self.shape.distributions(self.view.shown(encoded), bands)

    def with_drift(self, bands: Bands, encoded: Floats) -> Bands:
        return (
            self.drift.applied(bands, self.view.remoteness(encoded, bands)) if self.drift else bands
        )


class NoveltyCalibration(NamedTuple):
    """How a route serves the rows with one pattern of new labels and blanks.

    ``harder`` is as in `Route`, and ``labelled`` are the places of the columns with new labels.
    ``examples`` is how much it was measured on: so many labels if any are new, or else rows.
    """

    imputer: Imputer
    allowance: Allowance
    harder: Floats
    labelled: Ints
    examples: int


class Calibrators(NamedTuple):
    interval: Calibrator
    quantile: QuantileCalibrator


@stored("route")
@dataclass(frozen=True)
class Route:
    """A predictor with its calibration. Without a ``predictor`` it uses the main route's.

    ``harder`` holds the errors of a second, harder test, such as predicting later dates, and the
    wider of the two results is used. It has a sorted row of scores and one of deviates, both
    divided by `group_ratios`. Once updated, a route reads its intervals from quantiles, and has
    only the deviates.
    """

    predictor: Predictor | None
    calibrator: Calibrator | None
    quantiles: QuantileCalibrator | None
    shared_errors: SharedErrors | None
    held_out: HeldOut | None
    reserve: Reserve | None
    for_new_entities: bool = False
    for_later_rows: bool = False
    harder: Floats = field(default_factory=lambda: np.empty((2, 0)))

    @property
    def calibrators(self) -> Calibrators:
        assert self.calibrator
        assert self.quantiles
        return Calibrators(self.calibrator, self.quantiles)

    def score(self, y: Floats, bands: Bands, distributions: Distributions) -> Floats:
        """Return the rows' scores and their deviates, (2, rows)."""
        calibrator, quantiles = self.calibrators
        return np.array([calibrator.score(y, bands), quantiles.score(y, distributions)])

    def refit(
        self, scores: Floats, by: Column | None, labels: pd.Categorical | None, level: float
    ) -> "Route":
        """Calibrate on the result of `score`."""
        calibrator, quantiles = self.calibrators
        return replace(
            self,
            calibrator=calibrator.refit(scores[0], by, labels, level),
            quantiles=quantiles.refit(scores[1], by, labels, level),
        )

    def group_ratios(self, labels: pd.Categorical | None, level: float) -> Floats:
        """Return how much wider each row's group is than all rows, for scores and for deviates.

        The shape is (2, rows), or (2, 1) without groups.
        """
        if not self.calibrators.interval.reaches(level):
            return np.ones((2, 1))
        ratios = [np.atleast_1d(each.group_ratios(labels, level)) for each in self.calibrators]
        return np.array(np.broadcast_arrays(*ratios))

    @cached_property
    def _novelties(self) -> dict[bytes, NoveltyCalibration]:
        return {}

    def novelty(
        self, predictor: Predictor, pattern: Ints, schema: Schema, level: float, workers: Workers
    ) -> NoveltyCalibration:
        """Return the calibration for a pattern of novelty. It is made on first use."""
        if (found := self._novelties.get(pattern.tobytes())) is None:
            found = self.calibrate_novelty(predictor, pattern, schema, level, workers)[0]
            labels = [len(schema.used[i].levels) for i in np.flatnonzero(pattern == NEW_LABEL)]
            if labels:
                allowance = found.allowance.for_another_label(min(labels), level)
                found = found._replace(allowance=allowance)
            if len(self._novelties) < _CACHED_PATTERNS:
                self._novelties[pattern.tobytes()] = found
        return found

    def calibrate_novelty(
        self,
        predictor: Predictor,
        pattern: Ints,
        schema: Schema,
        level: float,
        workers: Workers,
    ) -> tuple[NoveltyCalibration, Bands, Floats]:
        """Give the reserve's rows the pattern's new labels and blanks, and calibrate on them.

        Their bands and targets are returned too.
        """
        reserve, calibrator = self.reserve, self.calibrator
        assert reserve
        assert calibrator
        columns = [column for column, kind in zip(schema.used, pattern, strict=True) if kind]
        unknown = np.concatenate([schema.places_of(column) for column in columns])
        imputer = Imputer.fit(
            reserve.encoded, schema.categorical, unknown[~schema.categorical[unknown]], unknown
        )
        index = reserve.like(pattern, schema)
        rows = Features(reserve.encoded, reserve.given).take(index)
        altered, own = imputed(rows, pattern, imputer, schema), reserve.novelty[index]
        if rows.given is not None:
            altered = replace(altered, given=with_novelty(rows.given, pattern, own, schema))
        usual = predictor.bands_despite(own, rows, schema, workers)
        bands = predictor.bands_despite(np.vstack([own, pattern]), altered, schema, workers)
        bands = reserve.as_if_held_out(index, usual, bands)
        # A user's own model may know what the novelty means, so its prediction is not moved.
        may_move = not getattr(predictor.model, "takes_given", False)
        allowance = Allowance.fit(reserve, index, usual.mean, bands, calibrator, level, may_move)
        bands, y = allowance.applied(bands), reserve.y[index]
        scores = self.score(y, bands, predictor.distributions(altered.encoded, bands))
        harder = np.sort(scores / reserve.group_ratios[:, index])
        labelled = schema.places[pattern == NEW_LABEL]
        examples = min([len(y), *(len(column.levels) for column in columns if column.levels)])
        return NoveltyCalibration(imputer, allowance, harder, labelled, examples), bands, y


def imputed(features: Features, pattern: Ints, imputer: Imputer, schema: Schema) -> Features:
    """Estimate the pattern's columns from the others, and mark its categories as unseen."""
    encoded = features.encoded.copy()
    encoded[:, imputer.places] = imputer.predict(encoded)
    for i in np.flatnonzero(pattern):
        if schema.used[i].kind == "category":
            encoded[:, schema.places[i]] = schema.used[i].unseen_code
    return replace(features, encoded=encoded)
