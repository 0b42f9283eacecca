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
from tubeloss.cli.forecast import (
    Question,
    answer_with_last_rows,
    read_holidays,
    read_tables,
)
from tubeloss.cli.inputs import opened
from tubeloss.cli.options import Cluster
from tubeloss.cli.source import Source
from tubeloss.cli.terminal import note, progress
from tubeloss.cli.times import times_in
from tubeloss.data.columns import Column
from tubeloss.distributed.cluster import connected, results
from tubeloss.files.cells import Cells, find_name
from tubeloss.files.conventions import Conventions
from tubeloss.files.parquet import Parquet, Span
from tubeloss.files.values import Reader
from tubeloss.files.writing import table_writer
from tubeloss.series.parts import draws_of

_PEEKED_ROWS = 200_000


@dataclass(frozen=True)
class _Typed:
    """Reads any span of a table with the same types. ``ids`` has the id's column, if any."""

    table: Parquet
    conventions: Conventions
    time: str
    ids: list[str]
    columns: list[Column]

    def __call__(self, span: Span) -> pd.DataFrame:
        return self.typed(self.table.read(span))

    def typed(self, cells: Cells) -> pd.DataFrame:
        reader = Reader(cells.checked(), self.conventions)
        columns = {column.name: reader.like(column) for column in self.columns}
        ids = {name: reader.verbatim(reader.find(name)) for name in self.ids}
        return pd.DataFrame({self.time: times_in(reader, reader.find(self.time)), **ids, **columns})

    def lazy(self) -> Any:
        import dask.dataframe as dd

        meta = self.typed(next(self.table.batches()))[:0]
        return dd.from_map(self, self.table.spans(), meta=meta, enforce_metadata=False)


def run_forecast_on(
    cluster: Cluster,
    forecaster: Any,
    source: Source,
    question: Question,
    future: Path | None,
    output: Path | None,
) -> None:
    read_holidays(forecaster, source)
    with ExitStack() as stack:
        sources = [source, source.beside(future)] if future else [source]
        files = [_parquet(stack, each) for each in sources]
        static = forecaster.static_features or []
        for name in [forecaster.time_col, forecaster.target_col, *static]:
            find_name(name, files[0][0].names)
        client = stack.enter_context(connected(*cluster, forecaster.n_jobs))
        frame, X_df = _lazy_tables(client, forecaster, *files)
        asked = question.columns(forecaster)
        with progress():
            result = answer_with_last_rows(
                forecaster, X_df, lambda: distributed.forecast(forecaster, frame, X_df, **asked)
            )
        if forecaster.id_col not in frame.columns:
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
    past: tuple[Parquet, Conventions],
    ahead: tuple[Parquet, Conventions] | None = None,
) -> tuple[Any, Any]:
    """Some whole series settle the columns' roles and types, as the table would in one process."""
    peeked = Reader(_some_series(client, past[0], forecaster.id_col).checked(), past[1])
    table, _ = read_tables(forecaster, peeked, ahead and Reader(next(ahead[0].batches()), ahead[1]))
    time, ids = forecaster.time_col, [name for name in [forecaster.id_col] if name in table]
    known, static = (
        [_column(name, table[name]) for name in names]
        for names in (forecaster.future_features, forecaster.static_features)
    )
    target = Column(forecaster.target_col, "number")
    frame = _Typed(*past, time, ids, [target, *known, *static]).lazy()
    return frame, ahead and _Typed(*ahead, time, ids, known).lazy()


def _column(name: str, values: pd.Series) -> Column:
    column = Column.infer(name, values)
    is_label = isinstance(values.dtype, pd.CategoricalDtype) or column.kind == "unused"
    return replace(column, kind="category") if is_label else column


def _some_series(client: Any, table: Parquet, id_col: str) -> Cells:
    """Fetch all rows of some series, and of at least one."""
    spans, has_ids = table.spans(), id_col != "unique_id" or id_col in table.names
    name = find_name(id_col, table.names) if has_ids else None
    share = _PEEKED_ROWS / sum(span.rows for span in spans)
    draw = max(share, _draws(next(table.batches()), name).min())
    parts = results(client, client.map(partial(_drawn, table, name, draw), spans, pure=False))
    rows = pd.Index(np.concatenate([part.rows for part in parts]))
    return Cells(pa.concat_tables(part.table for part in parts), rows, table.headers)


def _draws(cells: Cells, id_col: str | None) -> np.ndarray:
    return draws_of(cells.series(id_col).to_frame(), id_col) if id_col else np.zeros(len(cells))


def _drawn(table: Parquet, id_col: str | None, draw: float, span: Span) -> Cells:
    cells = table.read(span)
    is_drawn = _draws(cells, id_col) <= draw
    return Cells(cells.table.filter(is_drawn), cells.rows[is_drawn], cells.headers)


def _write(client: Any, result: Any, output: Path | None) -> int:
    """Fetch and write one part at a time. Return the number of rows."""
    waiting, rows = client.compute(result.to_delayed())[::-1], 0
    with table_writer(output, may_be_folder=True) as write:
        while waiting:
            (part,) = results(client, [waiting.pop()])
            if len(part):
                table = pa.Table.from_pandas(part, preserve_index=False)
                write(Cells(table, part.index, table.column_names))
                rows += len(part)
    return rows
