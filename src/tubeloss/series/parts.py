"""Read some series of a table just as they would be read with all the others.

Each series has a *draw*, a hash of its id between 0 and 1. A sample is the series with the lowest
draws, so it does not depend on where their rows are.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from tubeloss.data.columns import Column
from tubeloss.data.inputs import as_frame
from tubeloss.data.labels import fold, labels_of, tidy_labels
from tubeloss.data.schema import Schema
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.series.cells import as_times, holds_time, refuse_stray_times
from tubeloss.series.columns import Columns, clock_of, parsed_rows, series_numbers
from tubeloss.series.ids import id_names, id_order, series_ids
from tubeloss.series.panel import Panel
from tubeloss.series.rollup import Source, TableEdges
from tubeloss.series.table import SeriesTable

# However long the series are, a sample has this many.
_FEWEST_SERIES = 8
# A column with more labels than this names the series, and keeps only those of the sample.
_MOST_LABELS = 50_000


def draws_of(frame: pd.DataFrame, id_col: str | list[str]) -> Floats:
    """Return the draw of each row's series. It is the same for 7 and 7.0, and in any case."""
    if not set(id_names(id_col)) <= set(frame):
        return np.zeros(len(frame))
    codes, labels = labels_of(series_ids(frame, id_col))
    hashes = pd.util.hash_array(np.array(list(map(fold, labels)), object), categorize=False)
    return np.r_[hashes / 2.0**64, 0.0][codes]


class Census(NamedTuple):
    """What rows in any order tell of their table.

    ``times`` are the distinct cells of the rows with a value, and ``blank_times`` of the others.
    ``labels`` are the distinct cells of each feature that is no number, or None if too many.
    """

    rows: int
    times: pd.Series
    blank_times: pd.Series
    lowest_draws: Floats
    labels: dict[str, pd.Series | None]

    @classmethod
    def of(cls, frame: pd.DataFrame, columns: Columns) -> "Census":
        has_value = frame[columns.target].notna() if columns.target in frame else False
        has_value = np.broadcast_to(has_value, len(frame))
        times, draws = frame[columns.time], pd.unique(draws_of(frame, columns.id)[has_value])
        features = frame[[name for name in columns.future + columns.static if name in frame]]
        return cls(
            len(frame),
            _distinct([times[has_value]]),
            _distinct([times[~has_value]]),
            np.sort(draws)[:_FEWEST_SERIES],
            {
                str(name): None if cells.dtype.kind in "biufmM" else _few([cells.dropna()])
                for name, cells in features.items()
                if cells.notna().any()
            },
        )

    @classmethod
    def joined(cls, parts: list["Census"]) -> "Census":
        rows, times, blank_times, draws, labels = zip(*parts, strict=True)
        names = dict.fromkeys(name for each in labels for name in each)
        return cls(
            sum(rows),
            _distinct(list(times)),
            _distinct(list(blank_times)),
            np.unique(np.concatenate(draws))[:_FEWEST_SERIES],
            {name: _few([each[name] for each in labels if name in each]) for name in names},
        )

    def highest_draw(self, share: float) -> float:
        """Return the draw up to which series make up about this share of the table."""
        return float(np.clip(share, self.lowest_draws.max(initial=0), 1))

    def parsed_times(self, are_all_needed: bool) -> pd.Series:
        """Return each time by its cell. How text is read depends on all of it."""
        blank = self.blank_times
        cells = _distinct([self.times, blank if are_all_needed else blank[holds_time(blank)]])
        return pd.Series(as_times(cells), cells.to_numpy())

    def with_labels(self, schema: Schema) -> Schema:
        """Add the labels that the schema's sample lacked."""

        def extended(column: Column) -> Column:
            cells = self.labels.get(column.name)
            if column.kind != "category" or cells is None:
                return column
            labels = tidy_labels(cells.sort_values(key=lambda c: c.map(str)), column.spellings)
            rare = [each for each in labels.cat.categories if each not in column.spellings.codes]
            return column.with_levels(column.levels + rare)

        return replace(schema, columns=list(map(extended, schema.columns)))

    def warn_of_unseen(self, schema: Schema | None) -> None:
        for column in schema.used if schema else []:
            if column.kind == "category" and (cells := self.labels.get(column.name)) is not None:
                Schema([column], True).encode(cells.to_frame(column.name))


def _distinct(parts: list[pd.Series]) -> pd.Series:
    filled = [part.drop_duplicates() for part in parts if len(part)] or parts[:1]
    plain = [
        pd.Series(np.asarray(p), p.index, name=p.name) if p.dtype == "category" else p
        for p in filled
    ]
    return pd.concat(plain).drop_duplicates()


def _few(parts: list[Any]) -> pd.Series | None:
    cells = None if any(part is None for part in parts) else _distinct(parts)
    return cells if cells is not None and len(cells) <= _MOST_LABELS else None


@dataclass(frozen=True, kw_only=True)
class TablePart(SeriesTable):
    """Some of a table's series, with what is decided by all: its end, and a roll-up's edges."""

    is_part: ClassVar[bool] = True
    last_tick: int
    edges: TableEdges | None
    times_by_cell: pd.Series | None

    @classmethod
    def without_series(
        cls, census: Census, pilot: pd.DataFrame, columns: Columns, fitted: SeriesTable | None
    ) -> "TablePart":
        """The grid and the features' encoding are the ``fitted`` ones, or else inferred.

        The ``pilot`` has all rows of some series. With ``edges``, add the sparsest series' gaps.
        """
        is_zero = columns.missing == "zero"
        by_cell = census.parsed_times(is_zero)
        valued = pd.Index(by_cell[: len(census.times)]).unique()
        refuse_stray_times(valued)
        texts = text_times(by_cell)
        if fitted:
            empty = replace(fitted.emptied(), has_ids=columns.has_ids(pilot))
            census.warn_of_unseen(empty.future_schema)
            census.warn_of_unseen(empty.static_schema)
        else:
            all_times = pd.Index(by_cell).unique() if is_zero else valued
            empty = _inferred(census, with_times(pilot, columns, texts), all_times, columns)
        ticks = empty.clock.ticks(valued, resample=columns.freq is not None)
        source, edges = None, None
        if columns.is_rolled_up:
            source = Source.infer(valued, empty.clock)
            edges = TableEdges(source.cut_periods(valued, empty.clock), 0)
            ticks = ticks[~np.isin(ticks, edges.cut_periods)]
        known = empty.stored_fields(source=source)
        last = int(ticks.max(initial=-(2**62)))
        return cls(**known, last_tick=last, edges=edges, times_by_cell=texts)

    def filled(self, rows: pd.DataFrame) -> SeriesTable:
        """Read all the rows of some series."""
        parsed = self._parsed(rows)
        return self._with_rows(*parsed) if parsed else self

    def longest_usual_gap(self, rows: pd.DataFrame) -> int:
        """Return how many steps of a roll-up's source these rows' sparsest series may skip."""
        if not (self.source and (parsed := self._parsed(rows))):
            return 0
        frame, times, y = parsed
        return self.source.sparsest(self.labels(frame[~np.isnan(y)]), times[~np.isnan(y)])

    def _parsed(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.Index, Floats] | None:
        if rows[self.columns.target].isna().all():
            return None
        return parsed_rows(with_times(rows, self.columns, self.times_by_cell), self.columns)

    def _last_tick(self, new: Ints) -> int:
        return self.last_tick

    def _partial_rows(self, labels: pd.Series, times: pd.Index) -> tuple[Source, Mask]:
        assert self.source
        is_zero = self.columns.missing == "zero"
        return self.source.partial_rows(labels, times, self.clock, is_zero, self.edges)


def text_times(by_cell: pd.Series) -> pd.Series | None:
    """Dates and numbers are read alike anywhere, so only text needs its times looked up."""
    return None if by_cell.index.dtype.kind in "iufM" else by_cell


def with_times(rows: pd.DataFrame, columns: Columns, by_cell: pd.Series | None) -> pd.DataFrame:
    rows = as_frame(rows)
    if by_cell is None:
        return rows
    times = by_cell.reindex(rows[columns.time].to_numpy()).array
    return rows.assign(**{columns.time: times})


def _inferred(
    census: Census, pilot: pd.DataFrame, all_times: pd.Index, columns: Columns
) -> SeriesTable:
    """The pilot's series tell the step. Each time that they lack joins them as a series."""
    frame, times, y = parsed_rows(pilot, columns)
    on_grid = ~np.isnan(y) | (columns.missing == "zero")
    frame, times, has_ids = frame[on_grid], times[on_grid], columns.has_ids(frame)
    series, others = series_numbers(frame, columns), all_times.difference(times)
    with_others = np.r_[series, series.max() + 1 + np.arange(len(others))]
    clock = clock_of(with_others, times.append(others) if len(others) else times, columns)
    # A schema depends on the order of the rows.
    ids = pd.unique(series_ids(frame, columns.id)).tolist() if has_ids else [0]
    ranks = np.argsort(id_order(ids))[series]
    frame = frame.iloc[np.lexsort((np.asarray(times.astype("int64")), ranks))]
    future, static = (
        census.with_labels(Schema.infer(frame[names], True)) if names else None
        for names in (columns.future, columns.static)
    )
    return SeriesTable.empty(columns, clock, future, static, has_ids)


class SeriesSample(NamedTuple):
    """Some series of a table, to fit on."""

    ids: list[Any]
    static: Floats
    panel: Panel

    @classmethod
    def of(cls, table: SeriesTable, highest_draw: float) -> "SeriesSample":
        draws = draws_of(pd.DataFrame({"id": table.ids}, dtype=object), "id") * table.has_ids
        series = np.flatnonzero(draws <= highest_draw)
        ids = [table.ids[each] for each in series]
        return cls(ids, table.static[series], table.panel.latest(series, len(table.panel.y)))


def sampled_table(empty: SeriesTable, samples: list[SeriesSample]) -> SeriesTable:
    """Return one table of the samples' series, in the order of their ids."""
    ids = [name for sample in samples for name in sample.ids]
    order, panel = id_order(ids), Panel.stacked([sample.panel for sample in samples])
    return replace(
        empty,
        ids=[ids[each] for each in order],
        static=np.vstack([sample.static for sample in samples])[order],
        panel=panel.latest(order, len(panel.y)),
    )
