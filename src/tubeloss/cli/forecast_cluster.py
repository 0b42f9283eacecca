"""`tubeloss forecast` on a Dask cluster. Workers read the Parquet files themselves."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tubeloss import distributed
from tubeloss.cli.cluster import parquet_of
from tubeloss.cli.forecast import answer_with_last_rows
from tubeloss.cli.forecast_answer import Question
from tubeloss.cli.inputs import opened
from tubeloss.cli.options import Cluster, Layout
from tubeloss.cli.roles import listed_names
from tubeloss.cli.series_tables import read_first_tables, read_holidays, resolved
from tubeloss.cli.source import Source
from tubeloss.cli.terminal import note, progress
from tubeloss.cli.times import times_in
from tubeloss.data.columns import Column
from tubeloss.distributed.cluster import connected, results
from tubeloss.files.cells import Cells
from tubeloss.files.conventions import Conventions
from tubeloss.files.parquet import Parquet, Span
from tubeloss.files.values import Reader
from tubeloss.files.writing import table_writer
from tubeloss.series.parts import draws_of

_PEEKED_ROWS = 200_000


@dataclass(frozen=True)
class _Typed:
    """Reads any span of a table with the same types."""

    table: Parquet
    conventions: Conventions
    layout: Layout
    columns: list[Column]

    def __call__(self, span: Span) -> pd.DataFrame:
        return self.typed(self.table.read(span))

    def typed(self, cells: Cells) -> pd.DataFrame:
        reader = Reader(cells.checked(), self.conventions)
        columns = {column.name: reader.like(column) for column in self.columns}
        ids = {name: reader.verbatim(reader.find(name)) for name in self.layout.ids}
        times = times_in(reader, str(self.layout.time))
        return pd.DataFrame({self.layout.time_col: times, **columns, **ids})

    def lazy(self) -> Any:
        import dask.dataframe as dd

        meta = self.typed(next(self.table.batches()))[:0]
        return dd.from_map(self, self.table.spans(), meta=meta, enforce_metadata=False)


def run_forecast_on(
    cluster: Cluster,
    forecaster: Any,
    source: Source,
    layout: Layout,
    future: Path | None,
    question: Question,
    output: Path | None,
) -> None:
    read_holidays(forecaster, source)
    with ExitStack() as stack:
        sources = [source, source.beside(future)] if future else [source]
        files = [_parquet(stack, each) for each in sources]
        layout = resolved(layout, files[0][0].names)
        for entry in filter(None, [layout.time, layout.target, *layout.static]):
            listed_names(entry, files[0][0].names)  # A mistyped name needs no cluster to be found.
        client = stack.enter_context(connected(*cluster, forecaster.n_jobs))
        frame, X_df = _lazy_tables(client, forecaster, layout, *files)
        asked = question.columns(forecaster)
        with progress():
            result = answer_with_last_rows(
                forecaster, X_df, lambda: distributed.forecast(forecaster, frame, X_df, **asked)
            )
        if not layout.ids:
            result = result.drop(columns=forecaster.id_col)
        rows = _write(client, result, output)
    note(f"Forecast {rows // forecaster.h:,} series.")
    if output:
        note(f"Wrote {rows:,} rows to {output}.")


def _parquet(stack: ExitStack, source: Source) -> tuple[Parquet, Conventions]:
    conventions = stack.enter_context(opened(source))
    if not (table := parquet_of(conventions, source)).spans():
        raise ValueError(f"{source.label} has no rows.")
    return table, conventions


def _lazy_tables(
    client: Any,
    forecaster: Any,
    layout: Layout,
    past: tuple[Parquet, Conventions],
    ahead: tuple[Parquet, Conventions] | None = None,
) -> tuple[Any, Any]:
    """Some whole series settle the columns' roles and types, as the table would in one process."""
    peeked = Reader(_some_series(client, past[0], layout.ids).checked(), past[1])
    future = ahead and Reader(next(ahead[0].batches()), ahead[1])
    table, _, layout = read_first_tables(forecaster, layout, peeked, future)
    known, static = (
        [_column(name, table[name]) for name in names]
        for names in (forecaster.future_features, forecaster.static_features)
    )
    target = Column(forecaster.target_col, "number")
    frame = _Typed(*past, layout, [target, *known, *static]).lazy()
    return frame, ahead and _Typed(*ahead, layout, known).lazy()


def _column(name: str, values: pd.Series) -> Column:
    column = Column.infer(name, values)
    is_label = isinstance(values.dtype, pd.CategoricalDtype) or column.kind == "unused"
    return replace(column, kind="category") if is_label else column


def _some_series(client: Any, table: Parquet, ids: list[str]) -> Cells:
    """Fetch all rows of some series, and of at least one."""
    spans = table.spans()
    share = _PEEKED_ROWS / sum(span.rows for span in spans)
    draw = max(share, _draws(next(table.batches()), ids).min())
    parts = results(client, client.map(partial(_drawn, table, ids, draw), spans, pure=False))
    rows = pd.Index(np.concatenate([part.rows for part in parts]))
    return Cells(pa.concat_tables(part.table for part in parts), rows, table.headers)


def _draws(cells: Cells, ids: list[str]) -> np.ndarray:
    frame = pd.DataFrame({name: cells.series(name) for name in ids})
    return draws_of(frame, ids) if ids else np.zeros(len(cells))


def _drawn(table: Parquet, ids: list[str], draw: float, span: Span) -> Cells:
    cells = table.read(span)
    is_drawn = _draws(cells, ids) <= draw
    return Cells(cells.table.filter(is_drawn), cells.rows[is_drawn], cells.headers)


def _write(client: Any, result: Any, output: Path | None) -> int:
    """Fetch and write one part at a time. Return the number of rows."""
    waiting, rows = client.compute(result.to_delayed())[::-1], 0
    with table_writer(output, may_be_folder=True) as write:
        while waiting:
            (part,) = results(client, [waiting.pop()])
            if len(part):
                write(Cells.of(part))
                rows += len(part)
    return rows
