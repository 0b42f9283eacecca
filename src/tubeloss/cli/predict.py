"""`tubeloss predict`. It holds one batch of rows at a time."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from tubeloss.cli.inputs import features_for, open_model, opened
from tubeloss.cli.options import Cluster, Request, Source, check_output
from tubeloss.cli.terminal import note, progress
from tubeloss.files.cells import Cells
from tubeloss.files.conventions import Conventions
from tubeloss.files.values import Reader
from tubeloss.files.writing import check_format, table_writer
from tubeloss.maths.checks import first_few

_FAR = "far_outside"


@dataclass
class Tally:
    rows: int = 0
    far_rows: int = 0
    far_examples: list[str] = field(default_factory=list)
    renamed: list[str] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.far_rows += other.far_rows
        self.far_examples = (self.far_examples + other.far_examples)[:6]
        self.renamed = other.renamed

    def tell(self, request: Request, output: Path | None) -> None:
        if self.renamed:
            note(f"The table has such columns, so the new ones are {', '.join(self.renamed)}.")
        if self.far_rows:
            note(
                f"{self.far_rows:,} of {self.rows:,} rows lie far outside the training "
                f"data, where coverage is not promised: rows {first_few(self.far_examples)}."
                + ("" if request.flag_far else " --flag-far marks each of them in a column.")
            )
        if output:
            note(f"Wrote {self.rows:,} rows to {output}.")


Predictions = Generator[tuple[Cells, Tally], None, None]


def run_predict(
    model_path: Path,
    source: Source,
    output: Path | None,
    request: Request,
    jobs: int | None,
    cluster: Cluster | None,
) -> None:
    if output:
        check_output(output, model_path, source.path)
        check_format(output)
    model, tally = open_model(model_path, jobs), Tally()
    with opened(source, model) as conventions:
        if cluster:
            from tubeloss.cli.cluster import predictions_on

            batches = predictions_on(cluster, model, source, conventions, request)
        else:
            batches = _predictions(model, conventions, request)
        decimal = (lambda: conventions.decimal) if conventions.table.delimiter else None
        with closing(batches), table_writer(output, decimal, source.path.is_dir()) as write:
            for cells, counted in batches:
                write(cells)
                tally.add(counted)
    tally.tell(request, output)


def _predictions(model: Any, conventions: Conventions, request: Request) -> Predictions:
    for cells in conventions.table.batches():
        with progress():
            predicted = predict_batch(model, cells.checked(), conventions, request)
        yield predicted


def predict_batch(
    model: Any, cells: Cells, conventions: Conventions, request: Request
) -> tuple[Cells, Tally]:
    """Return the cells as they were typed, followed by the new columns."""
    X = features_for(model, Reader(cells, conventions))
    levels = request.levels if len(request.levels) > 1 else next(iter(request.levels), None)
    can_flag = request.flag_far or model.fitted_.support is not None
    added = model.predict_frame(X, levels, request.side, flag_far=can_flag)
    far = added[_FAR][added[_FAR] != ""] if can_flag else pd.Series()
    tally = Tally(len(added), len(far), [f"{row} ({names})" for row, names in far[:6].items()])
    if can_flag and not request.flag_far:
        del added[_FAR]
    while added.columns.isin(cells.table.column_names).any():
        added = added.add_prefix("tube_")
        tally.renamed = list(added)
    table = cells.table
    for name, values in added.items():
        kind = pa.float64() if values.dtype.kind == "f" else pa.string()
        table = table.append_column(name, pa.array(values, kind))
    return replace(cells, table=table, headers=[*cells.headers, *added]), tally
