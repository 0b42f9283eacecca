"""From a command's files to the features and target that a model takes."""

from pathlib import Path
from typing import Any

import pandas as pd

from tubeloss.cli.options import Source
from tubeloss.cli.terminal import note
from tubeloss.files.cells import read_cells
from tubeloss.files.models import load
from tubeloss.files.values import Reader
from tubeloss.maths.checks import first_few


def open_table(source: Source) -> Reader:
    cells = read_cells(source.path, source.encoding)
    na: dict[str | None, list[str]] = {}
    for entry in source.na or []:
        name, is_named, value = entry.rpartition("=")
        na.setdefault(cells.find(name) if is_named else None, []).append(value.strip())
    return Reader(cells, source.decimal, source.date_format, na)


def open_model(path: Path, jobs: int | None) -> Any:
    model = load(path)
    if not hasattr(model, "predict_interval"):
        raise ValueError(f"{path} holds a forecaster. Open it in Python with tubeloss.load.")
    return model.set_params(n_jobs=jobs)


def features_for(model: Any, reader: Reader, target: str | None = None) -> pd.DataFrame:
    schema, frame = model.fitted_.schema, reader.cells.frame
    if not schema.is_named:  # Fitted on an array in Python: the columns count by position.
        return pd.DataFrame({name: reader.infer(name) for name in frame if name != target})
    return pd.DataFrame({column.name: reader.like(column) for column in schema.used}, frame.index)


def known_targets(reader: Reader, name: str) -> pd.Series:
    """Return the target without its empty cells, and say how many there were."""
    values = reader.target(name)
    empty = values.index[values.isna()]
    if len(empty) == len(values):
        raise ValueError(f"The table has no rows with a value in column {name!r}.")
    if len(empty):
        note(f"Left out {len(empty):,} of {len(values):,} rows with no {name}: {first_few(empty)}")
    return values.dropna().rename(name)
