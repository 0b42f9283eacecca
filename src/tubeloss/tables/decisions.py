"""What a table estimator answers besides intervals: quantiles, chances, totals and explanations."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from tubeloss.maths.checks import Floats, Side
from tubeloss.tables.answers import Answers
from tubeloss.tables.intervals import TableIntervals


class TableDecisions(TableIntervals):
    def predict_quantiles(self, X: Any, quantiles: Any) -> Floats:
        """Return calibrated quantiles of each row's value.

        They never cross, and the 0.9 quantile is the one-sided upper bound at 90%. They stay
        within the target's limits, and are whole numbers if the target is.

        If 2% of the rows or more sit at the lowest or highest value, as ratings do, no quantile
        goes beyond it. The 0.99 quantile needs 99 calibration rows.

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
        return Answers(self, X).quantiles(quantiles)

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
        return Answers(self, X).probability(above, below)

    def predict_total(
        self,
        X: Any,
        by: Any = None,
        confidence_level: float | Iterable[float] | None = None,
        side: Side = "both",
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
            As in `predict_frame`, so a list of levels gives a pair of columns for each.

        Returns
        -------
        totals : DataFrame
            The columns ``prediction``, ``lower`` and ``upper``, indexed by group. Without ``by``
            it has the one row "total".
        """
        return Answers(self, X).total(by, confidence_level, side)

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
        return Answers(self, X).explanation(confidence_level)
