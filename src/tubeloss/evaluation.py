"""Intervals beside the true values, and a verdict on their coverage."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from tubeloss import metrics
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.wording import percent, shown

CURVE_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_ROWS_FOR_FIFTHS = 100
_MOST_PARTS = 8
_DAYS_WITH_HOURS = 10
_SHUFFLED_ROWS, _SHUFFLED_FEATURES = 400, 16
_MISSING, _OTHER = "(missing)", "(other)"
_VERDICTS = {
    "short": "Coverage is significantly below the promised {level}.",
    "holds": "Coverage is consistent with the promised {level}.",
    "above": "Coverage is above the promised {level}.",
    None: "These rows include training rows, so the figures flatter the model and there is no "
    "verdict. Evaluate on rows that were kept out of the fit and its calibration.",
}


def coverage_range(covered: Any, rows: Any, doubt: float = 0.05) -> tuple[Any, Any]:
    """Return the exact (Clopper-Pearson) confidence interval of a share."""
    low = np.nan_to_num(betaincinv(covered, rows - covered + 1, doubt / 2), nan=0.0)
    high = np.nan_to_num(betaincinv(covered + 1, rows - covered, 1 - doubt / 2), nan=1.0)
    return np.where(covered > 0, low, 0.0), np.where(covered < rows, high, 1.0)


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns. The functions of `tubeloss.plot` draw it.

    Attributes
    ----------
    rows : data frame
        The columns ``actual``, ``prediction``, ``lower`` and ``upper``.
    features : data frame
        The model's columns, for the same rows.
    curve : dict
        The observed coverage at each of several promised levels.
    includes_training_rows : bool
        Whether the model was fitted or calibrated on some of these rows.
    """

    rows: pd.DataFrame = field(repr=False)
    features: pd.DataFrame = field(repr=False)
    confidence_level: float
    curve: dict[float, float]
    target: str = "y"
    includes_training_rows: bool = False
    # The group of each row, if the model is calibrated by a column.
    groups: pd.Series | None = field(default=None, repr=False)
    # Rows whose errors move together count for less than one each.
    row_worth: float = 1.0
    predict_interval: Callable[[pd.DataFrame], Floats] | None = field(default=None, repr=False)

    @cached_property
    def is_covered(self) -> Mask:
        actual, lower, upper = self._bounds
        return (lower <= actual) & (actual <= upper)

    @property
    def coverage(self) -> float:
        return float(self.is_covered.mean())

    @property
    def coverage_range(self) -> tuple[float, float]:
        """The 95% confidence interval of the coverage."""
        low, high = self.range_of(self.coverage, len(self.rows))
        return float(low), float(high)

    @property
    def mean_width(self) -> float:
        return metrics.mean_width(*self._bounds[1:])

    @property
    def interval_score(self) -> float:
        actual, lower, upper = self._bounds
        return metrics.interval_score(actual, lower, upper, self.confidence_level)

    @property
    def verdict(self) -> str | None:
        """ "short", "holds" or "above", by where `coverage_range` lies; None on training rows."""
        if self.includes_training_rows:
            return None
        (low, high), level = self.coverage_range, self.confidence_level
        return "short" if high < level else "above" if low > level else "holds"

    @property
    def verdict_in_words(self) -> str:
        return _VERDICTS[self.verdict].format(level=percent(self.confidence_level))

    def range_of(self, coverage: Any, rows: Any, doubt: float = 0.05) -> tuple[Any, Any]:
        return coverage_range(coverage * rows * self.row_worth, rows * self.row_worth, doubt)

    def by(self, labels: Any) -> pd.DataFrame:
        """Return rows, coverage with its range, and mean width for each label.

        ``is_short`` allows for the number of labels, among which some fall low by luck.
        """
        return self._by(labels).drop(columns="worth")

    def _by(self, labels: Any) -> pd.DataFrame:
        """`by`, with the number of independent rows that each part is ``worth``."""
        _, lower, upper = self._bounds
        codes, names = pd.factorize(pd.Series(labels), sort=True, use_na_sentinel=False)
        rows = np.bincount(codes)
        coverage, width = (
            np.bincount(codes, each) / rows for each in (self.is_covered, upper - lower)
        )
        worth = rows * self._row_worth_in(codes)
        low, high = coverage_range(coverage * worth, worth)
        highest = coverage_range(coverage * worth, worth, 0.05 / len(rows))[1]
        columns = {
            "rows": rows,
            "coverage": coverage,
            "low": low,
            "high": high,
            "mean_width": width,
            "is_short": highest < self.confidence_level,
            "worth": worth,
        }
        return pd.DataFrame(columns, list(names))

    def _row_worth_in(self, parts: Ints) -> Floats:
        return np.full(parts.max() + 1, self.row_worth)

    def by_feature(self, name: str) -> pd.DataFrame:
        """`by` over a feature's commonest categories, or over fifths of its values."""
        if name not in self.features:
            raise ValueError(f"The model has no feature {name!r}.")
        return self.by(parts_of(self.features[name]))

    def most_uneven(self, count: int) -> list[str]:
        """Return the features along which coverage varies most, for their number of parts."""

        def unevenness(table: pd.DataFrame) -> float:
            squares = table["rows"] @ (table["coverage"] - self.coverage) ** 2
            variance = self.coverage * (1 - self.coverage) + 1e-9
            return float((squares / variance - len(table) + 1) / np.sqrt(len(table) - 1))

        tables = self._by_features
        return sorted(tables, key=lambda name: -unevenness(tables[name]))[:count]

    def features_to_show(self, count: int) -> list[str]:
        """Return the features by which a report draws coverage."""
        return self.most_uneven(count)

    def weak_spots(self, count: int = 3) -> list[str]:
        """Describe the parts of features that are short, allowing for how many were looked at."""
        looks = sum(map(len, self._by_features.values()))
        spots = [
            (high, f"{name} {part.Index} ({part.coverage:.0%} of {part.rows:,})")
            for name, table in self._by_features.items()
            for part in table.itertuples()
            if part.is_short
            and (high := coverage_range(part.coverage * part.worth, part.worth, 0.05 / looks)[1])
            < self.confidence_level
        ]
        return [words for _, words in sorted(spots)[:count]]

    @cached_property
    def width_drivers(self) -> pd.Series:
        """How far shuffling a feature moves a row's width, over the mean width; largest first.

        Of many features, only those along which the width varies most are tried.
        """
        if self.predict_interval is None:
            raise ValueError("Only a table estimator's evaluation can tell what drives the width.")
        tables, predict = self._by_features, self.predict_interval
        spread = {
            name: table["rows"] @ (table["mean_width"] - self.mean_width) ** 2
            for name, table in tables.items()
        }
        rows = self.features.sample(min(_SHUFFLED_ROWS, len(self.rows)), random_state=0)
        names = sorted(rows, key=lambda name: -spread.get(name, 0))[:_SHUFFLED_FEATURES]
        # The sample is in a random order, so each row can take its neighbour's value.
        order = np.roll(np.arange(len(rows)), 1)
        tries = [rows, *(rows.assign(**{name: rows[name].array[order]}) for name in names)]
        with warnings.catch_warnings(action="ignore"):  # `evaluate` has given them already.
            first, *others = np.diff(predict(pd.concat(tries))).reshape(len(tries), -1)
        moves = [np.abs(other - first).mean() / (first.mean() or 1) for other in others]
        return pd.Series(moves, names, float).sort_values(ascending=False, kind="stable")

    def worst_misses(self, count: int = 10) -> pd.DataFrame:
        """Return the rows that lie furthest outside, with that ``distance`` and their ``place``."""
        actual, lower, upper = self._bounds
        distance = np.maximum(lower - actual, actual - upper)
        places = np.argsort(-distance, kind="stable")[: min(count, np.count_nonzero(distance > 0))]
        return self.rows.iloc[places].assign(distance=distance[places], place=places)

    def to_dict(self) -> dict[str, Any]:
        """Return what `tubeloss evaluate --json` prints."""
        has_fifths = len(self.rows) >= _ROWS_FOR_FIFTHS
        fifths = metrics.coverage_by_width(*self._bounds).tolist() if has_fifths else None
        groups = None if self.groups is None else self.by(self.groups).to_dict("index")
        return {
            "rows": len(self.rows),
            "confidence_level": self.confidence_level,
            "coverage": self.coverage,
            "coverage_range": list(self.coverage_range),
            "mean_width": self.mean_width,
            "interval_score": self.interval_score,
            "coverage_by_width": fifths,
            "coverage_by_group": groups,
            "training_rows": self.includes_training_rows,
            "verdict": self.verdict,
        }

    @cached_property
    def _by_features(self) -> dict[str, pd.DataFrame]:
        tables = {name: self._by(parts_of(self.features[name])) for name in self.features}
        return {name: table for name, table in tables.items() if len(table) > 1}

    @cached_property
    def _bounds(self) -> tuple[Any, Any, Any]:
        actual, lower, upper = self.rows[["actual", "lower", "upper"]].to_numpy(float).T
        return actual, lower, upper


def parts_of(values: pd.Series) -> pd.Categorical:
    """Label each row with its category or, among many numbers or dates, its fifth."""
    is_ordered = values.dtype.kind in "biufmM"
    codes, distinct = pd.factorize(values if is_ordered else values.astype("string"), sort=True)
    if len(distinct) <= _MOST_PARTS:
        part, names = np.arange(len(distinct)), [shown(value) for value in distinct]
    elif is_ordered:
        counts = np.bincount(codes[codes >= 0])
        part = pd.factorize((np.cumsum(counts) - counts / 2) * 5 // counts.sum())[0]
        is_long = values.dtype.kind == "M" and (distinct[-1] - distinct[0]).days > _DAYS_WITH_HOURS
        show = "{:%Y-%m-%d}".format if is_long else shown
        ends = (distinct[part == i][[0, -1]] for i in range(part.max() + 1))
        names = [" to ".join(dict.fromkeys(map(show, pair))) for pair in ends]
    else:
        common = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[: _MOST_PARTS - 1]
        common = common[np.bincount(codes[codes >= 0])[common] > 1]
        part = np.full(len(distinct), len(common))
        part[common] = np.arange(len(common))
        names = [*distinct[common], _OTHER]
    merged, labels = pd.factorize(np.array([*names, _MISSING], object))
    return pd.Categorical.from_codes(merged[np.append(part, len(names))[codes]], labels)
