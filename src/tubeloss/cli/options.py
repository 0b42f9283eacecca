"""The types of the commands' options."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer


class Learner(StrEnum):
    default = "default"
    kernel = "kernel"
    neural = "neural"


class Preset(StrEnum):
    default = "default"
    fast = "fast"
    paper = "paper"


class ForecastPreset(StrEnum):
    default = "default"
    fast = "fast"


class Forecaster(StrEnum):
    auto = "auto"
    chronos = "chronos"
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


class Over(StrEnum):
    steps = "steps"
    series = "series"
    both = "both"


class Side(StrEnum):
    both = "both"
    at_most = "upper"
    at_least = "lower"


def check_level(level: float | None) -> float | None:
    if level is not None and not 0 < level < 1:
        raise typer.BadParameter("give a fraction between 0 and 1, such as 0.9 for 90%.")
    return level


def refuse_given(options: Mapping[str, object], message: str) -> None:
    """``message`` has a {} for the names of those that are given."""
    if names := [name for name, value in options.items() if value]:
        raise typer.BadParameter(message.format(" or ".join(names)))


def as_limits(minimum: float | None, maximum: float | None) -> Any:
    """Return the ``limits`` setting. --max alone keeps the usual floor at 0."""
    if minimum is None:
        return "auto" if maximum is None else ("auto", maximum)
    if maximum is not None and minimum >= maximum:
        raise typer.BadParameter("--min must be below --max.")
    return minimum, maximum


def check_levels(levels: list[float] | None) -> list[float | None]:
    return [check_level(level) for level in levels or []]


Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model that `fit` or `forecast --save` wrote.")
]
Level = Annotated[
    float | None,
    typer.Option(help="Share of rows to cover.", show_default="the model's", callback=check_level),
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", help="A .csv, .tsv, .xlsx or .parquet file.", show_default="CSV on stdout"
    ),
]
ModelOutput = Annotated[Path, typer.Option("--output", "-o", help="Where to save the model.")]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Write a page with the verdict and plots.")
]
TrueValues = Annotated[
    str | None,
    typer.Option("--target", help="The column of true values.", show_default="the model's"),
]
CalibrateBy = Annotated[
    str | None, typer.Option(metavar="COL", help="Give each group in this column the level.")
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Use this Dask cluster.", rich_help_panel="Scaling out"),
]
Workers = Annotated[
    int | None,
    typer.Option(help="Start a local Dask cluster.", min=1, rich_help_panel="Scaling out"),
]
Minimum = Annotated[float | None, typer.Option("--min", help="The target's lowest value.")]
Maximum = Annotated[float | None, typer.Option("--max", help="The target's highest value.")]
Wide = Annotated[
    bool, typer.Option("--wide", help="The series' table has a column for each period or series.")
]
Plot = Annotated[Path | None, typer.Option(help="Draw the largest series: PNG, SVG or PDF.")]
Steps = Annotated[
    int | None,
    typer.Option(
        help="Add up only a forecast's first steps, such as a lead time.",
        min=1,
        rich_help_panel="Totals",
    ),
]
SumOver = Annotated[
    Over | None,
    typer.Option(
        help="What to add up in a forecast.", show_default="steps", rich_help_panel="Totals"
    ),
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same model.", min=0)]
Jobs = Annotated[int | None, typer.Option(help="Threads to use.", show_default="all", min=1)]


class Roles(NamedTuple):
    """What `fit` does with each column."""

    target: str
    features: list[str]
    drop: list[str]
    categorical: list[str]
    group: str | None
    weight: str | None
    by: str | None
    time: str | None
    text_pair: tuple[str, str] | None
    left_out: Sequence[str] = ()


class Layout(NamedTuple):
    """Where a file holds its series. ``time`` may list several columns, as "year,month" does."""

    time: str | None
    target: str | None
    ids: list[str]
    static: list[str]
    is_wide: bool

    @property
    def time_col(self) -> str:
        """The name of the one column of times in a forecast."""
        return str(self.time).replace(",", "_")


class Total(NamedTuple):
    """Which of a forecaster's values --total adds up."""

    steps: int | None
    over: str
    by: list[str]

    @classmethod
    def if_asked(
        cls, total: bool, steps: int | None, over: "Over | None", by: list[str] | None
    ) -> "Total | None":
        if (steps or over or by) and not total:
            raise typer.BadParameter("--steps, --over and --by go with --total.")
        return cls(steps, (over or Over.steps).value, by or []) if total else None


class Cluster(NamedTuple):
    scheduler: str | None
    workers: int | None

    @classmethod
    def if_asked(cls, scheduler: str | None, workers: int | None) -> "Cluster | None":
        if scheduler and workers:
            raise typer.BadParameter("Give --scheduler or --workers, not both.")
        return cls(scheduler, workers) if scheduler or workers else None


class Request(NamedTuple):
    """The columns that `predict` adds. A threshold is a number, or the name of a column."""

    levels: list[float]
    side: str
    flag_far: bool
    quantiles: Sequence[float] = ()
    above: Sequence[str] = ()
    below: Sequence[str] = ()
    explain: bool = False
