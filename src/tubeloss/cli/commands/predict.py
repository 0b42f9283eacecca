"""The options of `tubeloss predict`."""

from typing import Annotated

import typer

from tubeloss.cli.options import (
    Cluster,
    Jobs,
    Model,
    Output,
    Request,
    Scheduler,
    Side,
    Workers,
    check_levels,
)
from tubeloss.cli.source import Reading, Source, Table, reads_tables


@reads_tables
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
    quantile: Annotated[
        list[float] | None,
        typer.Option(help="Add this quantile, such as 0.1; repeatable.", callback=check_levels),
    ] = None,
    above: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NUMBER|COL", help="Add the chance of a value above this; repeatable."
        ),
    ] = None,
    below: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NUMBER|COL", help="Add the chance of a value below this; repeatable."
        ),
    ] = None,
    explain: Annotated[
        bool,
        typer.Option("--explain", help="Add the features that move each prediction and width."),
    ] = False,
    total: Annotated[
        bool, typer.Option("--total", help="Write the sum of the rows, with its interval.")
    ] = False,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="With --total, a sum for each label; repeatable."),
    ] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    reading: Reading,
) -> None:
    """Add the columns prediction, lower and upper to a table."""
    from tubeloss.cli.predict import run_predict, run_total

    source = Source(table, reading)
    cluster = Cluster.if_asked(scheduler, workers)
    request = Request(
        level or [], side.value, flag_far, quantile or [], above or [], below or [], explain
    )
    if by and not total:
        raise typer.BadParameter("--by divides a total, so it needs --total.")
    if total and (flag_far or quantile or above or below or explain or cluster):
        raise typer.BadParameter("--total goes only with --by, --level and --side.")
    if total:
        run_total(model, source, output, request, by or [], jobs)
    else:
        run_predict(model, source, output, request, jobs, cluster)
