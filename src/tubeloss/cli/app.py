"""The commands and their options. The work is imported late, so that `--help` is instant."""

import sys
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tubeloss import __version__
from tubeloss.cli.options import Source
from tubeloss.cli.terminal import note

app = typer.Typer(
    help="Put an honest range around a prediction.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


class Learner(StrEnum):
    default = "default"
    kernel = "kernel"
    neural = "neural"


class Preset(StrEnum):
    default = "default"
    fast = "fast"
    paper = "paper"


class DecimalMark(StrEnum):
    point = "."
    comma = ","


def _check_level(level: float | None) -> float | None:
    if level is not None and not 0 < level < 1:
        raise typer.BadParameter("give a fraction between 0 and 1, such as 0.9 for 90%.")
    return level


_READING = "Reading the table"
Table = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV, TSV or Parquet file.")]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `tubeloss fit` wrote.")]
Level = Annotated[
    float | None,
    typer.Option(help="Share of rows to cover.", show_default="the model's", callback=_check_level),
]
Jobs = Annotated[int | None, typer.Option(help="Threads to use.", show_default="all", min=1)]
Encoding = Annotated[
    str | None, typer.Option(help="Text encoding, such as cp1251.", rich_help_panel=_READING)
]
Decimal = Annotated[
    DecimalMark | None, typer.Option(help="Decimal mark.", rich_help_panel=_READING)
]
DateFormat = Annotated[
    str | None, typer.Option(help="Format of dates, such as %d/%m/%Y.", rich_help_panel=_READING)
]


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
        float, typer.Option(help="Share of rows to cover.", callback=_check_level)
    ] = 0.9,
    model: Annotated[
        Learner, typer.Option(help="kernel and neural are the paper's two learners.")
    ] = Learner.default,
    preset: Annotated[
        Preset, typer.Option(help="fast is wider and sooner; paper is the plain neural network.")
    ] = Preset.default,
    seed: Annotated[int, typer.Option(help="The same seed gives the same model.", min=0)] = 0,
    jobs: Jobs = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
) -> None:
    """Learn intervals for one column of a table from its other columns."""
    from tubeloss.cli.fit import make_estimator, run_fit

    estimator = make_estimator(model.value, preset.value, level, jobs, seed)
    run_fit(estimator, Source(table, encoding, decimal, date_format), target, output)


@app.command()
def predict(
    model: Model,
    table: Table,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A CSV, TSV or Parquet file.", show_default="CSV on stdout"
        ),
    ] = None,
    level: Level = None,
    jobs: Jobs = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
) -> None:
    """Add the columns prediction, lower and upper to a table."""
    from tubeloss.cli.predict import run_predict

    run_predict(model, Source(table, encoding, decimal, date_format), output, level, jobs)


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
) -> None:
    """Measure coverage and width on rows that the model has not seen."""
    from tubeloss.cli.evaluate import run_evaluate

    run_evaluate(model, Source(table, encoding, decimal, date_format), target, level, jobs, as_json)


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
