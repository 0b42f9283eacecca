"""Checks of a fitted table estimator on labelled rows."""

from copy import copy
from functools import partial
from typing import Any

import pandas as pd

from tubeloss.data.inputs import as_target, collected
from tubeloss.evaluation import Evaluation
from tubeloss.maths.checks import Floats
from tubeloss.metrics import coverage
from tubeloss.tables.intervals import TableIntervals


class TableMonitoring(TableIntervals):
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

    def _predict_as(self, kind: type, level: float, frame: pd.DataFrame) -> Floats:
        """A user's own model may need its rows in the kind of table that it was given."""
        rows = kind(frame) if kind.__module__.startswith("polars") else frame
        return self.predict_interval(rows if hasattr(kind, "columns") else frame.to_numpy(), level)
