"""The features as a user gave them, for the user's own model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.data.inputs import as_frame, collected, is_table
from tubeloss.data.labels import labels_of
from tubeloss.data.sample import take_rows
from tubeloss.data.schema import Schema, require_columns
from tubeloss.data.support import NEW_BLANK, NEW_LABEL
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.storage.records import stored

_MOST_LEVELS = 200


@stored("numeric_table")
@dataclass(frozen=True)
class NumericTable:
    """For a model that refuses text, dates or blanks: numbers as they were, and flags for the rest.

    Each feature stays in its place, with the median in its blanks. A category has the flag of its
    commonest label there. The flags of its other labels, and of blanks, follow the features.
    """

    centre: Floats
    spread: Floats
    categorical: Mask
    medians: Floats
    flagged: Ints
    codes: Floats

    @classmethod
    def fit(cls, schema: Schema, X: Floats) -> "NumericTable":
        centre, spread = np.zeros(X.shape[1]), np.ones(X.shape[1])
        flags = [(place, np.nan) for place in np.flatnonzero(np.isnan(X).any(axis=0))]
        for column, place in zip(schema.used, schema.places, strict=True):
            if column.kind == "number":
                centre[place], spread[place] = column.centre, column.spread
            flags += [(place, code) for code in range(1, min(len(column.levels), _MOST_LEVELS))]
        flagged, codes = np.array(flags, float).reshape(-1, 2).T
        medians = pd.DataFrame(X).median().fillna(0).to_numpy()
        return cls(centre, spread, schema.categorical, medians, flagged.astype(int), codes)

    def transform(self, X: Floats) -> Floats:
        numbers = np.where(np.isnan(X), self.medians, X) * self.spread + self.centre
        cells = X[:, self.flagged]
        flags = np.where(np.isnan(self.codes), np.isnan(cells), cells == self.codes)
        return np.hstack([np.where(self.categorical, X == 0, numbers), flags])


def as_given(X: Any, schema: Schema) -> Any:
    """Return a table with the training columns, in their order and with their labels' spellings."""
    from sklearn.utils import _safe_indexing

    X = collected(X)
    if not (is_table(X) and schema.is_named):
        return _with_known_spellings(X, schema)
    names = [str(name) for name in X.columns]
    require_columns(schema.names, names)
    ordered = _safe_indexing(X, [names.index(name) for name in schema.names], axis=1)
    return _with_known_spellings(ordered, schema)


def as_kind(frame: pd.DataFrame, kind: type) -> Any:
    """Convert a frame back to the kind of table that it came as, or else to an array."""
    if issubclass(kind, pd.Series):
        return frame.iloc[:, 0]
    if kind.__module__.startswith("polars"):
        return kind(frame)
    return frame if hasattr(kind, "columns") else frame.to_numpy()


def with_blanks_filled(given: Any, columns: Ints, schema: Schema) -> Any:
    """Fill the blanks of these used columns with a value that is typical and did occur."""
    frame, cells = _named_frame(given, schema), {}
    for column in (schema.used[i] for i in columns):
        if column.kind == "number":
            cells[column.name] = (
                pd.to_numeric(frame[column.name]).astype(float).fillna(column.centre)
            )
    return _with_columns(given, cells, schema)


def with_novelty(given: Any, pattern: Ints, own: Ints, schema: Schema) -> Any:
    """Blank or relabel the pattern's columns in every row. Labels that are new already stay."""
    frame, cells = _named_frame(given, schema), {}
    for i in np.flatnonzero(pattern):
        values = frame[name := schema.used[i].name]
        if pattern[i] == NEW_BLANK:
            cells[name] = (
                values.astype(float) * np.nan
                if values.dtype.kind in "biu"
                else values.where(values.index.isna())
            )
        else:
            is_text = isinstance(next(iter(values.dropna()), ""), str)
            labels = values.astype(object).where(
                own[:, i] == NEW_LABEL, "(new)" if is_text else -(2**31)
            )
            cells[name] = (
                labels.astype("category") if values.dtype == "category" else labels.infer_objects()
            )
    return _with_columns(given, cells, schema)


def mixed_rows(first: Any, second: Any, sources: Ints, schema: Schema) -> Any:
    """Build rows cell by cell. ``sources`` gives each cell's row in the two tables, stacked."""
    frames = [_named_frame(each, schema) for each in (first, second)]
    both, cells = pd.concat(frames, ignore_index=True), {}
    for column, source in zip(schema.used, sources.T, strict=True):
        values = both[column.name]
        values = values.astype("category") if frames[0][column.name].dtype == "category" else values
        cells[column.name] = values.array[source]
    return _with_columns(take_rows(first, np.zeros(len(sources), int)), cells, schema)


def _with_known_spellings(given: Any, schema: Schema) -> Any:
    """Spell labels as in training, since the user's model does not know that " bern" is "Bern"."""
    labelled = [(place, column) for place, column in enumerate(schema.columns) if column.levels]
    if not labelled:
        return given
    frame, cells = as_frame(given), {}
    for place, column in labelled:
        values = frame.iloc[:, place]
        typed = (label for label in labels_of(values)[1] if label not in column.spellings.codes)
        if spelled := {label: found for label in typed if (found := column.spellings.find(label))}:
            cells[column.name] = (
                values.astype(object)
                .replace(spelled)
                .astype("category" if values.dtype == "category" else values.dtype)
            )
    return _with_columns(given, cells, schema) if cells else given


def _named_frame(given: Any, schema: Schema) -> pd.DataFrame:
    return as_frame(given).set_axis(schema.names, axis=1)


def _with_columns(given: Any, cells: dict[str, Any], schema: Schema) -> Any:
    frame = _named_frame(given, schema).assign(**cells)
    if isinstance(given, pd.DataFrame):
        return frame.set_axis(given.columns, axis=1)
    return as_kind(frame, type(given))
