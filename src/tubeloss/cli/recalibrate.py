"""`tubeloss calibrate` and `tubeloss update`: fresh, labelled rows change the calibration."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from tubeloss.cli.inputs import labelled_rows, rows_of, whole_table
from tubeloss.cli.models import open_model
from tubeloss.cli.outputs import check_model_output
from tubeloss.cli.source import Source
from tubeloss.cli.terminal import note, progress
from tubeloss.descriptions import group_lines
from tubeloss.metrics import coverage, mean_width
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
    model = open_model(model_path, jobs, as_estimator=True)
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
    comparison = _compared(model, X, y, lambda: model.conformalize(X, y, calibrate_by=by))
    model.save(output)
    note(f"Recalibrated on {len(y):,} rows. Saved {output}.")
    print("\n".join([comparison, *group_lines(model)]))


def run_update(
    model_path: Path, source: Source, output: Path, target: str | None, jobs: int | None
) -> None:
    check_model_output(output, source.path)
    model = open_model(model_path, jobs, as_estimator=True)
    with whole_table(source, model) as reader:
        X, y = labelled_rows(model, reader, target)
    comparison = _compared(model, X, y, lambda: model.update(X, y))
    model.save(output)
    note(f"Took in {len(y):,} rows, and {model.summary_.updated_rows:,} in all. Saved {output}.")
    print(comparison)


def _compared(model: Any, X: pd.DataFrame, y: pd.Series, change: Callable[[], object]) -> str:
    """Make the change, and say what it did to the intervals of these rows."""
    some = X.sample(min(len(X), _COMPARED_ROWS), random_state=0)
    before = model.predict_interval(some).T
    with progress():
        change()
    after = model.predict_interval(some).T
    return (
        f"The old {percent(model.confidence_level)} intervals held "
        f"{coverage(y[some.index], *before):.1%} of {len(some):,} of these rows, at an average "
        f"width of {amount(mean_width(*before))}.\n"
        f"The new ones are {amount(mean_width(*after))} wide. Evaluate them on other rows."
    )
