"""From a command's files to the features and target that a model takes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from tubeloss.cli.source import Source
from tubeloss.cli.terminal import note
from tubeloss.files.cells import Format, find_name
from tubeloss.files.conventions import EVERY_COLUMN, Conventions
from tubeloss.files.tables import open_table, read_whole
from tubeloss.files.values import Reader
from tubeloss.maths.checks import first_few


@contextmanager
def opened(source: Source, model: Any = None) -> Iterator[Conventions]:
    """Open a table. With a model, how its training file was read applies too."""
    in_training = model.file_conventions_ if model else {}
    reading = source.reading
    given = {name: getattr(reading, name) for name in Format._fields}
    usual = Format._make(map(in_training.get, Format._fields))
    with open_table(source.path, usual, **given) as table:
        na: dict[str, list[str]] = {}
        for name, values in in_training.get("na", {}).items():
            with suppress(ValueError):  # This file need not have that column.
                na[name and find_name(name, table.names)] = list(values)
        for entry in reading.na or []:
            name, is_named, value = entry.rpartition("=")
            column = find_name(name, table.names) if is_named else EVERY_COLUMN
            na.setdefault(column, []).append(value.strip())
        yield Conventions(
            table, reading.decimal, reading.date_format, na, in_training, reading.encoding
        )


@contextmanager
def whole_table(source: Source, model: Any = None) -> Iterator[Reader]:
    with opened(source, model) as conventions:
        yield Reader(read_whole(conventions.table), conventions)


def features_for(model: Any, reader: Reader, target: str | None = None) -> pd.DataFrame:
    summary = model.summary_
    if hasattr(model, "feature_names_in_"):
        columns = {column.name: reader.like(column) for column in summary.needed_columns}
        return pd.DataFrame(columns, reader.cells.rows, copy=False)
    # Fitted on an array in Python: the columns count by position.
    names = [name for name in reader.names if name != target]
    if len(names) != len(summary.columns):
        raise ValueError(
            f"The model has no column names and takes {len(summary.columns)} features by "
            f"position, but the table has {len(names)}."
        )
    pairs = zip(summary.columns, names, strict=True)
    return pd.DataFrame({old.name: reader.like(replace(old, name=new)) for old, new in pairs})


def labelled_rows(model: Any, reader: Reader, target: str | None) -> tuple[pd.DataFrame, pd.Series]:
    target = target or model.summary_.target
    if target is None:
        raise ValueError("The model does not know its target's name. Give it with --target.")
    target = reader.find(target)
    reader = without_total(reader, target)
    y = known_targets(reader, target)
    return rows_of(features_for(model, reader, target), y), y


def other_columns(reader: Reader, taken: list[str]) -> pd.DataFrame:
    """Return the columns besides ``taken``, whichever way those are spelled."""
    known = set(map(reader.find, taken))
    others = {name: read_any(reader, name) for name in reader.names if name not in known}
    return pd.DataFrame(others, reader.cells.rows, copy=False)


def read_any(reader: Reader, name: str) -> pd.Series:
    """A column that the model does not need may be untidy, and is then read as labels."""
    try:
        return reader.infer(name)
    except ValueError:
        return reader.labels(name, [])


def without_total(reader: Reader, target: str) -> Reader:
    """Leave out a last row of totals, as spreadsheets often have."""
    values = reader.numbers(target).astype(float)
    last, others = values.iloc[-1:].sum(), values.iloc[:-1]
    if not (abs(last) > 3 * others.abs().max() and abs(last - others.sum()) < 1e-3 * abs(last)):
        return reader
    note(f"Left out row {values.index[-1]}, whose {target} is the total of the others.")
    return replace(reader, cells=reader.cells.without_last_row())


def known_targets(reader: Reader, name: str) -> pd.Series:
    """Return the target without its empty cells, and say how many there were."""
    values = reader.target(name)
    empty = values.index[values.isna()]
    if len(empty) == len(values):
        raise ValueError(f"The table has no rows with a value in column {name!r}.")
    if len(empty):
        note(f"Left out {len(empty):,} of {len(values):,} rows with no {name}: {first_few(empty)}")
    return (values.dropna() if len(empty) else values).rename(name)


def rows_of(values: Any, y: pd.Series) -> Any:
    """Keep the rows that have a target."""
    return values if len(values) == len(y) else values.loc[y.index]
