"""`tubeloss evaluate`: how a model does on fresh, labelled rows."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tubeloss.cli.inputs import (
    labelled_rows,
    other_columns,
    read_any,
    rows_of,
    whole_table,
)
from tubeloss.cli.models import open_model
from tubeloss.cli.outputs import check_report
from tubeloss.cli.source import Source
from tubeloss.cli.terminal import note, progress
from tubeloss.evaluation import Evaluation
from tubeloss.evaluation.verdicts import weakest_first
from tubeloss.files.values import Reader
from tubeloss.maths.checks import first_few
from tubeloss.wording import amount, shown

_MOST_LISTED = 20


class Question(NamedTuple):
    """The arguments of a model's `evaluate`, after the rows."""

    level: float | None
    side: str
    by: Any
    tolerance: float


def run_evaluate(
    model_path: Path,
    source: Source,
    target: str | None,
    question: Question,
    jobs: int | None,
    as_json: bool,
    report: Path | None,
) -> str | None:
    """Return the verdict."""
    check_report(report, model_path, source.path)
    model = open_model(model_path, jobs)
    with whole_table(source, model) as reader:
        X, y = labelled_rows(model, reader, target)
        if hasattr(model, "feature_names_in_"):
            X = pd.concat([X, rows_of(other_columns(reader, [*X, y.name]), y)], axis=1)
        if question.by is not None:
            question = question._replace(by=_groups(model, reader, X, y, question.by))
    with progress():
        result = model.evaluate(X, y, *question)
    if result.verdict is None:
        note(result.verdict_in_words)
    if report:
        save_report(result, report, f"{model_path.name} on {source.label}")
    print_result(result, as_json)
    return result.verdict


def print_result(result: Evaluation, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=2) if as_json else describe(result))


def _groups(model: Any, reader: Reader, X: pd.DataFrame, y: pd.Series, asked: str) -> Any:
    """Return the column's name in ``X``, or its cells for a model without column names."""
    name = reader.find(asked)
    if name == y.name:
        raise ValueError(
            f"{name!r} is the target. Rows that are picked by their true value miss often under "
            "any model."
        )
    if hasattr(model, "feature_names_in_"):
        return {reader.find(own): own for own in X}[name]
    return rows_of(read_any(reader, name), y).rename(name)


def save_report(result: Evaluation, path: Path, source: str) -> None:
    from tubeloss.report.pages import write_evaluation

    write_evaluation(result, path, source)
    note(f"Wrote {path}.")


def describe(result: Evaluation) -> str:
    (low, high), width = result.coverage_range, result.width_name
    facts = {
        "Rows": f"{len(result.rows):,}",
        "Coverage": f"{result.coverage:.1%} (95% confidence: {low:.1%} to {high:.1%})",
        "Missed": _misses(result, result.side),
        f"Mean {width}": amount(result.mean_width),
        "Interval score": f"{amount(result.interval_score)} (lower is better)",
    }
    if result.clustered_by:
        facts["Rows"] += f". {result.clusters_in_words}"
    if result.side != "both":
        facts["Mean margin"] += f" (from the prediction to the {result.bounds_name})"
    if fifths := result.coverage_by_width:
        shares = " ".join(f"{share:.0%}" for share in fifths)
        facts[f"By {width}"] = f"{shares} (coverage in fifths, narrowest first)"
    if result.giveaways:
        facts["Not searched"] = f"{first_few(result.giveaways)} (may give the outcome away)"
    lines = [f"{name:15} {fact}" for name, fact in facts.items()]
    if result.groups is not None:
        table = weakest_first(result.by(result.groups))
        names = [f"{shown(row.Index)}{' (short)' * row.is_short}" for row in table.itertuples()]
        lines += _listing(f"By {result.groups.name}, the weakest first", names, table, result.side)
    if len(table := result.short_slices):
        names = [f"{shown(row.column)} {row.label}" for row in table.itertuples()]
        lines += _listing("Short slices", names, table, result.side)
    return "\n".join([*lines, result.verdict_in_words] if result.verdict else lines)


def _listing(title: str, names: list[str], table: pd.DataFrame, side: str) -> list[str]:
    room, digits = max(map(len, names[:_MOST_LISTED])), len(f"{table['rows'].max():,}")
    lines = [
        f"  {name:{room}}  {row.coverage:6.1%} of {row.rows:{digits},}, missed {_misses(row, side)}"
        for name, row in zip(names[:_MOST_LISTED], table.itertuples(), strict=False)
    ]
    more = len(names) - len(lines)
    return [title, *lines, *[f"  and {more:,} more, which --json lists"] * (more > 0)]


def _misses(shares: Any, side: str) -> str:
    below, above = f"{shares.missed_below:.1%} below", f"{shares.missed_above:.1%} above"
    return {"lower": below, "upper": above}.get(side, f"{below}, {above}")
