"""Between a user's long table and a panel."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tubeloss.data.schema import Schema, require_columns
from tubeloss.maths.checks import Floats, Ints, Mask, first_few
from tubeloss.series.cells import refuse_stray_times
from tubeloss.series.clock import Clock
from tubeloss.series.columns import (
    Columns,
    checked_frame,
    clock_of,
    parsed_rows,
    series_numbers,
    series_order,
    warn_of_unused_columns,
)
from tubeloss.series.gaps import Gaps
from tubeloss.series.groups import plain_values
from tubeloss.series.ids import id_order, respelled, series_ids
from tubeloss.series.panel import Panel, runs
from tubeloss.series.revisions import revised
from tubeloss.series.rollup import Source
from tubeloss.series.warnings import warn
from tubeloss.storage.records import require, stored
from tubeloss.wording import shown


@stored("future_rows")
@dataclass(frozen=True)
class FutureRows:
    """Future features at ticks after their series' last values."""

    series: Ints
    ticks: Ints
    covariates: Floats


@stored("series_table")
@dataclass(frozen=True)
class SeriesTable:
    """A panel, with what it takes to read more rows into it and to label its forecasts.

    ``static`` is encoded for the learners. ``static_values`` has each column as it was given.
    """

    # Whether these are only some of the table's series.
    is_part: ClassVar[bool] = False
    columns: Columns
    clock: Clock
    future_schema: Schema | None
    static_schema: Schema | None
    has_ids: bool
    ids: list[Any]
    static: Floats
    panel: Panel
    source: Source | None = None
    future_rows: FutureRows | None = None
    static_values: dict[str, list[Any]] = field(default_factory=dict)

    @classmethod
    def read(cls, df: Any, columns: Columns) -> "SeriesTable":
        whole = checked_frame(df, columns.needed)
        has_ids = columns.check_table(whole.columns)
        frame, times, y = parsed_rows(whole, columns)
        has_value = ~np.isnan(y)
        refuse_stray_times(times[has_value])
        on_grid = has_value | (columns.missing == "zero")
        clock = clock_of(series_numbers(frame, columns)[on_grid], times[on_grid], columns)
        future, static = (
            Schema.infer(frame.loc[on_grid, names], True) if names else None
            for names in (columns.future, columns.static)
        )
        table = cls.empty(columns, clock, future, static, has_ids)._with_rows(frame, times, y)
        Gaps.of(table.panel, table.name).check(columns.missing)
        warn_of_unused_columns(whole, columns)
        return table

    @staticmethod
    def empty(
        columns: Columns, clock: Clock, future: Schema | None, static: Schema | None, has_ids: bool
    ) -> "SeriesTable":
        nothing = np.empty(0, int)
        covariates, statics = (
            np.empty((0, len(schema.categorical) if schema else 0), np.float32)
            for schema in (future, static)
        )
        panel = Panel.of(0, nothing, nothing, np.empty(0), covariates)
        table = SeriesTable(columns, clock, future, static, has_ids, [], statics, panel)
        return replace(table, static_values={name: [] for name in columns.by_series})

    def emptied(self) -> "SeriesTable":
        """Return a table that reads rows as this one does, and has no series."""
        schemas = self.future_schema, self.static_schema
        return self.empty(self.columns, self.clock, *schemas, self.has_ids)

    def check(self) -> None:
        by_series: list[Any] = [self.static, self.panel, *self.static_values.values()]
        require(all(len(each) == len(self.ids) for each in by_series), "the number of series")
        if rows := self.future_rows:
            shape = (*rows.series.shape, self.panel.covariates.shape[1])
            fits = rows.covariates.shape == shape and rows.ticks.shape == rows.series.shape
            require(fits and np.isin(rows.series, range(len(self.ids))).all(), "the future rows")

    def extended(self, df: Any, may_revise: bool = True) -> "SeriesTable":
        """Add rows of known and new series. Those up to a series' end revise it."""
        columns = self.columns
        whole = checked_frame(df, [columns.time, columns.target, *columns.future])
        frame, times, y = parsed_rows(whole, columns)
        if isinstance(times, pd.DatetimeIndex) == self.clock.is_calendar:
            self.refuse_strays(times[~np.isnan(y)])
        return self._with_rows(frame, times, y, may_revise)

    def refuse_strays(self, times: pd.Index) -> None:
        ticks = runs(self.panel.first_ticks, self.panel.lengths)[~np.isnan(self.panel.y)]
        refuse_stray_times(times, self.clock.times(pd.unique(ticks)))

    def whole(self) -> "SeriesTable":
        """Return the table with all of its history in the panel."""
        return self

    def stored_fields(self, **changes: Any) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(SeriesTable)} | changes

    def rows_ahead(self, frame: pd.DataFrame, times: pd.Index, h: int | None = None) -> FutureRows:
        """Read the future features in the ``h`` steps, or all, after each series' last value."""
        assert self.future_schema
        is_open = ~self.clock.is_closed(times)
        frame, times = frame[is_open], times[is_open]
        labels = self.labels(self._respelled(frame, times))
        series = self.series_of(labels)
        if (series < 0).any():
            warn(
                "Series with future features but no history get no forecast: "
                f"{first_few(map(repr, labels[series < 0].drop_duplicates()))}."
            )
        ticks = self.clock.ticks(times, resample=self.columns.freq is not None)
        steps = ticks - np.r_[self.panel.last_ticks, 0][series]
        used = (series >= 0) & (steps > 0) & (steps <= (h or np.inf))
        frame, series, ticks = frame[used], series[used], ticks[used]
        for row, column in np.argwhere(frame[self.columns.future].isna().to_numpy())[:1]:
            where = self.name(series[row], ticks[row])
            raise ValueError(f"The future has no {self.columns.future[column]!r} for {where}.")
        series, ticks, _, encoded = self._one_per_tick(
            series, ticks, np.zeros(len(frame)), self._encode(self.future_schema, frame)
        )
        return FutureRows(series, ticks, encoded)

    def label(self, origins: Ints, steps: Ints) -> pd.DataFrame:
        """Return the id and time of each step after each origin."""
        ticks = self.panel.ticks(origins)[:, None] + steps
        ids = self.id_columns(np.repeat(self.panel.series[origins], len(steps)))
        return pd.DataFrame(ids | {self.columns.time: self.clock.times(ticks.ravel())})

    def id_columns(self, series: Ints | slice) -> dict[str, pd.Index]:
        """Return the cells that name these series in the user's table."""
        names = self.columns.ids
        cells = self.static_values if len(names) > 1 else {names[0]: self.ids}
        return {name: pd.Index(cells[name])[series] for name in names}

    def history(self) -> pd.DataFrame:
        """Return the values on their grid, with NaN in the gaps."""
        panel = self.panel
        return self.label(np.arange(len(panel.y)), np.zeros(1, int)).assign(
            **{self.columns.target: panel.y}
        )

    def series_of(self, labels: pd.Series) -> Ints:
        """Return each id's series, or -1."""
        codes, distinct = pd.factorize(labels)
        return pd.Index(self.ids, dtype=object).get_indexer(distinct.astype(object))[codes]

    def name(self, series: int, tick: int) -> str:
        return f"series {self.ids[series]!r} at {shown(self.clock.times(np.array([tick]))[0])}"

    def _with_rows(
        self, frame: pd.DataFrame, times: pd.Index, y: Floats, may_revise: bool = True
    ) -> "SeriesTable":
        # Empty rows need not lie on the grid, unless they keep a time from being 0.
        is_past = ~np.isnan(y) | (self.columns.missing == "zero")
        frame = self._respelled(frame, times)
        table, y = self._without_partial_periods(frame, times, y)
        table = table._with_history(frame[is_past], times[is_past], y[is_past], may_revise)
        return table._with_future_rows(frame, times, np.isnan(y)) if self.future_schema else table

    def _without_partial_periods(
        self, frame: pd.DataFrame, times: pd.Index, y: Floats
    ) -> tuple["SeriesTable", Floats]:
        """Blank the values of a roll-up's first and last periods, where rows are lacking."""
        columns, rows = self.columns, np.flatnonzero(~np.isnan(y))
        if not columns.is_rolled_up:
            return self, y
        labels, times = self.labels(frame.iloc[rows]), times[rows]
        source, is_partial = self._partial_rows(labels, times)
        if self.source and self.ids:
            ends = np.r_[self.panel.last_ticks, -(2**62)][self.series_of(labels)]
            is_held = self.clock.ticks(times, resample=True) <= ends
            is_partial |= is_held & self.source.are_sparse(labels, times)
        if is_partial.any():
            ticks = self.clock.ticks(times[is_partial], resample=True)
            periods = first_few(
                shown(self.clock.times(np.array([tick]))[0])
                + (f" (series {first_few(map(repr, ids.unique().tolist()), 3)})" * self.has_ids)
                for tick, ids in labels[is_partial].groupby(ticks)
            )
            if is_partial.all() and not (self.ids or self.is_part):
                raise ValueError(
                    f"The rows cover no whole period of freq, only parts of {periods}."
                )
            advice = " Send each again whole." if self.ids else ""
            warn(f"Periods that the rows cover only in part are left out: {periods}.{advice}")
            y = y.copy()
            y[rows[is_partial]] = np.nan
        return replace(self, source=source), y

    def _partial_rows(self, labels: pd.Series, times: pd.Index) -> tuple[Source, Mask]:
        source = self.source or Source.infer(times, self.clock)
        return source.partial_rows(labels, times, self.clock, self.columns.missing == "zero")

    def _with_history(
        self, frame: pd.DataFrame, times: pd.Index, y: Floats, may_revise: bool
    ) -> "SeriesTable":
        columns, labels = self.columns, self.labels(frame)
        known = pd.Index(self.ids, dtype=object)
        distinct = pd.Index(pd.unique(labels[~np.isnan(y)]).tolist(), dtype=object)
        new = distinct[known.get_indexer(distinct) < 0]
        table = replace(self, ids=self.ids + new[id_order(new.tolist())].tolist())
        series = table.series_of(labels)
        ticks = self.clock.ticks(times, resample=columns.freq is not None)
        table = table._with_static(frame, series, len(self.ids))
        kept = series >= 0
        rows: tuple[Any, ...] = table._one_per_tick(
            series[kept], ticks[kept], y[kept], self._encode(self.future_schema, frame)[kept]
        )
        last = np.r_[self.panel.last_ticks, np.full(len(new), -(2**62))]
        is_old, is_zero = rows[1] <= last[rows[0]], columns.missing == "zero"
        is_added = ~np.isnan(rows[2]) & ~is_old
        added = Panel.of(len(table.ids), *(values[is_added] for values in rows))
        if is_zero:
            starts = np.r_[self.panel.last_ticks + 1, added.first_ticks[len(self.ids) :]]
            added = added.with_zeros(starts, self._last_tick(rows[1][is_added]), *rows[:2])
        table = replace(table, panel=Panel.joined([self.panel, added]))
        if not (may_revise and is_old.any()):
            return table
        old = [values[is_old] for values in rows]
        table = table.whole() if (old[1] < table.panel.first_ticks[old[0]]).any() else table
        return replace(table, panel=revised(table.panel, old, is_zero))

    def _last_tick(self, new: Ints) -> int:
        """Return the table's end once it has values at the ``new`` ticks."""
        return int(np.r_[self.panel.last_ticks, new].max())

    def _with_future_rows(
        self, frame: pd.DataFrame, times: pd.Index, is_empty: Mask
    ) -> "SeriesTable":
        """Keep the rows that have features and no target, until values overtake them."""
        columns, parts = self.columns, [self.future_rows] if self.future_rows else []
        is_future = is_empty & frame[columns.future].notna().all(axis=1).to_numpy()
        if is_future.any() and columns.freq is None:
            is_future[is_future] = self.clock.is_on_grid(times[is_future])
        if is_future.any():
            parts.append(self.rows_ahead(frame[is_future], times[is_future]))
        if not parts:
            return self
        arrays = zip(*((part.series, part.ticks, part.covariates) for part in parts), strict=True)
        series, ticks, covariates = map(np.concatenate, arrays)
        is_replaced = pd.MultiIndex.from_arrays([series, ticks]).duplicated("last")
        kept = ~is_replaced & (ticks > self.panel.last_ticks[series])
        return replace(self, future_rows=FutureRows(series[kept], ticks[kept], covariates[kept]))

    def labels(self, frame: pd.DataFrame) -> pd.Series:
        """Return each row's id."""
        columns = self.columns
        if not self.has_ids:
            return pd.Series(columns.target, frame.index, dtype="category")
        if not columns.has_ids(frame) and len(self.ids) == 1:
            return pd.Series(self.ids[0], frame.index)
        require_columns(columns.ids, frame.columns)
        for name in columns.ids:
            if (is_empty := frame[name].isna()).any():
                raise ValueError(f"{name!r} is empty in rows {first_few(frame.index[is_empty])}.")
        return series_ids(frame, columns.id)

    def _respelled(self, frame: pd.DataFrame, times: pd.Index) -> pd.DataFrame:
        if not (self.has_ids and self.columns.has_ids(frame)):
            return frame
        known = pd.DataFrame(self.id_columns(slice(None)))
        return respelled(frame, times, known, self.columns.aggregate is not None)

    def _with_static(self, frame: pd.DataFrame, series: Ints, first_new: int) -> "SeriesTable":
        names = self.columns.by_series
        if not names or first_new == len(self.ids):
            return replace(
                self, static=np.resize(self.static, (len(self.ids), self.static.shape[1]))
            )
        require_columns(names, frame.columns)
        by_series = frame.loc[series >= first_new, names].groupby(series[series >= first_new])
        for i, column in np.argwhere(by_series.nunique().to_numpy() > 1)[:1]:
            raise ValueError(
                f"The static feature {names[column]!r} changes within series "
                f"{self.ids[first_new + i]!r}. Name it among the future features."
            )
        new = by_series.first()
        values = {name: old + plain_values(new[name]) for name, old in self.static_values.items()}
        static = np.vstack([self.static, self._encode(self.static_schema, new)])
        return replace(self, static=static, static_values=values)

    def _one_per_tick(
        self, series: Ints, ticks: Ints, y: Floats, covariates: Floats
    ) -> tuple[Ints, Ints, Floats, Floats]:
        order = series_order(series, ticks)
        series, ticks, y, covariates = series[order], ticks[order], y[order], covariates[order]
        is_first = np.r_[True, (np.diff(series) != 0) | (np.diff(ticks) != 0)][: len(y)]
        if is_first.all():
            return series, ticks, y, covariates
        how = self.columns.aggregate
        if how is None:
            row = is_first.argmin()
            raise ValueError(
                f"There is more than one row for {self.name(series[row], ticks[row])}. Choose "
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

    def _encode(self, schema: Schema | None, frame: pd.DataFrame) -> Floats:
        if schema is None:
            return np.empty((len(frame), 0), np.float32)
        return schema.encode(frame, warn=not self.is_part)
