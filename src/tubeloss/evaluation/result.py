"""What `evaluate` returns."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from tubeloss.caching import cached_property
from tubeloss.evaluation.clusters import (
    calendar_columns,
    date_columns,
    find_clusterings,
    in_time,
    sorted_by,
)
from tubeloss.evaluation.columns import parts_of, typed
from tubeloss.evaluation.dependence import Clustering, Dependence, coverage_range
from tubeloss.evaluation.measures import Measures
from tubeloss.evaluation.outcomes import Outcomes
from tubeloss.evaluation.slices import ALPHA, MOST_TRIES, ShortfallTest, Slice, search
from tubeloss.evaluation.verdicts import in_words, slice_in_words
from tubeloss.maths.checks import Floats, first_few

CURVE_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_SHUFFLED_ROWS, _SHUFFLED_FEATURES = 400, 16
# Where more rows than this share one true value, their errors' ranks say little of misses.
_MOST_TIES = 0.2
_DRAWN_SLICES = 4
_ROW_ORDER = "row number"


@dataclass(frozen=True)
class Evaluation(Measures):
    """Intervals beside the true values: what an estimator's ``evaluate`` returns.

    Start with `coverage`, `mean_width` and `verdict_in_words`. `tubeloss.plot` draws the result,
    and `tubeloss.report.write_evaluation` makes a page of it.

    Attributes
    ----------
    rows : DataFrame
        The columns ``actual``, ``prediction``, ``lower`` and ``upper``.
    features : DataFrame
        The model's columns, for the same rows.
    confidence_level : float
        The promised coverage.
    curve : dict
        The observed coverage at each of several promised levels.
    includes_training_rows : bool
        Whether the model was fitted, calibrated or updated on some of these rows.
    side : {"both", "upper", "lower"}
        The bounds that are judged. For one bound, the distance from the prediction to it, its
        margin, takes the place of the width.
    tolerance : float
        The shortfall in coverage that the verdict accepts.
    """

    curve: dict[float, float]
    target: str = "y"
    includes_training_rows: bool = False
    tolerance: float = 0.0
    # The group of each row: by the column that was asked for, or else that is calibrated by.
    groups: pd.Series | None = field(default=None, repr=False)
    # The table's columns that the model does not use.
    unused: pd.DataFrame | None = field(default=None, repr=False)
    # The columns that the model is calibrated by, and that tell its entities apart.
    calibrated_by: str | None = field(default=None, repr=False)
    entity: str | None = field(default=None, repr=False)
    # From features to the two ends of each row's width.
    predict_interval: Callable[[pd.DataFrame], Floats] | None = field(default=None, repr=False)

    @property
    def coverage_range(self) -> tuple[float, float]:
        """The 95% confidence interval of `coverage`, allowing for rows that miss together."""
        low, high = self.range_of(self.coverage)
        return float(low), float(high)

    @cached_property
    def effective_rows(self) -> float:
        """The number of independent rows that would tell as much about the coverage.

        It is under the number of rows when they miss together, as the flights of a stormy day do.
        """
        rows = len(self.rows)
        n_eff = self._dependence.effective_rows(np.full(rows, 1 / rows), ALPHA)
        return round(n_eff, 3)

    @property
    def clustered_by(self) -> list[str]:
        """What the rows that miss together share, such as a date, if that widens the range.

        Shared misses are looked for among:

        - rows close in time, by dates or by columns named like year, month, week and day;
        - neighbouring rows, unless the table is sorted by its target or a category;
        - one customer's rows, if `fit` found customers;
        - the groups of ``by`` or ``calibrate_by``, if there are 10 or more;
        - the categories of an unused or sorted column, if there are 30 or more;
        - in a backtest, the steps of one forecast and the series on one date.
        """
        return self._dependence.sources if self.effective_rows < 0.8 * len(self.rows) else []

    @property
    def clusters_in_words(self) -> str:
        return (
            f"Misses are clustered by {first_few(self.clustered_by)}, so the rows count as only "
            f"{self.effective_rows:,.0f} independent ones."
        )

    @property
    def overall_verdict(self) -> str | None:
        """The `verdict` on all rows together, without the slices."""
        if self.includes_training_rows:
            return None
        (low, high), level = self.coverage_range, self.confidence_level
        return "short" if high < level - self.tolerance else "above" if low > level else "holds"

    @property
    def verdict(self) -> str | None:
        """One of "short", "holds" and "above", or None if the rows include training rows.

        It is "short" if `coverage_range` lies below the level less the tolerance, or if there are
        `short_slices`. Otherwise it is "above" if that range lies above the level.
        """
        return "short" if len(self.short_slices) else self.overall_verdict

    @property
    def verdict_in_words(self) -> str:
        """The `verdict` as a sentence or two, which name the first short slices."""
        return in_words(self)

    @cached_property
    def short_slices(self) -> pd.DataFrame:
        """The slices of rows whose coverage is too low to be luck, the clearest first.

        A slice is one label of a column, its blanks, or a range of its numbers or dates. The frame
        has its ``column``, ``label``, ``rows``, ``coverage``, ``missed_below`` and
        ``missed_above``. The test allows for how many slices were tried.

        At a level of 90%, a slice of 10 rows or more is short if it covers 85% or less, that is
        significantly below 89% (or the level less the tolerance), and a bad day or one unlucky
        customer does not explain it. At other levels these gaps scale with ``sqrt(level * (1 -
        level))``. The 60 most suspect slices are tested. If the whole table is short, only worse
        slices are named.
        """
        shares = self._shares
        found = [
            (column, label, int(inside.sum()), *(each[inside].mean() for each in shares.values()))
            for column, label, inside in self._slices
        ]
        return pd.DataFrame(found, columns=["column", "label", "rows", *shares])

    @cached_property
    def giveaways(self) -> list[str]:
        """The unused columns that were not searched for slices, as they give the outcome away.

        Rows that are picked by their true value miss often under any model.
        """
        if not self._unused_names:
            return []
        known = [self.rows["prediction"], *(self._columns[name] for name in self.features)]
        outcomes = Outcomes(self._bounds[0], self._relative_errors, self.is_covered, known)
        # Errors that follow a date are drift, which must be found. So only its blanks are checked.
        times = {*date_columns(self._columns), *calendar_columns(self._columns)}
        return [
            name
            for name in self._unused_names
            if outcomes.are_given_away_by(
                self._columns[name].isna() if name in times else self._columns[name]
            )
        ]

    def weak_spots(self, count: int = 3) -> list[str]:
        """Describe the first of the `short_slices`."""
        return [slice_in_words(row) for row in self.short_slices.head(count).itertuples()]

    def range_of(self, coverage: Any) -> tuple[Any, Any]:
        """Return the 95% confidence interval of any coverage of all the rows."""
        return coverage_range(coverage * self.effective_rows, self.effective_rows)

    def by(self, labels: Any) -> pd.DataFrame:
        """Break the result down by any labels.

        Parameters
        ----------
        labels : array-like of shape (n,)
            A label for each row, in the rows' order.

        Returns
        -------
        table : DataFrame
            For each label: its ``rows``, ``coverage`` with the 95% range from ``low`` to
            ``high``, ``mean_width``, ``is_short``, ``missed_below`` and ``missed_above``.
            ``is_short`` allows for the number of labels, among which some fall low by luck.
        """
        codes, names = pd.factorize(pd.Series(labels), sort=True, use_na_sentinel=False)
        if len(codes) != len(self.rows):
            raise ValueError(
                f"by needs a label for each of the {len(self.rows):,} rows; got {len(codes):,}. "
                "To give a column's name, use by_feature."
            )
        table, test, alpha = self._means(codes), self._test, ALPHA / len(names)
        rows, coverage = table["rows"].to_numpy(), table["coverage"].to_numpy()
        n_eff = self._dependence.effective_rows_by_part(codes, ALPHA)
        table["low"], table["high"] = coverage_range(coverage * n_eff, n_eff)
        n_eff = self._dependence.effective_rows_by_part(codes, alpha)
        is_below_threshold = coverage_range(coverage * n_eff, n_eff, alpha)[1] < test.threshold
        is_short = np.zeros(len(rows), bool)
        candidates, _ = test.candidates(np.round(coverage * rows), rows, alpha)
        for rank, part in enumerate(candidates):
            is_tried = rank < MOST_TRIES
            is_short[part] = (
                test.is_short(codes == part, alpha) if is_tried else is_below_threshold[part]
            )
        order = ["rows", "coverage", "low", "high", "mean_width", "is_short", *self._shares]
        return table.assign(is_short=is_short)[list(dict.fromkeys(order))].set_axis(list(names))

    def by_feature(self, name: str) -> pd.DataFrame:
        """Break the result down by a column's commonest labels, or by fifths of its values.

        Parameters
        ----------
        name : str
            Any column of the evaluated table.

        Returns
        -------
        table : DataFrame
            As from `by`.
        """
        if (name := str(name)) not in self._columns:
            raise ValueError(f"{name!r} is not among the columns {first_few(self._columns, 10)}.")
        return self.by(parts_of(self._columns[name]))

    def with_short_slices(self, name: str) -> pd.DataFrame:
        """`by_feature`, and then the column's first short slices that are no part of that."""
        table = self.by_feature(name)
        others = [
            self.by(inside).tail(1).set_axis([label]).assign(is_short=True)
            for column, label, inside in self._slices
            if column == str(name) and label not in table.index
        ]
        return pd.concat([table, *others[:_DRAWN_SLICES]])

    def most_uneven(self, count: int) -> list[str]:
        """Return the features along which coverage varies most, for their number of parts."""

        def unevenness(table: pd.DataFrame) -> float:
            squares = table["rows"] @ (table["coverage"] - self.coverage) ** 2
            variance = self.coverage * (1 - self.coverage) + 1e-9
            return float((squares / variance - len(table) + 1) / np.sqrt(len(table) - 1))

        tables = self._means_by_feature
        return sorted(tables, key=lambda name: -unevenness(tables[name]))[:count]

    def features_to_show(self, count: int) -> list[str]:
        """Return the columns by which a report draws coverage."""
        short = [name for name in self.short_slices["column"] if name in self._columns]
        return list(dict.fromkeys([*short, *self.most_uneven(count)]))[:count]

    @cached_property
    def width_drivers(self) -> pd.Series:
        """How far shuffling each feature moves the width, as a share of it; the largest first.

        It is measured on up to 400 rows, and on the 16 features along which the width varies most.
        """
        if self.predict_interval is None:
            raise ValueError("width_drivers needs the result of a table estimator's evaluate.")
        tables, predict = self._means_by_feature, self.predict_interval
        spread = {
            name: table["rows"] @ (table["mean_width"] - self.mean_width) ** 2
            for name, table in tables.items()
        }
        rows = self.features.sample(min(_SHUFFLED_ROWS, len(self.rows)), random_state=0)
        names = sorted(rows, key=lambda name: -spread.get(name, 0))[:_SHUFFLED_FEATURES]
        # The sample is in a random order, so each row can take its neighbour's value.
        order = np.roll(np.arange(len(rows)), 1)
        tries = [rows, *(rows.assign(**{name: rows[name].array[order]}) for name in names)]
        with warnings.catch_warnings(action="ignore"):  # `evaluate` has already warned.
            first, *others = np.diff(predict(pd.concat(tries))).reshape(len(tries), -1)
        moves = [np.abs(other - first).mean() / (np.abs(first).mean() or 1) for other in others]
        return pd.Series(moves, names, float).sort_values(ascending=False, kind="stable")

    def to_dict(self) -> dict[str, Any]:
        """Return the figures and the verdict as plain values: what ``evaluate --json`` prints.

        Most keys are attributes of the same name. The others are:

        - ``rows``: how many there are.
        - ``short_slices``: each one's ``column``, ``label``, ``rows``, ``coverage`` and misses.
        - ``coverage_by_group``: each group's ``rows``, ``coverage``, ``low``, ``high``,
          ``mean_width``, misses and ``is_short``; None without groups.
        - ``training_rows``: whether the model has seen some of these rows. The verdict is then
          None.
        """
        groups = self.groups
        return {
            "rows": len(self.rows),
            "confidence_level": self.confidence_level,
            "side": self.side,
            "tolerance": self.tolerance,
            "coverage": self.coverage,
            "coverage_range": list(self.coverage_range),
            "effective_rows": self.effective_rows,
            "clustered_by": self.clustered_by,
            "missed_below": self.missed_below,
            "missed_above": self.missed_above,
            "mean_width": self.mean_width,
            "interval_score": self.interval_score,
            "coverage_by_width": self.coverage_by_width,
            "by": None if groups is None else groups.name,
            "coverage_by_group": None if groups is None else self.by(groups).to_dict("index"),
            "short_slices": self.short_slices.to_dict("records"),
            "giveaways": self.giveaways,
            "training_rows": self.includes_training_rows,
            "overall_verdict": self.overall_verdict,
            "verdict": self.verdict,
        }

    @cached_property
    def _slices(self) -> list[Slice]:
        if self.includes_training_rows:
            return []
        # Single precision merges values that differ only by rounding.
        own = {"prediction": self.rows["prediction"], self.width_name: self.widths}
        columns = self._searched_columns
        if self._has_own_order and not date_columns(columns):
            own[_ROW_ORDER] = np.arange(1, len(self.rows) + 1)
        derived = {
            f"the model's {name}" if name in columns else name: pd.Series(values, dtype="float32")
            for name, values in own.items()
        }
        is_short = self.overall_verdict == "short"
        found = list(search(self._test, columns | derived, self._group_names, is_short))
        plain = [each for each in found if each.column in columns]
        return [s for s in found if s.column in columns or not any(map(s.mostly_overlaps, plain))]

    @cached_property
    def _searched_columns(self) -> dict[str, pd.Series]:
        return {name: cells for name, cells in self._columns.items() if name not in self.giveaways}

    def _clusterings(self) -> list[Clustering]:
        columns = self._searched_columns
        unused, groups = (
            [name for name in names if name in columns]
            for names in (self._unused_names, self._group_names)
        )
        order = in_time(_ROW_ORDER, np.arange(len(self.rows), dtype=float))
        found = find_clusterings(columns, unused, groups, self.entity)
        return [*found, *(order if self._has_own_order else [])]

    @cached_property
    def _has_own_order(self) -> bool:
        """Whether the rows' order may stand for time: it is not the target's or a label's."""
        actual = self.rows["actual"]
        is_by_target = actual.is_monotonic_increasing or actual.is_monotonic_decreasing
        return not (is_by_target or sorted_by(self._columns))

    @cached_property
    def _dependence(self) -> Dependence:
        errors, rows = None, len(self.rows)
        if np.unique(self._bounds[0], return_counts=True)[1].max() <= _MOST_TIES * rows:
            errors = ndtri((pd.Series(self._relative_errors).rank().to_numpy() - 0.5) / rows)
        # One more miss on each side that has a bound, so that no misses give an even split.
        misses = np.array([self._is_below.sum(), self._is_above.sum()])
        misses += [self.side != "upper", self.side != "lower"]
        below, above = (1 - self.confidence_level) * misses / misses.sum()
        return Dependence(self._clusterings(), self.is_covered, errors, (below, above))

    @cached_property
    def _test(self) -> ShortfallTest:
        level = self.confidence_level
        return ShortfallTest(self.is_covered, self._dependence, level, self.tolerance)

    @cached_property
    def _columns(self) -> dict[str, pd.Series]:
        """The model's columns, the table's others, and the groups."""
        columns = dict(self.features.items())
        columns |= {} if self.unused is None else dict(self.unused.items())
        if self.groups is not None:
            name = str(self.groups.name)
            # Labels are searched as the groups spell them. Numbers and dates keep their order.
            if name not in columns or typed(columns[name]).dtype.kind == "O":
                columns[name] = self.groups.set_axis(self.rows.index)
        return {name: typed(cells) for name, cells in columns.items()}

    @cached_property
    def _unused_names(self) -> list[str]:
        return [name for name in self._columns if name not in self.features]

    @property
    def _group_names(self) -> list[str]:
        names = [None if self.groups is None else self.groups.name, self.calibrated_by]
        return [str(name) for name in names if name is not None]

    @cached_property
    def _means_by_feature(self) -> dict[str, pd.DataFrame]:
        parts = ((name, pd.factorize(parts_of(self._columns[name]))[0]) for name in self.features)
        return {name: self._means(codes) for name, codes in parts if codes.any()}
