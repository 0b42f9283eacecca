"""The options of `tubeloss evaluate`."""

from typing import Annotated

import typer

from tubeloss.cli.options import (
    DateFormat,
    Decimal,
    Encoding,
    Jobs,
    Level,
    MissingValues,
    Model,
    Report,
    Sheet,
    Source,
    Table,
    TrueValues,
)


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
