"""The options of `tubeloss predict`."""

from typing import Annotated

import typer

from tubeloss.cli.options import (
    Cluster,
    DateFormat,
    Decimal,
    Encoding,
    Jobs,
    MissingValues,
    Model,
    Output,
    Request,
    Scheduler,
    Sheet,
    Side,
    Source,
    Table,
    Workers,
    check_levels,
)


def predict(
    model: Model,
    table: Table,
    output: Output = None,
    level: Annotated[
        list[float] | None,
        typer.Option(
            help="Share of rows to cover; repeatable.",
            show_default="the model's",
            callback=check_levels,
        ),
    ] = None,
    side: Annotated[
        Side, typer.Option(help="upper: at most this. lower: at least this.")
    ] = Side.both,
    flag_far: Annotated[
        bool,
        typer.Option("--flag-far", help="Add a column that marks rows far from the training data."),
    ] = False,
    jobs: Jobs = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    na: MissingValues = None,
    sheet: Sheet = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> None:
    """Add the columns prediction, lower and upper to a table."""
    from tubeloss.cli.predict import run_predict

    source = Source(table, encoding, decimal, date_format, na, sheet)
    request = Request(level or [], side.value, flag_far)
    run_predict(model, source, output, request, jobs, Cluster.if_asked(scheduler, workers))
