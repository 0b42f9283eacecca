"""The features as a user gave them, for the user's own model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from tubeloss.data.inputs import as_frame, collected, is_table
from tubeloss.data.schema import Schema, require_columns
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
    """Return a table with the training columns, in their order."""
    X = collected(X)
    if not (is_table(X) and schema.is_named):
        return X
    names = [str(name) for name in X.columns]
    require_columns(schema.names, names)
    return _safe_indexing(X, [names.index(name) for name in schema.names], axis=1)


def with_numbers_of(given: Any, encoded: Floats, columns: Ints, schema: Schema) -> Any:
    """Put the encoded values of these used columns, if they are numbers, in place of the given."""
    cells = {
        column.name: encoded[:, schema.positions[column.name]].astype(float) * column.spread
        + column.centre
        for column in (schema.used[i] for i in columns)
        if column.kind == "number"
    }
    return _with_columns(given, cells, schema)


def with_cells_of(given: Any, example: Any, pattern: Ints, is_kept: Mask, schema: Schema) -> Any:
    """Copy the example's first row into the pattern's other columns, except where ``is_kept``."""
    frame, first, cells = as_frame(given), as_frame(example)[:1], {}
    for i in np.flatnonzero(pattern):
        if (column := schema.used[i]).kind != "number":
            own, new = (table.iloc[:, schema.names.index(column.name)] for table in (frame, first))
            values = np.where(is_kept[:, i], own.to_numpy(object), new.to_numpy(object))
            cells[column.name] = (
                pd.Series(values).astype("category" if own.dtype == "category" else own.dtype).array
            )
    return _with_columns(given, cells, schema)


def _with_columns(given: Any, cells: dict[str, Any], schema: Schema) -> Any:
    if given is None or not cells:
        return given
    frame = as_frame(given).set_axis(schema.names, axis=1).assign(**cells)
    if isinstance(given, pd.DataFrame):
        return frame.set_axis(given.columns, axis=1)
    if isinstance(given, pd.Series):
        return frame.iloc[:, 0]
    return type(given)(frame) if is_table(given) else frame.to_numpy()
