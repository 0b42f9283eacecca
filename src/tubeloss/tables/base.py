"""What all table estimators offer once they are fitted: predictions, intervals and checks."""

import warnings
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tubeloss.calibration.calibrator import Side
from tubeloss.calibration.forward import Forward
from tubeloss.calibration.held_out import HeldOut
from tubeloss.calibration.limits import resolve_limits
from tubeloss.data.fingerprint import Fingerprint, hash_rows
from tubeloss.data.groups import as_calibration_groups, group_labels
from tubeloss.data.inputs import as_frame, as_target, collected, is_table
from tubeloss.data.sample import Features
from tubeloss.data.schema import Schema, UnseenCategoryWarning, require_columns
from tubeloss.evaluation import Evaluation
from tubeloss.maths.checks import Floats, Ints, Mask, first_few
from tubeloss.metrics import coverage
from tubeloss.tables.fitted import Fitted, Part, Summary, held_out_when_new
from tubeloss.tables.fresh import recalibrated
from tubeloss.tables.training import TableTraining
from tubeloss.threads import Workers, start_workers
from tubeloss.wording import shown


class BaseTubeRegressor(RegressorMixin, TableTraining):  # type: ignore[misc]
    """A subclass stores its arguments, names its ``_kind`` and implements `_learn`."""

    def predict(self, X: Any) -> Floats:
        """Return each row's expected value. On very skewed data it can lie outside its interval."""
        return self._fitted.prediction(self._parts(self._features(X, with_groups=False)))

    def predict_interval(
        self, X: Any, confidence_level: float | None = None, side: Side = "both"
    ) -> Floats:
        """Return the lower and upper bounds, of shape (n, 2), at any level, without a refit.

        With ``side="upper"`` or ``"lower"`` all misses fall beyond that bound, and the other is
        the target's limit or infinite.
        """
        level, features = self.check_level(confidence_level, side), self._features(X)
        return self.fitted_.interval(self._parts(features), level, side)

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
            routes = recalibrated(fitted, features, values, limits, by, workers)
        self.fitted_ = replace(
            fitted,
            limits=limits,
            method="fresh",
            routes=routes,
            fresh_fingerprint=Fingerprint.of(hashes),
        )
        return self

    def evaluate(self, X: Any, y: Any, confidence_level: float | None = None) -> Evaluation:
        """Compare the intervals with true values: coverage, width, a verdict, and data to plot."""
        level, X = self.check_level(confidence_level), collected(X)
        fitted, frame, features = self.fitted_, self._frame(X), self._features(X)
        values, name = as_target(y, len(frame))
        parts, hashes = self._parts(features), self._hashes(features, values)
        lower, upper = fitted.interval(parts, level).T
        curve = fitted.coverage_curve(parts, values) | {level: coverage(values, lower, upper)}
        rows = {
            "actual": values,
            "prediction": fitted.prediction(parts),
            "lower": lower,
            "upper": upper,
        }
        seen = filter(None, [fitted.fingerprint, fitted.fresh_fingerprint])
        by, needed = (
            fitted.calibration_groups,
            {*fitted.schema.names, *(c.name for c in fitted.needed_columns)},
        )
        return Evaluation(
            pd.DataFrame(rows, frame.index),
            frame[[name for name in frame if name in needed]],
            level,
            dict(sorted(curve.items())),
            name or fitted.target.name or "y",
            includes_training_rows=any(rows.recognises(hashes) for rows in seen),
            groups=pd.Series(features.calibration_group, name=by.column.name) if by else None,
            predict_interval=partial(copy(self)._predict_as, type(X), level),
        )

    def was_trained_on(self, X: Any, y: Any) -> bool:
        """Say whether these rows include a noticeable share of the rows given to `fit`."""
        features = self._features(X, with_groups=False)
        values, _ = as_target(y, len(features.encoded))
        return self.fitted_.fingerprint.recognises(self._hashes(features, values))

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

    def check_level(self, confidence_level: float | None = None, side: Side = "both") -> float:
        """Return the level, or raise the error that asking for its intervals would."""
        asked = self.confidence_level if confidence_level is None else confidence_level
        return self._fitted.check_level(asked, side)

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

    @property
    def _fitted(self) -> Fitted:
        if not hasattr(self, "fitted_"):  # scikit-learn's check is slow beside one row's work.
            check_is_fitted(self)
        return self.fitted_

    def _encoded_width(self) -> int:
        return len(self.fitted_.schema.categorical)

    def _frame(self, X: Any) -> pd.DataFrame:
        return self._fitted.schema.align(as_frame(X), is_table(X), type(self).__name__)

    def _predict_as(self, kind: type, level: float, frame: pd.DataFrame) -> Floats:
        """A user's own model may need its rows in the kind of table that it was given."""
        rows = kind(frame) if kind.__module__.startswith("polars") else frame
        return self.predict_interval(rows if hasattr(kind, "columns") else frame.to_numpy(), level)

    def _features(self, X: Any, with_groups: bool = True) -> Features:
        X = collected(X)
        fitted, frame = self._fitted, self._frame(X)
        by, labels = fitted.calibration_groups, None
        if by and with_groups:
            require_columns([by.column.name], frame.columns)
            labels = group_labels(by.reading_column, frame[by.column.name])
        encoded = self._encode(fitted.schema, frame)
        if (is_new := fitted.is_new(frame, encoded)).any():
            warnings.warn(
                _describe_new(fitted.schema, frame, is_new), UnseenCategoryWarning, stacklevel=3
            )
        return Features(encoded, self._as_given(X, fitted.schema), labels)

    def _parts(self, features: Features) -> list[Part]:
        with start_workers(self.n_jobs) as workers:
            return self.fitted_.parts(features, workers)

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
        routes = fitted.by_route(rows.encoded)
        return np.array(
            [predictor.bands(rows, Workers()).at_level(0.5) for _, predictor, _, _ in routes]
        )

    def _hashes(self, features: Features, y: Floats) -> Ints:
        standard = self.fitted_.target.standardise(y)
        return hash_rows(features.encoded[:, self._identity], standard)[1]


def _describe_new(schema: Schema, frame: pd.DataFrame, is_new: Mask) -> str:
    found = []
    for i in np.flatnonzero(is_new.any(axis=0)):
        name = schema.used[i].name
        examples = frame[name].iloc[np.flatnonzero(is_new[:, i])[:100]]
        found.append(
            f"{name!r} ({first_few(dict.fromkeys(shown(cell) or 'blank' for cell in examples), 3)})"
        )
    return (
        f"Labels, entities or blanks not seen in training: {first_few(found)}.\n"
        f"{is_new.any(axis=1).sum():,} of {len(frame):,} rows have some."
    )
