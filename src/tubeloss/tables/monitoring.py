"""Checks of a fitted table estimator on labelled rows."""

import warnings
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.data.inputs import as_target
from tubeloss.evaluation import CURVE_LEVELS, Evaluation
from tubeloss.maths.checks import Floats, Side, check_tolerance
from tubeloss.metrics import coverage
from tubeloss.tables.answers import Answers
from tubeloss.tables.fitted import Fitted
from tubeloss.tables.given import as_kind
from tubeloss.tables.grouping import groups_to_evaluate
from tubeloss.tables.intervals import TableIntervals


class TableMonitoring(TableIntervals):
    def evaluate(
        self,
        X: Any,
        y: Any,
        confidence_level: float | None = None,
        side: Side = "both",
        by: Any = None,
        tolerance: float = 0.0,
    ) -> Evaluation:
        """Check the intervals against true values, on rows that the model has not seen.

        Every column of ``X`` is searched for slices with too little coverage, such as one region
        or the latest dates. That includes the columns that the model does not use.

        Parameters
        ----------
        X : data frame or array
            As in `predict`.
        y : array-like of shape (n,)
            The true values.
        confidence_level : float, optional
            The level to check; by default the model's own.
        side : {"both", "upper", "lower"}, default="both"
            Check the interval, or a one-sided bound.
        by : column name, or a label for each row, optional
            Show the coverage of each of these groups; by default those of ``calibrate_by``. A
            measurement with many values is cut into fifths.
        tolerance : float, default=0.0
            A shortfall to accept. With 0.02, 90% intervals are "short" only if they cover
            significantly less than 88%.

        Returns
        -------
        result : Evaluation
            The coverage, the width, a verdict, and the data for plots and reports.
        """
        level, answers = self.check_level(confidence_level, side), Answers(self, X)
        tolerance = check_tolerance(tolerance, level)
        fitted, frame, features = self.fitted_, answers.table, answers.features
        values, name = as_target(y, len(frame))
        target = name or fitted.target.name or "y"
        calibrated_by = fitted.calibration_groups.column.name if fitted.calibration_groups else None
        groups = None if by is None else groups_to_evaluate(by, frame, values)
        if calibrated_by and (groups is None or groups.name == calibrated_by):
            groups = pd.Series(features.calibration_group, name=calibrated_by)
        lower, upper = answers.interval(level, side).T
        curve = _coverage_curve(answers, values, side)
        curve[level] = _coverage(values, lower, upper, side)
        rows = {
            "actual": values,
            "prediction": answers.prediction(),
            "lower": lower,
            "upper": upper,
        }
        is_known = frame.columns.isin([*fitted.schema.names, calibrated_by])
        return Evaluation(
            pd.DataFrame(rows, frame.index),
            _with_numbers(frame.loc[:, is_known], fitted),
            level,
            dict(sorted(curve.items())),
            target,
            includes_training_rows=fitted.has_seen(self._hashes(features, values)),
            side=side,
            tolerance=tolerance,
            groups=groups,
            unused=frame.loc[:, ~is_known & (frame.columns != target)],
            calibrated_by=calibrated_by,
            entity=fitted.entities.column if fitted.entities else None,
            predict_interval=partial(_width_ends, copy(self), type(answers.X), level, side),
        )

    def was_trained_on(self, X: Any, y: Any) -> bool:
        """Say whether these rows include some that were given to `fit`.

        It compares them with a sample of 16,384 row hashes, so it overlooks an overlap under
        about 5%. Of a million training rows, it can also overlook a batch of a few hundred.

        Parameters
        ----------
        X, y
            As in `evaluate`.

        Returns
        -------
        overlaps : bool
            True if training rows were recognised.
        """
        features = self._features(X, with_groups=False)
        values, _ = as_target(y, len(features.encoded))
        return self.fitted_.fingerprint.recognises(self._hashes(features, values))


def _width_ends(
    model: TableIntervals, kind: type, level: float, side: Side, frame: pd.DataFrame
) -> Floats:
    """Return each row's interval or, for one side, its bound and its prediction."""
    # A user's own model may need its rows in the kind of table that it was given.
    answers = Answers(model, as_kind(frame, kind))
    ends = answers.interval(level, side)
    if side != "both":
        ends[:, int(side == "lower")] = answers.prediction()
    return ends


def _coverage_curve(answers: Answers, y: Floats, side: Side) -> dict[float, float]:
    """Return the coverage at each of the usual levels that the calibration can give."""
    curve = {}
    for level in CURVE_LEVELS:
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            lower, upper = answers.interval(level, side).T
            curve[level] = _coverage(y, lower, upper, side)
    return curve


def _coverage(y: Floats, lower: Floats, upper: Floats, side: Side) -> float:
    return coverage(y, -np.inf if side == "upper" else lower, np.inf if side == "lower" else upper)


def _with_numbers(frame: pd.DataFrame, fitted: Fitted) -> pd.DataFrame:
    """Read numbers that came as text as the model does, so that they are sliced into ranges."""
    as_text = {name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"}
    numbers = [c for c in fitted.schema.used if c.kind == "number" and c.name in as_text]
    read = {column.name: column.measure(frame[column.name])[0] for column in numbers}
    return frame.assign(**read) if read else frame
