"""The commands and their options. The work is imported late, so that `--help` is instant."""

import atexit
import gc
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tubeloss import __version__
from tubeloss.cli.options import (
    Aggregate,
    CalibrateBy,
    Cluster,
    DateFormat,
    Decimal,
    Encoding,
    Forecaster,
    ForecastPreset,
    Jobs,
    Learner,
    Level,
    Missing,
    MissingValues,
    Model,
    ModelOutput,
    Output,
    Preset,
    Report,
    Request,
    Roles,
    Scheduler,
    Seed,
    Sheet,
    Side,
    Source,
    Table,
    TrueValues,
    Workers,
    check_level,
    check_levels,
)
from tubeloss.cli.terminal import note, note_warnings_once

app = typer.Typer(
    help="Put an honest range around a prediction.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"tubeloss {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def fit(
    table: Table,
    target: Annotated[str, typer.Option(help="The column to predict.")],
    output: ModelOutput,
    level: Annotated[
        float, typer.Option(help="Share of rows to cover.", callback=check_level)
    ] = 0.9,
    features: Annotated[
        list[str] | None,
        typer.Option(metavar="COLS", help="Learn from only these; repeatable, or with commas."),
    ] = None,
    drop: Annotated[
        list[str] | None,
        typer.Option(metavar="COLS", help="Do not learn from these; repeatable, or with commas."),
    ] = None,
    categorical: Annotated[
        list[str] | None,
        typer.Option(metavar="COLS", help="Read these as categories, though they hold numbers."),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="Keep rows that share a value in one fold.")
    ] = None,
    weight: Annotated[str | None, typer.Option(metavar="COL", help="The rows' weights.")] = None,
    calibrate_by: CalibrateBy = None,
    time: Annotated[
        str, typer.Option(metavar="COL", help="The dates to check coverage along, or none.")
    ] = "auto",
    model: Annotated[
        Learner, typer.Option(help="kernel and neural are the paper's two learners.")
    ] = Learner.default,
    preset: Annotated[
        Preset, typer.Option(help="fast is wider and sooner; paper is the plain neural network.")
    ] = Preset.default,
    text_pair: Annotated[
        tuple[str, str] | None, typer.Option(metavar="A B", help="Learn from two columns of text.")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(help="The texts' encoder: a name or folder.")
    ] = None,
    minimum: Annotated[
        float | None, typer.Option("--min", help="The target's lowest value.")
    ] = None,
    maximum: Annotated[
        float | None, typer.Option("--max", help="The target's highest value.")
    ] = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    na: MissingValues = None,
    sheet: Sheet = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> None:
    """Learn intervals for one column of a table from its other columns."""
    from tubeloss.cli.fit import make_estimator, run_fit

    if (text_pair and model != Learner.default) or (encoder and not text_pair):
        raise typer.BadParameter("--text-pair takes no --model, and --encoder needs --text-pair.")
    cluster = Cluster.if_asked(scheduler, workers)
    if cluster and (text_pair or model != Learner.default):
        raise typer.BadParameter("--workers and --scheduler fit the default model only.")
    params: dict[str, Any] = {"confidence_level": level, "n_jobs": jobs, "random_state": seed}
    if encoder:
        params["encoder"] = str(Path(encoder).resolve()) if Path(encoder).is_dir() else encoder
    if minimum is not None and maximum is not None and minimum >= maximum:
        raise typer.BadParameter("--min must be below --max.")
    if minimum is not None or maximum is not None:
        params["limits"] = minimum, maximum
    estimator = make_estimator("text" if text_pair else model.value, preset.value, **params)
    roles = Roles(
        target,
        features or [],
        drop or [],
        categorical or [],
        group,
        weight,
        calibrate_by,
        time,
        text_pair,
    )
    source = Source(table, encoding, decimal, date_format, na, sheet)
    if cluster:
        from tubeloss.cli.cluster import run_fit_on

        run_fit_on(cluster, estimator, source, roles, output)
    else:
        run_fit(estimator, source, roles, output)


@app.command()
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


@app.command()
def evaluate(
    model: Model,
    table: Table,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    report: Report = None,
    fail_if_short: Annotated[
        bool,
        typer.Option("--fail-if-short", help="Exit with 3 if coverage is significantly short."),
    ] = False,
    target: TrueValues = None,
    level: Level = None,
    jobs: Jobs = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    na: MissingValues = None,
    sheet: Sheet = None,
) -> None:
    """Measure coverage and width on rows that the model has not seen."""
    from tubeloss.cli.evaluate import run_evaluate

    source = Source(table, encoding, decimal, date_format, na, sheet)
    verdict = run_evaluate(model, source, target, level, jobs, as_json, report)
    if fail_if_short and verdict in ("short", None):
        raise typer.Exit(3 if verdict else 1)


@app.command()
def calibrate(
    model: Model,
    table: Table,
    output: ModelOutput,
    calibrate_by: CalibrateBy = None,
    target: TrueValues = None,
    jobs: Jobs = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    na: MissingValues = None,
    sheet: Sheet = None,
) -> None:
    """Recalibrate a model on fresh rows with known values."""
    from tubeloss.cli.evaluate import run_calibrate

    source = Source(table, encoding, decimal, date_format, na, sheet)
    run_calibrate(model, source, output, target, calibrate_by, jobs)


@app.command()
def info(model: Model) -> None:
    """Describe a model: its target, columns and calibration."""
    from tubeloss.cli.summary import run_info

    run_info(model)


@app.command()
def forecast(
    table: Table,
    time: Annotated[str, typer.Option(help="The column of dates or step numbers.")],
    target: Annotated[str, typer.Option(help="The column to forecast.")],
    horizon: Annotated[int, typer.Option(help="Steps to forecast.", min=1)],
    id_col: Annotated[
        str, typer.Option("--id", help="The column that names the series.", show_default=False)
    ] = "unique_id",
    level: Annotated[
        float, typer.Option(help="Share of values to cover.", callback=check_level)
    ] = 0.95,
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
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    na: MissingValues = None,
    sheet: Sheet = None,
) -> None:
    """Forecast one series or many, with an interval at every step."""
    from tubeloss import TubeForecaster
    from tubeloss.cli.forecast import run_forecast

    forecaster = TubeForecaster(
        horizon,
        model.value,
        confidence_level=level,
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
    source = Source(table, encoding, decimal, date_format, na, sheet)
    run_forecast(
        forecaster, source, future, output, plot, report, windows if backtest or report else 0
    )


@app.command()
def demo(report: Report = None) -> None:
    """Fit, predict and evaluate on the diabetes data that scikit-learn ships."""
    from tubeloss.cli.demo import run_demo

    run_demo(report)


def main() -> None:
    # Full collections only walk the libraries' objects, at a fifth of a small command's time.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    note_warnings_once()
    try:
        app(prog_name="tubeloss")
    except KeyboardInterrupt:
        sys.exit(130)
    except MemoryError:
        note("Error: There is not enough memory for this table.")
        sys.exit(1)
    except (ValueError, OSError, ImportError) as error:
        if isinstance(error, OSError) and error.filename:
            note(f"Error: {error.filename}: {error.strerror}.")
        else:
            note(f"Error: {error}")
        sys.exit(1)
