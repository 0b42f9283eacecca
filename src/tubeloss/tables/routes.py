"""A route: the model and calibration that serve one kind of row.

Every estimator has a main route. Rows of new entities, rows after the training period, and rows
that are both can have one of their own.
"""

from contextlib import suppress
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
from tubeloss.tables.given import with_blanks_filled, with_novelty
from tubeloss.tables.views import View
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
        # Only a user's own model needs more than the matrix.
        inputs = replace(features, encoded=X) if hasattr(self.model, "takes_given") else X
        bands = self.distribution.bands(X, self.model.predict(inputs, workers))
        return self.with_drift(
            self.view.restored(bands, self.target, features.encoded), features.encoded
        )

    def bands_despite(
        self, novelty: Ints, features: Features, schema: Schema, workers: Workers
    ) -> Bands:
        """Return the bands of rows that may have new blanks. Those get the simplest stand-in.

        A user's own model gets its blanks as they are, unless it refuses them.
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
                predictor, pattern, schema, level, workers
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
        imputed = _imputed(features, pattern, imputer, schema)
        bands = predictor.bands_despite(pattern[None], imputed, schema, workers)
        return allowance.applied(bands), allowance.scores

    def calibrate_novelty(
        self,
        predictor: Predictor,
        pattern: Ints,
        schema: Schema,
        level: float,
        workers: Workers,
    ) -> tuple[Imputer, Allowance, Bands, Floats]:
        """Give the reserve's rows the pattern, and also return their bands and targets."""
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
        altered, own = _imputed(rows, pattern, imputer, schema), reserve.novelty[index]
        if rows.given is not None:
            altered = replace(altered, given=with_novelty(rows.given, pattern, own, schema))
        usual = predictor.bands_despite(own, rows, schema, workers)
        bands = predictor.bands_despite(np.vstack([own, pattern]), altered, schema, workers)
        bands = reserve.as_if_held_out(index, usual, bands)
        # A user's own model may know what the novelty means, so its prediction is not moved.
        may_move = not getattr(predictor.model, "takes_given", False)
        allowance = Allowance.fit(reserve, index, usual.mean, bands, calibrator, level, may_move)
        return imputer, allowance, allowance.applied(bands), reserve.y[index]


def _imputed(features: Features, pattern: Ints, imputer: Imputer, schema: Schema) -> Features:
    encoded = features.encoded.copy()
    encoded[:, imputer.places] = imputer.predict(encoded)
    for i in np.flatnonzero(pattern):
        if schema.used[i].kind == "category":
            encoded[:, schema.places[i]] = schema.used[i].unseen_code
    return replace(features, encoded=encoded)
