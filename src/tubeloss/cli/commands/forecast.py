"""The options of `tubeloss forecast`."""

from pathlib import Path
from typing import Annotated

import typer

from tubeloss.cli.options import (
    Aggregate,
    Cluster,
    Forecaster,
    ForecastPreset,
    Jobs,
    Layout,
    Maximum,
    Minimum,
    Missing,
    Output,
    Plot,
    Report,
    Scheduler,
    Seed,
    Side,
    Steps,
    SumOver,
    Total,
    Wide,
    Workers,
    as_limits,
    check_levels,
    refuse_given,
)
from tubeloss.cli.source import Reading, Source, Table, reads_tables

_TOTALS = "Totals"


@reads_tables
def forecast(
    table: Table,
    horizon: Annotated[int, typer.Option(help="Steps to forecast.", min=1)],
    time: Annotated[
        str | None,
        typer.Option(help="The column of dates, periods or step numbers. Or several: year,month."),
    ] = None,
    target: Annotated[str | None, typer.Option(help="The column to forecast.")] = None,
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", help="The columns that name the series; repeatable, or with commas."),
    ] = None,
    wide: Wide = False,
    level: Annotated[
        list[float] | None,
        typer.Option(
            help="Share of values to cover; repeatable.", show_default="0.95", callback=check_levels
        ),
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
    steps: Steps = None,
    over: SumOver = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COL",
            help="Add up the series of each value in this column; repeatable.",
            rich_help_panel=_TOTALS,
        ),
    ] = None,
    output: Output = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Save the model, for update, predict and evaluate."),
    ] = None,
    plot: Plot = None,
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
    minimum: Minimum = None,
    maximum: Maximum = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    *,
    reading: Reading,
) -> None:
    """Forecast one series or many, with an interval at every step."""
    sums = Total.if_asked(total, steps, over, by)
    limits = as_limits(minimum, maximum)
    if wide and future:
        raise typer.BadParameter("--future cannot go with --wide, whose table has no features.")
    if steps and steps > horizon:
        raise typer.BadParameter(f"--steps must be at most --horizon, {horizon}.")
    cluster = Cluster.if_asked(scheduler, workers)
    if cluster:
        local = {"--total": total, "--plot": plot, "--report": report, "--backtest": backtest}
        refuse_given(
            local | {"--save": save, "--wide": wide},
            "--workers and --scheduler cannot go with {}: one process must hold all series.",
        )
    from tubeloss import TubeForecaster
    from tubeloss.cli.forecast import run_forecast
    from tubeloss.cli.forecast_answer import Outputs, Question
    from tubeloss.cli.series_tables import holiday_file

    forecaster = TubeForecaster(
        horizon,
        model.value,
        confidence_level=max(level or [0.95]),
        season_length=season,
        freq=int(freq) if freq and freq.isdigit() else freq,
        holidays=holidays,
        preset=preset.value,
        missing=missing and missing.value,
        aggregate=aggregate and aggregate.value,
        limits=limits,
        n_jobs=jobs,
        random_state=seed,
    )
    source = Source(table, reading)
    layout = Layout(time, target, ids or [], static or [], wide)
    question = Question(level or [], side.value, quantile or None, sums)
    outputs = Outputs(output, plot, report, save)
    outputs.check(table, future, holiday_file(forecaster))
    if cluster:
        from tubeloss.cli.forecast_cluster import run_forecast_on

        run_forecast_on(cluster, forecaster, source, layout, future, question, output)
    else:
        windows = windows if backtest or report else 0
        run_forecast(forecaster, source, layout, future, question, outputs, windows)
