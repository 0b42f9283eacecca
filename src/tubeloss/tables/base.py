"""What all table estimators offer once they are fitted: predictions, intervals and checks."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from tubeloss.calibration.calibrator import Side
from tubeloss.calibration.forward import Forward
from tubeloss.calibration.held_out import HeldOut
from tubeloss.calibration.limits import resolve_limits
from tubeloss.data.fingerprint import Fingerprint
from tubeloss.data.groups import as_calibration_groups
from tubeloss.data.inputs import as_target
from tubeloss.data.sample import Features
from tubeloss.maths.checks import Floats
from tubeloss.tables.decisions import TableDecisions
from tubeloss.tables.fitted import Summary, held_out_when_new
from tubeloss.tables.fresh import recalibrated
from tubeloss.tables.monitoring import TableMonitoring
from tubeloss.tables.updating import updated
from tubeloss.threads import Workers, start_workers


class BaseTubeRegressor(RegressorMixin, TableDecisions, TableMonitoring):  # type: ignore[misc]
    """A subclass stores its arguments, names its ``_kind`` and implements `_learn`."""

    def predict_frame(
        self,
        X: Any,
        confidence_level: float | Iterable[float] | None = None,
        side: Side = "both",
        flag_far: bool = False,
    ) -> pd.DataFrame:
        """Return the columns ``prediction``, ``lower`` and ``upper``, with ``X``'s index.

        Parameters
        ----------
        confidence_level : float or list of float, optional
            A list gives a pair for each level: ``lower_80``, ``upper_80`` and so on.
        side : {"both", "upper", "lower"}
            One side gives only that bound, such as "at most this, 95% of the time".
        flag_far : bool
            Add ``far_outside``: the columns in which a row lies far outside the training rows or
            holds a label, an entity or a blank that they lacked; "" if there are none.
        """
        is_list = np.ndim(confidence_level) > 0  # type: ignore[arg-type]
        asked: Any = confidence_level if is_list else [confidence_level]
        levels = sorted({self.check_level(level, side) for level in asked})
        fitted, features = self._fitted, self._features(X)
        parts = self._parts(features)
        columns: dict[str, Any] = {"prediction": fitted.prediction(parts)}
        for level in levels:
            bounds = fitted.interval(parts, level, side).T
            for name, bound in zip(["lower", "upper"], bounds, strict=True):
                if side in ("both", name):
                    columns[f"{name}_{level * 100:.10g}" if is_list else name] = bound
        if flag_far:
            columns["far_outside"] = self._far_columns(X, features)
        return pd.DataFrame(columns, index=X.index if isinstance(X, pd.DataFrame) else None)

    def conformalize(self, X: Any, y: Any, calibrate_by: Any = None) -> Self:
        """Replace the calibration with a split-conformal one on fresh rows.

        ``calibrate_by`` is as in `fit`; by default it stays what it was.
        """
        fitted, features = self._fitted, self._features(X, with_groups=calibrate_by is None)
        values, _ = as_target(y, len(features.encoded))
        hashes = self._hashes(features, values)
        if fitted.fingerprint.recognises(hashes):
            raise ValueError(
                "These rows include training rows, on which errors are too small. "
                "Calibration needs rows that the model has never seen."
            )
        by = fitted.calibration_groups.column if fitted.calibration_groups else None
        if calibrate_by is not None:
            by, labels = as_calibration_groups(calibrate_by, self._frame(X), fitted.schema.is_named)
            features = replace(features, calibration_group=labels)
        limits = resolve_limits(self.limits, min(fitted.target.lowest, values.min()))
        with start_workers(self.n_jobs) as workers:
            routes = recalibrated(
                replace(fitted, recent=None), features, values, limits, by, workers
            )
        self.fitted_ = replace(
            fitted,
            limits=limits,
            method="fresh",
            routes=routes,
            fresh_fingerprint=Fingerprint.of(hashes),
            recent=None,
        )
        return self

    def update(self, X: Any, y: Any) -> Self:
        """Take in later rows with known values, so that the intervals follow any drift.

        Call it with each new batch, such as a week's rows. The model is not trained again. Its
        calibration is pooled with the recent errors, and a lasting bias is taken out.
        """
        fitted, features = self._fitted, self._features(X)
        if fitted.method == "none":
            raise ValueError(
                "With calibration='none' there is nothing to update. Conformalize first."
            )
        values, _ = as_target(y, len(features))
        if fitted.has_seen(hashes := self._hashes(features, values)):
            raise ValueError(
                "These rows include some that the model was fitted, calibrated or updated on. "
                "Give each row once."
            )
        # The floor may have gone with an earlier update.
        lowest = min(fitted.target.lowest, values.min(), fitted.limits[0])
        with start_workers(self.n_jobs) as workers:
            limits = resolve_limits(self.limits, lowest)
            self.fitted_ = updated(fitted, features, values, hashes, limits, workers)
        return self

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
        return self.fitted_.routes[0].held_out

    @property
    def held_out_new_(self) -> dict[str, HeldOut]:
        """The same check on rows with a new value, for each column that tells entities apart."""
        with start_workers(self.n_jobs) as workers:
            return held_out_when_new(self.fitted_, workers)

    @property
    def forward_(self) -> Forward | None:
        """`fit`'s checks forward in time, if the table had dates."""
        return self.fitted_.forward

    @property
    def pooled_groups_(self) -> list[str]:
        """The groups of ``calibrate_by`` that were too small for a calibration of their own."""
        return self.fitted_.calibration_groups.pooled if self.fitted_.calibration_groups else []

    @property
    def summary_(self) -> Summary:
        """What the model was fitted on, and how it is calibrated."""
        return self.fitted_.summary()

    @property
    def file_conventions_(self) -> dict[str, Any]:
        """How the training file wrote numbers, dates and gaps. The command line sets this."""
        return self.fitted_.conventions or {}

    @file_conventions_.setter
    def file_conventions_(self, conventions: dict[str, Any]) -> None:
        self.fitted_ = replace(self.fitted_, conventions=conventions)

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

    def _encoded_width(self) -> int:
        return len(self.fitted_.schema.categorical)

    def _far_columns(self, X: Any, features: Features) -> Any:
        fitted, encoded, named = self.fitted_, features.encoded, np.full(len(features), "", object)
        is_named = fitted.support.is_far(fitted.schema, encoded) | fitted.is_new(
            self._frame(X), encoded
        )
        for i in np.flatnonzero(is_named.any(axis=0)):
            rows = is_named[:, i]
            named[rows] = (
                np.where(named[rows] == "", "", named[rows] + ", ") + fitted.schema.used[i].name
            )
        return named

    def _trial_prediction(self) -> Floats:
        fitted, rows = self.fitted_, Features(np.zeros((3, self._encoded_width()), np.float32))
        fitted.summary()
        results = []
        for route, predictor, _, _ in fitted.by_route(rows.encoded):
            bands = predictor.bands(rows, Workers())
            medians = predictor.distributions(rows.encoded, bands).value_at(np.zeros(1)).T
            results += [*bands.at_level(0.5), *medians]
            if route.shared_errors:
                group, X = np.arange(len(rows)), rows.encoded
                results += route.shared_errors.of_sums(X, X, np.ones(len(X)), group, len(X))
        return np.array(results)
