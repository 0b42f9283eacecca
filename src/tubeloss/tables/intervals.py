"""From the rows that a user gives to their predictions and intervals."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tubeloss.data.caller import warn_caller
from tubeloss.data.fingerprint import hash_rows
from tubeloss.data.groups import group_labels
from tubeloss.data.inputs import as_frame, collected, is_table
from tubeloss.data.sample import Features
from tubeloss.data.schema import Schema, UnseenCategoryWarning, require_columns
from tubeloss.maths.checks import Floats, Ints, Mask, Side, first_few
from tubeloss.tables.answers import Answers
from tubeloss.tables.fitted import Fitted
from tubeloss.wording import shown


class TableIntervals:
    # The encoded columns that tell one row from another.
    _identity: ClassVar[slice] = slice(None)
    confidence_level: float
    limits: Any
    n_jobs: int | None
    fitted_: Fitted

    def predict(self, X: Any) -> Floats:
        """Return each row's expected value.

        This is the mean, so predictions add up to the right total. On a very skewed or
        mostly-zero target it can lie outside the interval.

        A few training targets more than 10 times as far out as any other are taken for typing
        errors and left out of the mean, unless the features explain them. "A few" is 5, or a third
        of the square root of the row count; beyond 100 times, it is 5% of the rows.

        Parameters
        ----------
        X : data frame, array, dict or list of dicts
            The rows to predict; a dict is one row. Columns are matched by name if `fit` had
            names, and extra columns are ignored.

        Returns
        -------
        prediction : ndarray of shape (n,)
            One value a row.
        """
        return Answers(self, X, with_groups=False).prediction()

    def predict_interval(
        self, X: Any, confidence_level: float | None = None, side: Side = "both"
    ) -> Floats:
        """Return each row's lower and upper bound, at any level, without fitting again.

        The interval is shifted to be narrow, so its bounds are not the 5% and 95% quantiles. On
        counts and ratings they are values that the target takes.

        Parameters
        ----------
        X : data frame, array, dict or list of dicts
            As in `predict`.
        confidence_level : float, optional
            The share of rows to cover; by default the model's own. 90% needs 9 calibration rows,
            and 99% needs 99.
        side : {"both", "upper", "lower"}, default="both"
            "upper" gives a one-sided bound: "at most this, 90% of the time". The other bound is
            then the target's limit, or infinite.

        Returns
        -------
        bounds : ndarray of shape (n, 2)
            The lower bounds, and the upper ones.
        """
        return Answers(self, X).interval(confidence_level, side)

    def predict_frame(
        self,
        X: Any,
        confidence_level: float | Iterable[float] | None = None,
        side: Side = "both",
        flag_far: bool = False,
    ) -> pd.DataFrame:
        """Return predictions and intervals together, as a pandas data frame.

        A number is far outside if it passes the training range by over a quarter of that range
        (ignoring 1% at each end), and a date if it passes the training period by more than its
        length. Of a very large table, only a sample's range is known.

        Parameters
        ----------
        X : data frame, array, dict or list of dicts
            As in `predict`.
        confidence_level : float or list of float, optional
            By default the model's own. A list gives a pair of columns for each level:
            ``lower_80``, ``upper_80`` and so on.
        side : {"both", "upper", "lower"}, default="both"
            One side gives only that bound, such as "at most this, 95% of the time".
        flag_far : bool, default=False
            Add the column ``far_outside``. It names the columns in which a row lies far outside
            the training data or holds a label, an ID or a blank that training lacked, and is ""
            for other rows.

        Returns
        -------
        frame : DataFrame
            The columns ``prediction``, ``lower`` and ``upper``, with ``X``'s index.
        """
        return Answers(self, X).frame(confidence_level, side, flag_far)

    def check_level(self, confidence_level: float | None = None, side: Side = "both") -> float:
        """Check that the model can give intervals at a level, without predicting any row.

        Parameters
        ----------
        confidence_level, side
            As in `predict_interval`.

        Returns
        -------
        level : float
            The level that was asked for, or else the model's own.

        Raises
        ------
        ValueError
            If `predict_interval` would, such as when there are too few calibration rows.
        """
        asked = self.confidence_level if confidence_level is None else confidence_level
        return self._fitted.check_level(asked, side)

    @property
    def _fitted(self) -> Fitted:
        if not hasattr(self, "fitted_"):  # scikit-learn's check is slow beside one row's work.
            from sklearn.utils.validation import check_is_fitted

            check_is_fitted(self)
        return self.fitted_

    def _encode(self, schema: Schema, frame: pd.DataFrame, rows: Ints | None = None) -> Floats:
        return schema.encode(frame, rows, warn=False)

    def _as_given(self, X: Any, schema: Schema) -> Any:
        """Return what the learner needs of ``X`` besides its encoding."""
        return None

    def _collected(self, X: Any) -> Any:
        """Records may leave out the columns that had blanks in training."""
        schema, support = self._fitted.schema, self._fitted.support
        columns = zip(schema.used if schema.is_named else [], support.had_no_blanks, strict=False)
        return collected(X, (c.name for c, is_full in columns if not is_full and c.kind != "text"))

    def _frame(self, X: Any) -> pd.DataFrame:
        X = self._collected(X)
        return self._fitted.schema.align(as_frame(X), is_table(X), type(self).__name__)

    def _features(self, X: Any, with_groups: bool = True) -> Features:
        X = self._collected(X)
        fitted, frame = self._fitted, self._frame(X)
        by, labels = fitted.calibration_groups, None
        if by and with_groups:
            require_columns([by.column.name], frame.columns)
            labels = group_labels(by.reading_column, frame[by.column.name])
        encoded = self._encode(fitted.schema, frame)
        if (is_new := fitted.is_new(frame, encoded)).any():
            warn_caller(_describe_new(fitted.schema, frame, is_new), UnseenCategoryWarning)
        return Features(encoded, self._as_given(X, fitted.schema), labels)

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
        f"{is_new.any(axis=1).sum():,} of {len(frame):,} rows hold such a value."
    )
