"""`tubeloss fit`."""

from pathlib import Path
from typing import Any

import pandas as pd

from tubeloss.cli.inputs import known_targets, open_table
from tubeloss.cli.options import Source, check_output
from tubeloss.cli.terminal import amount, note, percent, progress
from tubeloss.maths.checks import first_few
from tubeloss.maths.conformal import check_enough_rows

_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")


def run_fit(model: Any, source: Source, target: str, output: Path) -> None:
    check_output(output, source.path)
    if output.suffix.lower() in _TABLE_SUFFIXES:
        raise ValueError(f"{output} looks like a table, but fit writes a model. Try model.tube.")
    reader = open_table(source)
    target = reader.cells.find(target)
    y = known_targets(reader, target)
    check_enough_rows(len(y), model.confidence_level)
    columns = {name: reader.infer(name) for name in reader.cells.frame if name != target}
    X = pd.DataFrame(columns, reader.cells.frame.index).loc[y.index]
    with progress():
        model.fit(X, y)
    model.predict_interval(X.iloc[:0])  # A model that cannot reach the level must not be saved.
    model.save(output)
    schema = model.fitted_.schema
    unused = [column.name for column in schema.columns if column.kind == "unused"]
    if unused:
        note(f"Not used, as they are empty or differ in every row: {first_few(unused)}")
    note(f"Learned {target} from {len(y):,} rows and {len(schema.used)} columns. Saved {output}.")
    print(held_out_summary(model))


def held_out_summary(model: Any) -> str:
    check, level = model.held_out_, percent(model.confidence_level)
    if check is None:
        return f"There are too few rows to check the coverage of the {level} intervals."
    return (
        f"Held-out coverage: the {level} intervals held the true value in {check.coverage:.1%} "
        f"of {check.rows:,} rows.\nTheir average width was {amount(check.mean_width)}."
    )
