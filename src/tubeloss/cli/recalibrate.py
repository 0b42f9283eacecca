"""`tubeloss calibrate`: a new calibration from fresh, labelled rows."""

from pathlib import Path

from tubeloss.cli.inputs import labelled_rows, open_model, rows_of, whole_table
from tubeloss.cli.options import Source, check_model_output
from tubeloss.cli.summary import group_lines
from tubeloss.cli.terminal import note, progress
from tubeloss.wording import amount, percent

_COMPARED_ROWS = 10_000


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
