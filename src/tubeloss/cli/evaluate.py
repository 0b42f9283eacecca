"""`tubeloss evaluate`: how a model does on fresh, labelled rows."""

import json
from pathlib import Path

from tubeloss.cli.inputs import labelled_rows, open_model, whole_table
from tubeloss.cli.options import Source, check_report
from tubeloss.cli.terminal import note, progress
from tubeloss.evaluation import Evaluation
from tubeloss.maths.checks import first_few
from tubeloss.wording import amount

_MOST_GROUPS = 12


def run_evaluate(
    model_path: Path,
    source: Source,
    target: str | None,
    level: float | None,
    jobs: int | None,
    as_json: bool,
    report: Path | None,
) -> str | None:
    """Return the verdict."""
    check_report(report, model_path, source.path)
    model = open_model(model_path, jobs)
    with whole_table(source, model) as reader:
        X, y = labelled_rows(model, reader, target)
    with progress():
        result = model.evaluate(X, y, level)
    if result.verdict is None:
        note(result.verdict_in_words)
    if report:
        save_report(result, report, f"{model_path.name} on {source.label}")
    print(json.dumps(result.to_dict(), indent=2) if as_json else describe(result))
    return result.verdict


def save_report(result: Evaluation, path: Path, source: str) -> None:
    from tubeloss.report.pages import write_evaluation

    write_evaluation(result, path, source)
    note(f"Wrote {path}.")


def describe(result: Evaluation) -> str:
    low, high = result.coverage_range
    lines = [
        f"Rows            {len(result.rows):,}",
        f"Coverage        {result.coverage:.1%} (95% confidence: {low:.1%} to {high:.1%})",
        f"Mean width      {amount(result.mean_width)}",
        f"Interval score  {amount(result.interval_score)} (lower is better)",
    ]
    if fifths := result.to_dict()["coverage_by_width"]:
        shares = " ".join(f"{share:.0%}" for share in fifths)
        lines.append(f"By width        {shares} (coverage in fifths, narrowest first)")
    if result.groups is not None:
        table = result.by(result.groups).sort_values("high")
        groups = (
            f"{row.Index} {row.coverage:.0%} of {row.rows:,}{' (short)' * row.is_short}"
            for row in table.itertuples()
        )
        lines.append(f"{f'By {result.groups.name}':15} {first_few(groups, _MOST_GROUPS)}")
    return "\n".join([*lines, result.verdict_in_words] if result.verdict else lines)
