"""A route: the model and calibration that serve one kind of row.

Every estimator has a main route. Rows of new entities, rows after the training period, and rows
that are both can have one of their own.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tubeloss.calibration.calibrator import Calibrator
from tubeloss.calibration.forward import Drift
from tubeloss.calibration.held_out import HeldOut
from tubeloss.calibration.novelty import Allowance, Reserve
from tubeloss.data.sample import Features
from tubeloss.data.schema import Schema
from tubeloss.data.support import NEW_BLANK, NEW_LABEL
from tubeloss.data.target import Target
from tubeloss.learners.distribution.model import Distribution
from tubeloss.learners.imputation import Imputer
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored
from tubeloss.tables.given import with_cells_of, with_numbers_of
from tubeloss.tables.views import View
from tubeloss.tables.wrapped import WrappedTube
from tubeloss.threads import Workers

_CACHED_PATTERNS = 4096


@stored("predictor")
@dataclass(frozen=True)
class Predictor:
    """From encoded rows to uncalibrated bands, in the target's units."""

    model: Any
    distribution: Distribution
    target: Target
    view: View
    drift: Drift | None = None

    def bands(self, features: Features, workers: Workers) -> Bands:
        X = self.view.shown(features.encoded)
        inputs = replace(features, encoded=X) if isinstance(self.model, WrappedTube) else X
        bands = self.distribution.bands(X, self.model.predict(inputs, workers))
        return self.with_drift(
            self.view.restored(bands, self.target, features.encoded), features.encoded
        )

    def with_drift(self, bands: Bands, encoded: Floats) -> Bands:
        return (
            self.drift.applied(bands, self.view.remoteness(encoded, bands)) if self.drift else bands
        )


@stored("route")
@dataclass(frozen=True)
class Route:
    """Without a ``predictor`` it uses the main route's.

    ``harder_scores`` come from a harder test than the calibrator's, such as forward folds. The
    wider result counts. They are in units of `Calibrator.group_ratios`.
    """

    predictor: Predictor | None
    calibrator: Calibrator | None
    held_out: HeldOut | None
    reserve: Reserve | None
    for_new_entities: bool = False
    for_later_rows: bool = False
    harder_scores: Floats = field(default_factory=lambda: np.empty(0))

    @cached_property
    def _allowances(self) -> dict[bytes, tuple[Imputer, Allowance]]:
        return {}

    def novel_bands(
        self,
        predictor: Predictor,
        features: Features,
        pattern: Ints,
        schema: Schema,
        level: float,
        workers: Workers,
    ) -> tuple[Bands, Floats]:
        """Return the bands and harder scores of rows that share a pattern of novelty."""
        if (found := self._allowances.get(pattern.tobytes())) is None:
            imputer, allowance, *_ = self.calibrate_novelty(
                predictor, pattern, features, schema, level, workers
            )
            labels = [
                len(c.levels)
                for c, kind in zip(schema.used, pattern, strict=True)
                if kind == NEW_LABEL
            ]
            found = (
                imputer,
                allowance.for_another_label(min(labels), level) if labels else allowance,
            )
            if len(self._allowances) < _CACHED_PATTERNS:
                self._allowances[pattern.tobytes()] = found
        imputer, allowance = found
        bands = predictor.bands(_imputed(features, pattern, imputer, schema), workers)
        return allowance.applied(bands), allowance.scores

    def calibrate_novelty(
        self,
        predictor: Predictor,
        pattern: Ints,
        example: Features | None,
        schema: Schema,
        level: float,
        workers: Workers,
    ) -> tuple[Imputer, Allowance, Bands, Floats]:
        """Give the reserve's rows the pattern, and also return their bands and targets.

        A user's own model gets ``example``'s new labels.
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
        rows = with_medians(rows, reserve.novelty[index], schema)
        altered = _imputed(rows, pattern, imputer, schema)
        if example and rows.given is not None:
            kept = reserve.novelty[index] == NEW_LABEL
            altered = replace(
                altered, given=with_cells_of(altered.given, example.given, pattern, kept, schema)
            )
        usual, bands = (predictor.bands(each, workers) for each in (rows, altered))
        bands = reserve.as_if_held_out(index, usual, bands)
        allowance = Allowance.fit(reserve, index, usual.mean, bands, calibrator, level)
        return imputer, allowance, allowance.applied(bands), reserve.y[index]


def with_medians(features: Features, novelty: Ints, schema: Schema) -> Features:
    """Fill new blanks with the simplest stand-in, so that any model can take the rows."""
    blank = np.flatnonzero((novelty == NEW_BLANK).any(axis=0))
    if len(blank) == 0:
        return features
    encoded, places = features.encoded.copy(), schema.places[blank]
    encoded[:, places] = np.nan_to_num(encoded[:, places])
    return replace(
        features, encoded=encoded, given=with_numbers_of(features.given, encoded, blank, schema)
    )


def _imputed(features: Features, pattern: Ints, imputer: Imputer, schema: Schema) -> Features:
    encoded, columns = features.encoded.copy(), np.flatnonzero(pattern)
    encoded[:, imputer.places] = imputer.predict(encoded)
    for i in columns:
        if schema.used[i].kind == "category":
            encoded[:, schema.places[i]] = schema.used[i].unseen_code
    return replace(
        features, encoded=encoded, given=with_numbers_of(features.given, encoded, columns, schema)
    )
