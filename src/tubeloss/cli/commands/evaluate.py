"""The options of `tubeloss evaluate`."""

from typing import Annotated

import typer

from tubeloss.cli.options import Jobs, Level, Model, Report, Side, TrueValues, Wide, refuse_given
from tubeloss.cli.source import Reading, Source, Table, reads_tables


@reads_tables
def evaluate(
    model: Model,
    table: Table,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    report: Report = None,
    fail_if_short: Annotated[
        bool,
        typer.Option(
            "--fail-if-short",
            help="Exit with 3 if coverage is significantly short, overall or in a slice.",
        ),
    ] = False,
    tolerance: Annotated[
        float,
        typer.Option(help="Allow coverage this far under the level, such as 0.02.", min=0, max=1),
    ] = 0.0,
    by: Annotated[
        str | None, typer.Option(metavar="COL", help="Show each group in this column.")
    ] = None,
    side: Annotated[
        Side, typer.Option(help="Judge one bound. upper: at most this. lower: at least this.")
    ] = Side.both,
    target: TrueValues = None,
    level: Level = None,
    wide: Wide = False,
    jobs: Jobs = None,
    *,
    reading: Reading,
) -> None:
    """Measure coverage and width on rows, or later values, that the model has not seen."""
    from tubeloss.cli.evaluate import Question, run_evaluate
    from tubeloss.cli.models import is_forecaster

    source = Source(table, reading)
    question = Question(level, side.value, by, tolerance)
    if is_forecaster(model):
        from tubeloss.cli import saved_forecaster

        verdict = saved_forecaster.run_evaluate(
            model, source, target, wide, question, jobs, as_json, report
        )
    else:
        refuse_given({"--wide": wide}, "A table model takes no {}.")
        verdict = run_evaluate(model, source, target, question, jobs, as_json, report)
    if fail_if_short and verdict in ("short", None):
        raise typer.Exit(3 if verdict else 1)
