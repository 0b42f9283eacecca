"""`tubeloss evaluate` and `tubeloss calibrate`: the two uses of fresh, labelled rows."""

import json
from pathlib import Path

from tubeloss.cli.inputs import labelled_rows, open_model, rows_of, whole_table
from tubeloss.cli.options import Source, check_model_output, check_report
from tubeloss.cli.summary import group_lines
from tubeloss.cli.terminal import note, progress
from tubeloss.evaluation import Evaluation
from tubeloss.maths.checks import first_few
from tubeloss.wording import amount, percent

_MOST_GROUPS = 12
_COMPARED_ROWS = 10_000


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


def run_calibrate(
    model_path: Path,
    source: Source,
    output: Path,
    target: str | None,
    by: str | None,
    jobs: int | None,
) -> None:
    check_model_output(output, source.path)
    model = open_model(model_path, jobs)
    with whole_table(source, model) as reader:
        X, y = labelled_rows(model, reader, target)
        if by is not None:
            by = reader.find(by)
            if by == y.name:
                raise ValueError(f"{by!r} is the target, which rows to predict do not have.")
            if hasattr(model, "feature_names_in_"):
                by = {reader.find(name): name for name in X}.get(by, by)
            else:
                by = str([name for name in reader.names if name != y.name].index(by))
            X = X if by in X else X.assign(**{by: rows_of(reader.infer(by), y)})
    some = X.sample(min(len(X), _COMPARED_ROWS), random_state=0).index
    before = model.evaluate(X.loc[some], y.loc[some])
    with progress():
        model.conformalize(X, y, calibrate_by=by)
    after = model.evaluate(X.loc[some], y.loc[some])
    model.save(output)
    note(f"Recalibrated on {len(y):,} rows. Saved {output}.")
    print(
        f"The old {percent(before.confidence_level)} intervals held {before.coverage:.1%} of "
        f"{len(some):,} of these rows, at an average width of {amount(before.mean_width)}.\n"
        f"The new ones are {amount(after.mean_width)} wide. Evaluate them on other rows."
    )
    for line in group_lines(model):
        print(line)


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
