"""The options of `tubeloss predict`."""

from pathlib import Path
from typing import Annotated

import typer

from tubeloss.cli.options import (
    Cluster,
    Jobs,
    Model,
    Output,
    Plot,
    Request,
    Scheduler,
    Side,
    Steps,
    SumOver,
    Total,
    Workers,
    check_levels,
    refuse_given,
)
from tubeloss.cli.source import Reading, Source, reads_tables


@reads_tables
def predict(
    model: Model,
    table: Annotated[
        Path | None,
        typer.Argument(
            metavar="[TABLE]",
            help="The rows to predict. For a forecaster, its features for the steps ahead, if any.",
        ),
    ] = None,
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
        bool,
        typer.Option("--total", help="Write sums, with their intervals.", rich_help_panel="Totals"),
    ] = False,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COL",
            help="A sum for each label in this column; repeatable.",
            rich_help_panel="Totals",
        ),
    ] = None,
    steps: Steps = None,
    over: SumOver = None,
    plot: Plot = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    reading: Reading,
) -> None:
    """Add the columns prediction, lower and upper to a table, or forecast with a saved model."""
    from tubeloss.cli.models import is_forecaster

    cluster = Cluster.if_asked(scheduler, workers)
    if is_forecaster(model):
        from tubeloss.cli import saved_forecaster
        from tubeloss.cli.forecast_answer import Outputs, Question

        for_tables: dict[str, object] = {"--flag-far": flag_far, "--above": above, "--below": below}
        for_tables |= {"--explain": explain, "--workers": workers, "--scheduler": scheduler}
        refuse_given(for_tables, "A forecaster takes no {}.")
        sums = Total.if_asked(total, steps, over, by)
        question = Question(level or [], side.value, quantile or None, sums)
        future = Source(table, reading) if table else None
        saved_forecaster.run_predict(model, future, question, Outputs(output, plot), jobs)
        return

    from tubeloss.cli.predict import run_predict, run_total

    for_forecasters = {"--steps": steps, "--over": over, "--plot": plot}
    refuse_given(for_forecasters, "A table model takes no {}.")
    if table is None:
        raise typer.BadParameter("A table model needs a TABLE of rows to predict.")
    source = Source(table, reading)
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
