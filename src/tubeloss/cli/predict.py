"""`tubeloss predict`. It holds one batch of rows at a time, unless it adds them up."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Any, cast

import pandas as pd

from tubeloss.cli.batches import Predictions, Tally, predict_batch
from tubeloss.cli.inputs import (
    features_for,
    opened,
    read_any,
    whole_table,
    without_total,
)
from tubeloss.cli.models import open_model
from tubeloss.cli.options import Cluster, Request
from tubeloss.cli.outputs import check_output
from tubeloss.cli.source import Source
from tubeloss.cli.terminal import note, progress
from tubeloss.files.conventions import Conventions
from tubeloss.files.values import Reader
from tubeloss.files.writing import check_format, check_room, table_writer, write_frame
from tubeloss.maths.checks import Side
from tubeloss.tables.answers import Answers


def run_predict(
    model_path: Path,
    source: Source,
    output: Path | None,
    request: Request,
    jobs: int | None,
    cluster: Cluster | None,
) -> None:
    _check_output(output, model_path, source)
    model, tally = open_model(model_path, jobs, as_estimator=bool(cluster)), Tally()
    with opened(source, model) as conventions:
        check_room(output, conventions.table)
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


def run_total(
    model_path: Path,
    source: Source,
    output: Path | None,
    request: Request,
    by: list[str],
    jobs: int | None,
) -> None:
    _check_output(output, model_path, source)
    model = open_model(model_path, jobs)
    with whole_table(source, model) as reader:
        if (target := model.summary_.target) in reader.names:
            with suppress(ValueError):  # The true values are not needed, and may be untidy.
                reader = without_total(reader, target)
        X, names = features_for(model, reader), [reader.find(name) for name in by]
        keys = pd.DataFrame({name: _as_typed(reader, name) for name in names}, X.index)
    groups = keys.groupby(names, dropna=False, observed=True) if names else None
    labels = None if groups is None else groups.ngroup().to_numpy()
    levels, answers = sorted(set(request.levels)), Answers(model, X)
    asked = levels if len(levels) > 1 else next(iter(levels), None)
    with progress():
        totals = answers.total(labels, asked, cast(Side, request.side)).reset_index(drop=True)
    if taken := [name for name in names if name in ("rows", *totals)]:
        raise ValueError(
            f"--by cannot use {taken[0]!r}, as the totals have a column of that name. "
            "Rename it in the table."
        )
    sizes = pd.Series([len(X)]) if groups is None else groups.size()
    result = pd.DataFrame(sizes.rename("rows")).reset_index(drop=groups is None).join(totals)
    write_frame(result, output)
    Tally.of(answers.frame([], "both", flag_far=True)).tell(request, None)
    if output:
        note(f"Wrote {len(result):,} total{'s' * (len(result) > 1)} to {output}.")


def _as_typed(reader: Reader, name: str) -> pd.Series:
    """Codes keep their leading zeros, and dates and other numbers sort by their value."""
    values = read_any(reader, name)
    if values.dtype.kind == "f" and reader.cells.is_text(name):
        text = reader.labels(name, []).astype(object)
        return text.astype(pd.CategoricalDtype(text[values.sort_values().index].dropna().unique()))
    return values


def _check_output(output: Path | None, model_path: Path, source: Source) -> None:
    if output:
        check_output(output, model_path, source.path)
        check_format(output)


def _predictions(model: Any, conventions: Conventions, request: Request) -> Predictions:
    for cells in conventions.table.batches():
        with progress():
            predicted = predict_batch(model, cells.checked(), conventions, request)
        yield predicted
