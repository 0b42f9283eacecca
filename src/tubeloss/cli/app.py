"""The commands and their options. The work is imported late, so that `--help` is instant."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from tubeloss import __version__
from tubeloss.cli.options import (
    Aggregate,
    DateFormat,
    Decimal,
    Encoding,
    Forecaster,
    Jobs,
    Learner,
    Level,
    Missing,
    MissingValues,
    Model,
    Output,
    Preset,
    Seed,
    Source,
    Table,
    check_level,
)
from tubeloss.cli.terminal import note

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
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to save the model.")],
    level: Annotated[
        float, typer.Option(help="Share of rows to cover.", callback=check_level)
    ] = 0.9,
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
) -> None:
    """Learn intervals for one column of a table from its other columns."""
    from tubeloss.cli.fit import make_estimator, run_fit

    if (text_pair and model != Learner.default) or (encoder and not text_pair):
        raise typer.BadParameter("--text-pair takes no --model, and --encoder needs --text-pair.")
    params: dict[str, Any] = {"confidence_level": level, "n_jobs": jobs, "random_state": seed}
    if encoder:
        params["encoder"] = str(Path(encoder).resolve()) if Path(encoder).is_dir() else encoder
    if minimum is not None or maximum is not None:
        params["limits"] = minimum, maximum
    estimator = make_estimator("text" if text_pair else model.value, preset.value, **params)
    run_fit(estimator, Source(table, encoding, decimal, date_format, na), target, output, text_pair)


@app.command()
def predict(
    model: Model,
    table: Table,
    output: Output = None,
    level: Level = None,
    jobs: Jobs = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    na: MissingValues = None,
) -> None:
    """Add the columns prediction, lower and upper to a table."""
    from tubeloss.cli.predict import run_predict

    run_predict(model, Source(table, encoding, decimal, date_format, na), output, level, jobs)


@app.command()
def evaluate(
    model: Model,
    table: Table,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    target: Annotated[
        str | None, typer.Option(help="The column of true values.", show_default="the model's")
    ] = None,
    level: Level = None,
    jobs: Jobs = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    na: MissingValues = None,
) -> None:
    """Measure coverage and width on rows that the model has not seen."""
    from tubeloss.cli.evaluate import run_evaluate

    run_evaluate(
        model, Source(table, encoding, decimal, date_format, na), target, level, jobs, as_json
    )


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
    plot: Annotated[Path | None, typer.Option(help="Draw a fan chart: PNG, SVG or PDF.")] = None,
    backtest: Annotated[
        bool, typer.Option("--backtest", help="Also report coverage on the latest windows.")
    ] = False,
    windows: Annotated[int, typer.Option(help="Windows of the backtest.", min=1)] = 3,
    future: Annotated[
        Path | None, typer.Option(help="A table of features known for the steps ahead.")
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
    model: Annotated[Forecaster, typer.Option(help="The networks need torch.")] = Forecaster.auto,
    seed: Seed = 0,
    jobs: Jobs = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    na: MissingValues = None,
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
        missing=missing and missing.value,
        aggregate=aggregate and aggregate.value,
        n_jobs=jobs,
        random_state=seed,
    )
    source = Source(table, encoding, decimal, date_format, na)
    run_forecast(forecaster, source, future, output, plot, windows if backtest else 0)


@app.command()
def demo() -> None:
    """Fit, predict and evaluate on the diabetes data that scikit-learn ships."""
    from tubeloss.cli.demo import run_demo

    run_demo()


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
    try:
        app(prog_name="tubeloss")
    except (ValueError, OSError, ImportError) as error:
        if isinstance(error, OSError) and error.filename:
            note(f"Error: {error.filename}: {error.strerror}.")
        else:
            note(f"Error: {error}")
        sys.exit(1)
