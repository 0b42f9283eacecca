"""The types of the commands' options."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

import typer


class Learner(StrEnum):
    default = "default"
    kernel = "kernel"
    neural = "neural"


class Preset(StrEnum):
    default = "default"
    fast = "fast"
    paper = "paper"


class Forecaster(StrEnum):
    auto = "auto"
    lstm = "lstm"
    gru = "gru"
    tcn = "tcn"


class Aggregate(StrEnum):
    sum = "sum"
    mean = "mean"
    first = "first"


class Missing(StrEnum):
    zero = "zero"
    gap = "gap"


class DecimalMark(StrEnum):
    point = "."
    comma = ","


def check_level(level: float | None) -> float | None:
    if level is not None and not 0 < level < 1:
        raise typer.BadParameter("give a fraction between 0 and 1, such as 0.9 for 90%.")
    return level


_READING = "Reading the table"
Table = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV, TSV or Parquet file.")]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `tubeloss fit` wrote.")]
Level = Annotated[
    float | None,
    typer.Option(help="Share of rows to cover.", show_default="the model's", callback=check_level),
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", help="A CSV, TSV or Parquet file.", show_default="CSV on stdout"
    ),
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same model.", min=0)]
Jobs = Annotated[int | None, typer.Option(help="Threads to use.", show_default="all", min=1)]
Encoding = Annotated[
    str | None, typer.Option(help="Text encoding, such as cp1251.", rich_help_panel=_READING)
]
Decimal = Annotated[
    DecimalMark | None, typer.Option(help="Decimal mark.", rich_help_panel=_READING)
]
MissingValues = Annotated[
    list[str] | None,
    typer.Option(
        "--na",
        metavar="[COL=]VALUE",
        help="A value that means missing, in one column or in all; repeatable.",
        rich_help_panel=_READING,
    ),
]
DateFormat = Annotated[
    str | None, typer.Option(help="Format of dates, such as %d/%m/%Y.", rich_help_panel=_READING)
]


class Source(NamedTuple):
    """A table file, and how to read what is ambiguous in it."""

    path: Path
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    na: list[str] | None = None


def check_output(output: Path, *inputs: Path) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Name a file to write.")
    if not output.parent.is_dir():
        raise ValueError(f"Cannot write {output}: its folder does not exist.")
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is also an input, and would be lost. Choose another name.")
