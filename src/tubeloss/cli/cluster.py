"""`tubeloss fit` and `predict` on a Dask cluster. Workers read the Parquet files themselves."""

from collections import deque
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from tubeloss import distributed
from tubeloss.cli.batches import Predictions, Tally, predict_batch
from tubeloss.cli.fit import save_and_describe
from tubeloss.cli.giveaways import find_giveaways
from tubeloss.cli.inputs import opened
from tubeloss.cli.options import Cluster, Request, Roles
from tubeloss.cli.outputs import check_model_output
from tubeloss.cli.roles import feature_frame, resolved, time_col
from tubeloss.cli.source import Source
from tubeloss.cli.terminal import note, progress
from tubeloss.data.columns import Column
from tubeloss.distributed.cluster import connected, live_workers, results
from tubeloss.files.cells import Cells
from tubeloss.files.conventions import Conventions
from tubeloss.files.parquet import Parquet, Span
from tubeloss.files.tables import STANDARD_STREAM
from tubeloss.files.values import Reader, check_no_missing_code

_PEEKED_ROWS = 20_000


@dataclass(frozen=True)
class _Typed:
    """Reads any span of the table with the same types."""

    table: Parquet
    conventions: Conventions
    columns: list[Column]
    target: str

    def __call__(self, span: Span) -> pd.DataFrame:
        return self.typed(self.table.read(span))

    def typed(self, cells: Cells) -> pd.DataFrame:
        reader = Reader(cells.checked(), self.conventions)
        frame = pd.DataFrame({column.name: reader.like(column) for column in self.columns})
        frame = frame.astype({c.name: "category" for c in self.columns if c.kind == "category"})
        return frame[frame[self.target].notna()]

    def peek(self, span: Span, share: float) -> tuple[int, pd.DataFrame]:
        """Return the number of rows with a target, and a sample of them."""
        frame = self(span)
        return len(frame), frame.sample(frac=share, random_state=0)


def run_fit_on(cluster: Cluster, model: Any, source: Source, roles: Roles, output: Path) -> None:
    import dask.dataframe as dd

    check_model_output(output, source.path)
    with opened(source) as conventions:
        table = parquet_of(conventions, source)
        roles = resolved(roles, table.names)
        typed = _Typed(table, conventions, _columns(conventions, roles), roles.target)
    spans = table.spans()
    total = sum(span.rows for span in spans)
    if total == 0:
        raise ValueError(f"{source.path} has no rows.")
    with connected(*cluster, model.n_jobs) as client:
        peek = partial(typed.peek, share=min(1, _PEEKED_ROWS / total))
        counts, samples = zip(*results(client, client.map(peek, spans)), strict=True)
        if sum(counts) < total:
            note(f"Left out {total - sum(counts):,} of {total:,} rows with no {roles.target}.")
        peeked = pd.concat([sample for sample in samples if len(sample)] or samples)
        check_no_missing_code(peeked[roles.target], conventions)
        frame = dd.from_map(typed, spans, meta=samples[0][:0], enforce_metadata=False)
        with progress():
            fitted = distributed.fit(
                model,
                frame,
                roles.target,
                features=roles.features,
                sample_weight=roles.weight,
                groups=roles.group,
                calibrate_by=roles.by,
                time_col=time_col(roles),
            )
    giveaways = find_giveaways(peeked[roles.features], peeked[roles.target])
    save_and_describe(fitted, roles, conventions.to_remember(), giveaways, output)


def predictions_on(
    cluster: Cluster, model: Any, source: Source, conventions: Conventions, request: Request
) -> Predictions:
    """Yield the spans in order. Only a few are under way at once, so memory does not grow."""
    table = parquet_of(conventions, source)
    # This shows a mistake at once, and settles the file's conventions for every worker.
    first = predict_batch(model, next(table.batches()), conventions, request)
    if not (spans := table.spans()):
        yield first
        return
    with connected(*cluster, model.n_jobs) as client:
        shared = model.set_params(n_jobs=1), table, conventions, request
        sent = client.submit(tuple, shared, pure=False)  # Once, and not with every span.
        window, waiting = 2 * sum(live_workers(client).values()), deque[Any]()
        for span in spans:
            waiting.append(client.submit(_predict_span, sent, span, pure=False))
            if len(waiting) > window:
                yield from results(client, [waiting.popleft()])
        while waiting:
            yield from results(client, [waiting.popleft()])


def _predict_span(shared: tuple[Any, ...], span: Span) -> tuple[Cells, Tally]:
    model, table, conventions, request = shared
    return predict_batch(model, table.read(span).checked(), conventions, request)


def parquet_of(conventions: Conventions, source: Source) -> Parquet:
    if not isinstance(conventions.table, Parquet) or source.path == STANDARD_STREAM:
        raise ValueError(
            "--workers and --scheduler take a Parquet file, or a folder of them, and "
            f"{source.label} is neither."
        )
    return conventions.table


def _columns(conventions: Conventions, roles: Roles) -> list[Column]:
    """Type each column by the first batch in which it has a value, as the table may be sorted."""
    columns = {name: Column(name, "number") for name in (roles.target, roles.weight) if name}
    wanted = [name for name in [*roles.features, roles.by] if name]
    for cells in conventions.table.batches():
        filled = [name for name in wanted if cells.table[name].null_count < len(cells)]
        reader = Reader(cells, conventions)
        for name, values in feature_frame(reader, roles._replace(features=filled)).items():
            is_label = isinstance(values.dtype, pd.CategoricalDtype)
            column = Column.infer(name, values)
            columns[name] = replace(column, kind="category") if is_label else column
        if not (wanted := [name for name in wanted if name not in columns]):
            break
    for name in filter(None, [*wanted, roles.group]):
        columns.setdefault(name, Column(name, "text"))
    return list(columns.values())
