"""Every answer about some rows, from one prediction of them."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tubeloss.caching import cached_property
from tubeloss.data.sample import Features
from tubeloss.maths.checks import Floats, Side, check_shares, first_few
from tubeloss.tables.explanation import explanation
from tubeloss.tables.grouping import groups_to_sum
from tubeloss.tables.parts import Part, chances, quantiles
from tubeloss.tables.totals import total_quantiles, with_new_labels_apart
from tubeloss.threads import start_workers
from tubeloss.wording import shown

if TYPE_CHECKING:
    from tubeloss.tables.intervals import TableIntervals


class Answers:
    """The model's public methods describe the arguments and results.

    The rows are encoded and predicted at the first question, once its arguments are checked.
    """

    def __init__(self, model: "TableIntervals", X: Any, with_groups: bool = True) -> None:
        self._model, self._fitted, self._with_groups = model, model._fitted, with_groups
        self._index = X.index if isinstance(X, pd.DataFrame) else None
        self.X = model._collected(X)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows as a frame, with the columns that the model does not use."""
        return self._model._frame(self.X)

    @cached_property
    def features(self) -> Features:
        return self._model._features(self.X, self._with_groups)

    def prediction(self) -> Floats:
        return self._fitted.prediction(self._parts)

    def interval(self, confidence_level: float | None, side: Side) -> Floats:
        level = self._model.check_level(confidence_level, side)
        if side == "both":
            return self._fitted.interval(self._parts, level)
        share = level if side == "upper" else 1 - level
        bounds = np.tile(self._fitted.limits, (len(self.features), 1)).astype(float)
        bounds[:, int(side == "upper")] = self._quantiles(np.array([share]))[:, 0]
        return bounds

    def frame(self, confidence_level: Any, side: Side, flag_far: bool) -> pd.DataFrame:
        levels = self._levels_by_suffix(confidence_level, side)
        bounds = {suffix: self.interval(level, side).T for suffix, level in levels.items()}
        columns = _result_columns(self.prediction(), bounds, side)
        if flag_far:
            columns["far_outside"] = self._far_columns()
        return pd.DataFrame(columns, self._index)

    def quantiles(self, asked: Any) -> Floats:
        shares = check_shares(asked)
        self._model.check_level(shares.max(), "upper")
        self._model.check_level(1 - shares.min(), "lower")
        return self._quantiles(shares)

    def probability(self, above: Any = None, below: Any = None) -> Floats:
        if above is None and below is None:
            raise ValueError("Give a threshold, as in above=15 or below=0.")
        self._check_calibrated()
        thresholds = {
            name: _thresholds(name, value, len(self.features))
            for name, value in [("above", above), ("below", below)]
            if value is not None
        }
        with start_workers(self._model.n_jobs) as workers:
            found = [
                chances(self._parts, values, name == "above", workers)
                for name, values in thresholds.items()
            ]
        return found[0] if len(found) == 1 else np.maximum(found[0] + found[1] - 1, 0)

    def total(self, by: Any, confidence_level: Any, side: Side) -> pd.DataFrame:
        levels, fitted = self._levels_by_suffix(confidence_level, side), self._fitted
        self._check_calibrated()
        if len(self.features) == 0:
            raise ValueError("There are no rows to add up.")
        group, index = groups_to_sum(by, self.table, fitted.schema)
        tails = (1 - np.array([*levels.values()])) / (2 if side == "both" else 1)
        keys = with_new_labels_apart(self.features.encoded, self.table, fitted.schema)
        prediction, shares = np.bincount(group, self.prediction()), np.c_[tails, 1 - tails]
        with start_workers(self._model.n_jobs) as workers:
            lower, upper = total_quantiles(fitted, self._parts, keys, group, shares, workers).T
        if side == "both":
            lower, upper = np.minimum(lower, prediction), np.maximum(upper, prediction)
        bounds = {suffix: (lower[i], upper[i]) for i, suffix in enumerate(levels)}
        return pd.DataFrame(_result_columns(prediction, bounds, side), index)

    def explanation(self, confidence_level: float | None) -> pd.DataFrame:
        level = self._model.check_level(confidence_level)
        with start_workers(self._model.n_jobs) as workers:
            return explanation(self._fitted, self.table, self.features, level, workers)

    @cached_property
    def _parts(self) -> list[Part]:
        features = self.features
        with start_workers(self._model.n_jobs) as workers:
            return self._fitted.parts(features, workers)

    def _quantiles(self, shares: Floats) -> Floats:
        with start_workers(self._model.n_jobs) as workers:
            return quantiles(self._parts, shares, workers)

    def _check_calibrated(self) -> None:
        """Chances and totals need a distribution. A model has one if it can give a median."""
        self._model.check_level(0.5, "upper")

    def _levels_by_suffix(self, asked: Any, side: Side) -> dict[str, float]:
        """Return the checked levels by the ending of their columns' names. A single has none."""
        if np.ndim(asked) == 0:
            return {"": self._model.check_level(asked, side)}
        levels = sorted(self._model.check_level(level, side) for level in asked)
        return {f"_{level * 100:.10g}": level for level in levels}

    def _far_columns(self) -> Any:
        """Name for each row the columns in which it is far from training, or holds a new value."""
        fitted, encoded = self._fitted, self.features.encoded
        is_far = fitted.support.is_far(fitted.schema, encoded) | fitted.is_new(self.table, encoded)
        names = np.full(len(encoded), "", object)
        for i in np.flatnonzero(is_far.any(axis=0)):
            rows, name = is_far[:, i], fitted.schema.used[i].name
            names[rows] = np.where(names[rows] == "", "", names[rows] + ", ") + name
        return names


def _result_columns(prediction: Any, bounds: dict[str, Any], side: Side) -> dict[str, Any]:
    """``bounds`` holds a lower and an upper bound for each ending of the columns' names."""
    return {"prediction": prediction} | {
        name + suffix: bound
        for suffix, pair in bounds.items()
        for name, bound in zip(["lower", "upper"], pair, strict=True)
        if side in ("both", name)
    }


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
