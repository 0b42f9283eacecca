"""The options of `tubeloss fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tubeloss.cli.options import (
    CalibrateBy,
    Cluster,
    Jobs,
    Learner,
    Maximum,
    Minimum,
    ModelOutput,
    Preset,
    Roles,
    Scheduler,
    Seed,
    Workers,
    as_limits,
    check_level,
)
from tubeloss.cli.source import Reading, Source, Table, reads_tables


@reads_tables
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
        str,
        typer.Option(
            metavar="COL",
            help="When each row happened: a column, several such as year,month, or none.",
        ),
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
    minimum: Minimum = None,
    maximum: Maximum = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    reading: Reading,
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
    params["limits"] = as_limits(minimum, maximum)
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
    source = Source(table, reading)
    if cluster:
        from tubeloss.cli.cluster import run_fit_on

        run_fit_on(cluster, estimator, source, roles, output)
    else:
        run_fit(estimator, source, roles, output)
