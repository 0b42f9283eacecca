"""Between a user's long table and a panel."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.data.inputs import as_frame, is_table
from tubeloss.data.schema import Schema, require_columns
from tubeloss.maths.checks import Floats, Ints, check_choice, first_few
from tubeloss.series.cells import as_times, as_values
from tubeloss.series.clock import Clock
from tubeloss.series.panel import Panel
from tubeloss.storage.records import require, stored

_MANY_GAPS = 0.1


class ForecastWarning(UserWarning):
    """The forecast runs, but something about the data weakens it."""


@stored("series_columns")
@dataclass(frozen=True)
class Columns:
    """Which columns to read, and what to do about repeated and absent times."""

    id: str
    time: str
    target: str
    future: list[str]
    static: list[str]
    freq: Any
    aggregate: str | None
    missing: str | None


@stored("series_table")
@dataclass(frozen=True)
class SeriesTable:
    """A panel, with what it takes to read more rows into it and to label its forecasts."""

    columns: Columns
    clock: Clock
    future_schema: Schema | None
    static_schema: Schema | None
    has_ids: bool
    ids: list[Any]
    static: Floats
    panel: Panel

    @classmethod
    def read(cls, df: Any, columns: Columns) -> "SeriesTable":
        if columns.aggregate is not None:
            check_choice("aggregate", columns.aggregate, ["sum", "mean", "first"])
        if columns.missing is not None:
            check_choice("missing", columns.missing, ["zero", "gap"])
        if columns.target in columns.future + columns.static:
            raise ValueError(f"The target {columns.target!r} cannot be a feature of itself.")
        frame = _frame(df, [columns.time, columns.target, *columns.future, *columns.static])
        frame = _with_values(frame, columns)
        has_ids = columns.id in frame
        if not has_ids and columns.id != "unique_id":
            require_columns([columns.id], frame.columns)
        times = as_times(frame[columns.time])
        if columns.freq is None:
            series = pd.factorize(frame[columns.id])[0] if has_ids else np.zeros(len(frame), int)
            order = np.lexsort((np.asarray(times.astype("int64")), series))
            clock = Clock.infer(times[order], series[order])
        else:
            clock = Clock.at(columns.freq, times)
        future, static = (
            Schema.infer(frame[names], True) if names else None
            for names in (columns.future, columns.static)
        )
        nothing = np.empty(0, int)
        panel = Panel.of(0, nothing, nothing, np.empty(0), _encode(future, frame[:0]))
        empty = cls(columns, clock, future, static, has_ids, [], _encode(static, frame[:0]), panel)
        table = empty.extended(frame)
        table._check_gaps()
        return table

    def check(self) -> None:
        require(len(self.ids) == len(self.static) == len(self.panel), "the number of series")

    def extended(self, df: Any) -> "SeriesTable":
        """Add rows that come after each series' last value."""
        columns = self.columns
        frame = _frame(df, [columns.time, columns.target, *columns.future])
        frame = _with_values(frame, columns)
        y = as_values(frame[columns.target])
        labels = self._labels(frame)
        known = pd.Index(self.ids, dtype=object)
        distinct = pd.Index(pd.unique(labels[~np.isnan(y)]).tolist(), dtype=object)
        new = sorted(
            distinct[known.get_indexer(distinct) < 0], key=lambda i: (isinstance(i, str), i)
        )
        table = replace(self, ids=self.ids + new)
        series = table._series_of(labels)
        ticks = self.clock.ticks(as_times(frame[columns.time]), resample=columns.freq is not None)
        if new and columns.static:
            require_columns(columns.static, frame.columns)
        static = table._static_rows(frame, series, len(self.ids))
        kept = series >= 0
        rows = table._one_per_tick(
            series[kept], ticks[kept], y[kept], _encode(self.future_schema, frame)[kept]
        )
        table._refuse_old(rows[0], rows[1], self.panel)
        joined = [
            np.concatenate(pair) for pair in zip(self.panel.observations(), rows, strict=True)
        ]
        is_value = ~np.isnan(joined[2])
        panel = Panel.of(len(table.ids), *(values[is_value] for values in joined))
        if columns.missing == "zero":
            panel = _with_zeros(panel, self.panel, *(values[~is_value] for values in joined[:2]))
        return replace(table, static=np.vstack([self.static, static]), panel=panel)

    def future_covariates(self, X_df: Any, h: int) -> Floats:
        """Return the known-future features after each series' end: (series, h, features)."""
        columns, n = self.columns, len(self.ids)
        if self.future_schema is None:
            if X_df is not None:
                raise ValueError(
                    "X_df is given, but the model has no future_features to read in it."
                )
            return np.empty((n, h, 0), np.float32)
        if X_df is None:
            raise ValueError(f"X_df must give the future values of {first_few(columns.future)}.")
        frame = _frame(X_df, [columns.time, *columns.future])
        series = self._series_of(self._labels(frame))
        ticks = self.clock.ticks(as_times(frame[columns.time]), resample=columns.freq is not None)
        steps = ticks - self.panel.last_ticks[series] - 1
        used = (series >= 0) & (steps >= 0) & (steps < h)
        frame, series, ticks = frame[used], series[used], ticks[used]
        empty = frame[columns.future].isna().to_numpy()
        for row, column in np.argwhere(empty)[:1]:
            raise ValueError(
                f"X_df has no {columns.future[column]!r} for {self._name(series[row], ticks[row])}."
            )
        series, ticks, _, encoded = self._one_per_tick(
            series, ticks, np.zeros(len(frame)), self.future_schema.encode(frame)
        )
        result, is_given = np.empty((n, h, encoded.shape[1]), np.float32), np.zeros((n, h), bool)
        cells = series, ticks - self.panel.last_ticks[series] - 1
        result[cells], is_given[cells] = encoded, True
        for i, step in np.argwhere(~is_given)[:1]:
            where = self._name(i, self.panel.last_ticks[i] + step + 1)
            raise ValueError(
                f"X_df has no row for {where}; {(~is_given).sum()} are missing in all."
            )
        return result

    def label(self, origins: Ints, steps: Ints) -> pd.DataFrame:
        """Return the id and time of each step after each origin."""
        ticks = self.panel.ticks(origins)[:, None] + steps
        ids = pd.Index(self.ids)[np.repeat(self.panel.series[origins], len(steps))]
        return pd.DataFrame(
            {self.columns.id: ids, self.columns.time: self.clock.times(ticks.ravel())}
        )

    def history(self) -> pd.DataFrame:
        """Return the values on their grid, with NaN in the gaps."""
        panel = self.panel
        return self.label(np.arange(len(panel.y)), np.zeros(1, int)).assign(
            **{self.columns.target: panel.y}
        )

    def _labels(self, frame: pd.DataFrame) -> pd.Series:
        if not self.has_ids:
            return pd.Series(self.columns.target, frame.index, dtype="category")
        if self.columns.id not in frame and len(self.ids) == 1:
            return pd.Series(self.ids[0], frame.index)
        require_columns([self.columns.id], frame.columns)
        labels = frame[self.columns.id]
        if labels.isna().any():
            raise ValueError(
                f"{self.columns.id!r} is empty in rows {first_few(labels.index[labels.isna()])}."
            )
        return labels

    def _series_of(self, labels: pd.Series) -> Ints:
        codes, distinct = pd.factorize(labels)
        return pd.Index(self.ids, dtype=object).get_indexer(distinct.astype(object))[codes]

    def _static_rows(self, frame: pd.DataFrame, series: Ints, first_new: int) -> Floats:
        if self.static_schema is None or first_new == len(self.ids):
            return np.empty((len(self.ids) - first_new, self.static.shape[1]), np.float32)
        by_series = frame.loc[series >= first_new, self.columns.static].groupby(
            series[series >= first_new]
        )
        for i, column in np.argwhere(by_series.nunique().to_numpy() > 1)[:1]:
            raise ValueError(
                f"The static feature {self.columns.static[column]!r} changes within series "
                f"{self.ids[first_new + i]!r}. Name it among the future features."
            )
        return self.static_schema.encode(by_series.first())

    def _one_per_tick(
        self, series: Ints, ticks: Ints, y: Floats, covariates: Floats
    ) -> tuple[Ints, Ints, Floats, Floats]:
        order = np.lexsort((ticks, series))
        series, ticks, y, covariates = series[order], ticks[order], y[order], covariates[order]
        is_first = np.r_[True, (np.diff(series) != 0) | (np.diff(ticks) != 0)][: len(y)]
        if is_first.all():
            return series, ticks, y, covariates
        how = self.columns.aggregate
        if how is None:
            row = is_first.argmin()
            raise ValueError(
                f"There is more than one row for {self._name(series[row], ticks[row])}. Choose "
                "aggregate= (--aggregate): 'sum', 'mean' or 'first'. If the table holds several "
                "series, name their column with id_col= (--id)."
            )
        cells = np.cumsum(is_first)
        grouped = pd.Series(y).groupby(cells)
        y = grouped.agg(how).where(grouped.count() > 0).to_numpy()
        merged = covariates[is_first]
        if self.future_schema and how != "first":
            numbers = ~self.future_schema.categorical
            merged[:, numbers] = pd.DataFrame(covariates[:, numbers]).groupby(cells).mean()
        return series[is_first], ticks[is_first], y, merged

    def _refuse_old(self, series: Ints, ticks: Ints, before: Panel) -> None:
        last = np.r_[before.last_ticks, np.full(len(self.ids) - len(before), -(2**62))]
        for row in np.flatnonzero(ticks <= last[series])[:1]:
            raise ValueError(
                f"The row for {self._name(series[row], ticks[row])} is not after that series' "
                "last value. update takes new observations only."
            )

    def _check_gaps(self) -> None:
        panel = self.panel
        gaps, y = np.flatnonzero(np.isnan(panel.y)), panel.y[panel.observed]
        if len(gaps) == 0:
            return
        first = self._name(panel.series[gaps[0]], panel.ticks(gaps[:1])[0])
        found = f"{len(gaps):,} of {len(panel.y):,} steps have no value, the first in {first}"
        are_counts = y.min() > 0 and (y == y.round()).all()
        if self.columns.missing is None and are_counts and len(gaps) > _MANY_GAPS * len(panel.y):
            raise ValueError(
                f"{found}. The values are counts and none is 0, so those steps may mean 0. "
                "Choose missing='zero' or missing='gap' (--missing)."
            )
        warnings.warn(f"{found}. They are treated as gaps.", ForecastWarning, stacklevel=5)

    def _name(self, series: int, tick: int) -> str:
        return f"series {self.ids[series]!r} at {self.clock.times(np.array([tick]))[0]}"


def _frame(df: Any, needed: list[str]) -> pd.DataFrame:
    if not is_table(df):
        raise ValueError(f"The series must come as a data frame; got {type(df).__name__}.")
    frame = as_frame(df)
    require_columns(needed, frame.columns)
    if len(frame) == 0:
        raise ValueError("The table has no rows.")
    return frame


def _with_values(frame: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    """Drop empty rows, which need not lie on the grid, unless they keep a time from being 0."""
    has_value = frame[columns.target].notna()
    if not has_value.any():
        raise ValueError(f"The target {columns.target!r} has no values.")
    return frame if has_value.all() or columns.missing == "zero" else frame[has_value]


def _encode(schema: Schema | None, frame: pd.DataFrame) -> Floats:
    return schema.encode(frame) if schema else np.empty((len(frame), 0), np.float32)


def _with_zeros(panel: Panel, before: Panel, empty_series: Ints, empty_ticks: Ints) -> Panel:
    """Put a zero at each absent time up to the table's end. Empty cells stay gaps."""
    series, ticks, y, covariates = panel.observations()
    starts = np.r_[before.last_ticks + 1, panel.first_ticks[len(before) :]]
    counts = panel.last_ticks.max() + 1 - starts
    all_series = np.repeat(np.arange(len(panel)), counts)
    all_ticks = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts - starts, counts)
    given = pd.MultiIndex.from_arrays([np.r_[series, empty_series], np.r_[ticks, empty_ticks]])
    absent = ~pd.MultiIndex.from_arrays([all_series, all_ticks]).isin(given)
    unknown = np.full((absent.sum(), covariates.shape[1]), np.nan, np.float32)
    return Panel.of(
        len(panel),
        np.r_[series, all_series[absent]],
        np.r_[ticks, all_ticks[absent]],
        np.r_[y, np.zeros(absent.sum())],
        np.vstack([covariates, unknown]),
    )
