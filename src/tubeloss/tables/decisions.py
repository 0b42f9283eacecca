"""What a table estimator answers besides intervals: quantiles, chances, totals and explanations."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from tubeloss.calibration.calibrator import Side
from tubeloss.data.labels import Spellings, labels_of, tidy_labels
from tubeloss.data.schema import Schema
from tubeloss.maths.checks import Floats, Ints, check_shares, first_few
from tubeloss.tables.explanation import explanation
from tubeloss.tables.intervals import TableIntervals
from tubeloss.tables.parts import chances
from tubeloss.tables.parts import quantiles as quantiles_of
from tubeloss.tables.totals import total_quantiles
from tubeloss.threads import start_workers
from tubeloss.wording import shown


class TableDecisions(TableIntervals):
    def predict_quantiles(self, X: Any, quantiles: Any) -> Floats:
        """Return calibrated quantiles of each row's value.

        They never cross, and the 0.9 quantile is the one-sided upper bound at 90%. They stay
        within the target's limits, and are whole numbers if the target is.

        Parameters
        ----------
        X : data frame, array, dict or list of dicts
            As in `predict`.
        quantiles : float or list of float
            Fractions between 0 and 1, such as ``[0.1, 0.5, 0.9]``.

        Returns
        -------
        values : ndarray of shape (n, quantiles)
            A column for each quantile, in the order given.
        """
        shares = check_shares(quantiles)
        self.check_level(shares.max(), "upper")
        self.check_level(1 - shares.min(), "lower")
        features = self._features(X)
        with start_workers(self.n_jobs) as workers:
            return quantiles_of(self.fitted_.parts(features, workers), shares, workers)

    def predict_probability(self, X: Any, above: Any = None, below: Any = None) -> Floats:
        """Return each row's chance of a value above or below a threshold.

        Parameters
        ----------
        X : data frame, array, dict or list of dicts
            As in `predict`.
        above, below : float or array of shape (n,), optional
            One threshold, or one for each row. They are strict, so ``above=0`` is the chance of
            any cost at all. Both together give the chance of lying between them.

        Returns
        -------
        chance : ndarray of shape (n,)
            From 0 to 1. A chance under about one in the number of calibration rows is an
            extrapolation.
        """
        if above is None and below is None:
            raise ValueError("Give a threshold, as in above=15 or below=0.")
        self.check_level(0.5, "upper")
        features, asked = self._features(X), {"above": above, "below": below}
        thresholds = {
            name: _thresholds(name, value, len(features))
            for name, value in asked.items()
            if value is not None
        }
        with start_workers(self.n_jobs) as workers:
            parts = self.fitted_.parts(features, workers)
            found = [chances(parts, v, name == "above", workers) for name, v in thresholds.items()]
        return found[0] if len(found) == 1 else np.maximum(found[0] + found[1] - 1, 0)

    def predict_total(
        self, X: Any, by: Any = None, confidence_level: float | None = None, side: Side = "both"
    ) -> pd.DataFrame:
        """Predict the sum of the rows' values, with an interval that has equal tails.

        Adding up the rows' bounds would be far too wide. This interval allows for each row's
        noise, for the model's own error, and for rows that err together, such as those of one
        day. The same rows in the same order give the same result.

        Parameters
        ----------
        X : data frame, array, dict or list of dicts
            As in `predict`.
        by : column name, list of names, or a label for each row, optional
            Give a total for each group. Any column of ``X`` will do, and blanks are a group.
        confidence_level, side
            As in `predict_frame`.

        Returns
        -------
        totals : DataFrame
            The columns ``prediction``, ``lower`` and ``upper``, indexed by group. Without ``by``
            it has the one row "total".
        """
        level, X = self.check_level(confidence_level, side), self._collected(X)
        self.check_level(0.5, "upper")
        fitted, features, frame = self.fitted_, self._features(X), self._frame(X)
        if len(frame) == 0:
            raise ValueError("There are no rows to add up.")
        group, index = _groups(by, frame, fitted.schema)
        miss = (1 - level) / 2 if side == "both" else 1 - level
        with start_workers(self.n_jobs) as workers:
            parts, shares = fitted.parts(features, workers), np.array([miss, 1 - miss])
            keyed = _with_new_labels_apart(features.encoded, frame, fitted.schema)
            lower, upper = total_quantiles(fitted, parts, keyed, group, shares, workers).T
        prediction = np.bincount(group, fitted.prediction(parts))
        if side == "both":
            lower, upper = np.minimum(lower, prediction), np.maximum(upper, prediction)
        result = pd.DataFrame({"prediction": prediction, "lower": lower, "upper": upper}, index)
        return result if side == "both" else result[["prediction", side]]

    def explain(self, X: Any, confidence_level: float | None = None) -> pd.DataFrame:
        """Say how far each feature moves a row's prediction, and the width of its interval.

        The effects are Shapley values: they describe the model, not causes. Each row takes about
        a thousand predictions, so explain hundreds of rows, not millions.

        Parameters
        ----------
        X : data frame, array, dict or list of dicts
            As in `predict`.
        confidence_level : float, optional
            The level of the interval; by default the model's own.

        Returns
        -------
        effects : DataFrame
            The columns ``feature``, ``value``, ``prediction`` and ``width``, with ``X``'s index
            repeated. Each row of ``X`` gets a line for the "(average)" training row, and then
            one for each feature, the strongest first. They add up to its prediction and width.
        """
        level, X = self.check_level(confidence_level), self._collected(X)
        features = self._features(X)
        with start_workers(self.n_jobs) as workers:
            return explanation(self.fitted_, self._frame(X), features, level, workers)


def _thresholds(name: str, values: Any, count: int) -> Floats:
    try:
        thresholds = np.asarray(values, float)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be a number, or one for each row; got {shown(values)}."
        ) from None
    if thresholds.ndim and thresholds.shape not in [(count,), (count, 1)]:
        raise ValueError(
            f"{name} must be one number, or one for each of the {count:,} rows; its shape is "
            f"{thresholds.shape}."
        )
    thresholds = np.broadcast_to(thresholds.ravel(), count)
    if np.isnan(thresholds).any():
        raise ValueError(
            f"{name} is blank in rows {first_few(np.flatnonzero(np.isnan(thresholds)))}."
        )
    return thresholds


def _groups(by: Any, frame: pd.DataFrame, schema: Schema) -> tuple[Ints, pd.Index]:
    """Return each row's group, and the groups' labels. Blanks are a group."""
    if by is None:
        return np.zeros(len(frame), int), pd.Index(["total"])
    names = [by] if np.ndim(by) == 0 else by
    are_names = isinstance(names, list | tuple) and all(str(name) in frame for name in names)
    if are_names and len(names):
        keys = [frame[str(name)] for name in names]
    elif np.ndim(by) == 1 and len(by) == len(frame):
        keys = [pd.Series(by.to_pandas() if hasattr(by, "to_pandas") else by)]
    else:
        raise ValueError(
            f"by must name columns among {first_few(frame.columns, 10)}, or give a label for each "
            f"of the {len(frame):,} rows; got {shown(by)}."
        )
    # One label may be spelled in several ways, as the model allows.
    known = {column.name: column.spellings for column in schema.used if column.levels}
    keys = [
        tidy_labels(key, known.get(key.name, Spellings([]))).astype(object).rename(key.name)
        if infer_dtype(key) == "string"
        else key
        for key in keys
    ]
    grouped = pd.Series(np.zeros(len(frame))).groupby(
        [key.reset_index(drop=True) for key in keys], dropna=False, observed=True
    )
    return grouped.ngroup().to_numpy(), grouped.size().index


def _with_new_labels_apart(encoded: Floats, frame: pd.DataFrame, schema: Schema) -> Floats:
    keyed = encoded.copy()
    for column, place in zip(schema.used, schema.places, strict=True):
        if column.levels and (is_new := keyed[:, place] == column.unseen_code).any():
            keyed[is_new, place] += labels_of(frame[column.name][is_new])[0]
    return keyed
