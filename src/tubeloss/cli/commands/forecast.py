"""The options of `tubeloss forecast`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tubeloss.cli.options import (
    Aggregate,
    Cluster,
    Forecaster,
    ForecastPreset,
    Jobs,
    Missing,
    Output,
    Report,
    Scheduler,
    Seed,
    Side,
    Workers,
    check_level,
    check_levels,
)
from tubeloss.cli.source import Reading, Source, Table, reads_tables

_TOTALS = "Totals"


class Over(StrEnum):
    steps = "steps"
    series = "series"
    both = "both"


@reads_tables
def forecast(
    table: Table,
    time: Annotated[str, typer.Option(help="The column of dates or step numbers.")],
    target: Annotated[str, typer.Option(help="The column to forecast.")],
    horizon: Annotated[int, typer.Option(help="Steps to forecast.", min=1)],
    id_col: Annotated[
        str, typer.Option("--id", help="The column that names the series.", show_default=False)
    ] = "unique_id",
    level: Annotated[
        float | None,
        typer.Option(help="Share of values to cover.", show_default="0.95", callback=check_level),
    ] = None,
    side: Annotated[
        Side, typer.Option(help="upper: at most this. lower: at least this.")
    ] = Side.both,
    quantile: Annotated[
        list[float] | None,
        typer.Option(
            help="A quantile such as 0.9; repeatable. Bounds then come with --level or --side.",
            callback=check_levels,
        ),
    ] = None,
    total: Annotated[
        bool, typer.Option("--total", help="Write sums instead of steps.", rich_help_panel=_TOTALS)
    ] = False,
    steps: Annotated[
        int | None,
        typer.Option(
            help="Add up only the first steps, such as a lead time.", min=1, rich_help_panel=_TOTALS
        ),
    ] = None,
    over: Annotated[
        Over | None,
        typer.Option(help="What to add up.", show_default="steps", rich_help_panel=_TOTALS),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COL",
            help="Add up the series of each value in this static column; repeatable.",
            rich_help_panel=_TOTALS,
        ),
    ] = None,
    output: Output = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the largest series: PNG, SVG or PDF.")
    ] = None,
    report: Report = None,
    backtest: Annotated[
        bool,
        typer.Option("--backtest", help="Also report coverage and error on the latest windows."),
    ] = False,
    windows: Annotated[int, typer.Option(help="Windows of the backtest.", min=1)] = 3,
    future: Annotated[
        Path | None,
        typer.Option(
            help="Features known for the steps ahead; by default, the last rows with no target."
        ),
    ] = None,
    static: Annotated[
        list[str] | None, typer.Option(help="A column that is fixed for each series; repeatable.")
    ] = None,
    freq: Annotated[str | None, typer.Option(help="Resample to this: h, D, W, MS, ...")] = None,
    aggregate: Annotated[Aggregate | None, typer.Option(help="Merge rows of one time.")] = None,
    missing: Annotated[Missing | None, typer.Option(help="What a time with no row means.")] = None,
    season: Annotated[
        int | None, typer.Option(help="Steps in a season; 1 for none.", min=1)
    ] = None,
    holidays: Annotated[
        str | None,
        typer.Option(help="A country or region: US, DE-BY. Or a file of ds and holiday."),
    ] = None,
    model: Annotated[
        Forecaster, typer.Option(help="chronos needs the pretrained extra, and the networks torch.")
    ] = Forecaster.auto,
    preset: Annotated[
        ForecastPreset, typer.Option(help="fast is a little wider, and sooner.")
    ] = ForecastPreset.default,
    seed: Seed = 0,
    jobs: Jobs = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    *,
    reading: Reading,
) -> None:
    """Forecast one series or many, with an interval at every step."""
    if (steps or over or by) and not total:
        raise typer.BadParameter("--steps, --over and --by go with --total.")
    if steps and steps > horizon:
        raise typer.BadParameter(f"--steps must be at most --horizon, {horizon}.")
    cluster = Cluster.if_asked(scheduler, workers)
    local = {"--total": total, "--plot": plot, "--report": report, "--backtest": backtest}
    if cluster and (refused := [name for name, is_given in local.items() if is_given]):
        raise typer.BadParameter(
            f"--workers and --scheduler cannot go with {' or '.join(refused)}, for which one "
            "process must hold all series."
        )
    from tubeloss import TubeForecaster
    from tubeloss.cli.forecast import Question, Total, check_outputs, run_forecast

    forecaster = TubeForecaster(
        horizon,
        model.value,
        confidence_level=level or 0.95,
        season_length=season,
        freq=int(freq) if freq and freq.isdigit() else freq,
        id_col=id_col,
        time_col=time,
        target_col=target,
        static_features=static,
        holidays=holidays,
        preset=preset.value,
        missing=missing and missing.value,
        aggregate=aggregate and aggregate.value,
        n_jobs=jobs,
        random_state=seed,
    )
    source = Source(table, reading)
    question = Question(
        side.value,
        quantile or None,
        level is not None or side != Side.both,
        Total(steps, (over or Over.steps).value, by or []) if total else None,
    )
    check_outputs(forecaster, source, future, output, plot, report)
    if cluster:
        from tubeloss.cli.forecast_cluster import run_forecast_on

        run_forecast_on(cluster, forecaster, source, question, future, output)
    else:
        windows = windows if backtest or report else 0
        run_forecast(forecaster, source, question, future, output, plot, report, windows)
