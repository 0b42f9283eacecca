"""`tubeloss predict`. It holds one batch of rows at a time."""

from contextlib import closing
from pathlib import Path
from typing import Any

from tubeloss.cli.batches import Predictions, Tally, predict_batch
from tubeloss.cli.inputs import open_model, opened
from tubeloss.cli.options import Cluster, Request, Source, check_output
from tubeloss.cli.terminal import progress
from tubeloss.files.conventions import Conventions
from tubeloss.files.writing import check_format, table_writer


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
