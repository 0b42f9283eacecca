"""Check what users pass as features, target, weights and groups."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import scipy
from pandas.api.types import is_list_like

from tubeloss.maths.checks import Floats, Ints, as_vectors, first_few


def is_table(X: Any) -> bool:
    return hasattr(type(X), "columns") or hasattr(X, "columns") or _are_records(X)


def _are_records(X: Any) -> bool:
    """Say whether this is a dict, of one row or of columns, or a list of rows as dicts."""
    first = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(first, Mapping) and not scipy.sparse.issparse(
        first
    )  # One sparse format is a dict.


def collected(X: Any, optional: Iterable[str] = ()) -> Any:
    """Compute a polars LazyFrame, and lay records out as a frame.

    An ``optional`` key is a blank if no record has it.
    """
    if not _are_records(X):
        return X.collect() if type(X).__name__ == "LazyFrame" else X
    if isinstance(X, Mapping) and X and all(map(is_list_like, X.values())):
        return pd.DataFrame(dict(X))
    records = [X] if isinstance(X, Mapping) else X
    if others := [i for i, record in enumerate(records) if not isinstance(record, Mapping)]:
        raise ValueError(f"Each record must be a dict, but see rows {first_few(others)}.")
    frame = pd.DataFrame([{key: _cell(value) for key, value in row.items()} for row in records])
    absent = [name for name in optional if name not in frame.columns]
    return frame.reindex(columns=[*frame.columns, *absent]) if absent else frame


def _cell(value: Any) -> Any:
    """What is no single value becomes text, which only a column that is needed will refuse."""
    is_too_large = isinstance(value, int) and value.bit_length() > 1023
    return str(value) if is_too_large or is_list_like(value) else value


def as_frame(X: Any) -> pd.DataFrame:
    """Return any table or matrix as a pandas frame with distinct, text column names."""
    X = collected(X)
    if isinstance(X, pd.Series) and X.dtype.kind in "OU":  # Texts, for a model that reads them.
        return X.to_frame("0")
    if not is_table(X):
        from sklearn.utils.validation import check_array

        if isinstance(X, list | tuple):
            if not X:
                raise ValueError("X is an empty list. Give at least one row.")
            X = np.array(X, dtype=object)  # Mixed rows must not all turn into text.
        matrix = check_array(
            X.toarray() if scipy.sparse.issparse(X) else X,
            dtype=None,
            ensure_all_finite=False,
            ensure_min_samples=0,
        )
        return pd.DataFrame(matrix, columns=_positions(matrix.shape[1]), copy=False)
    frame = X if isinstance(X, pd.DataFrame) else X.to_pandas()
    for place, dtype in enumerate(frame.dtypes.to_numpy()):
        if isinstance(dtype, pd.ArrowDtype) and dtype.name.startswith("string_view"):
            frame = frame.copy(deep=False)  # pandas can do next to nothing with this type.
            frame.isetitem(place, frame.iloc[:, place].array.__arrow_array__().to_pylist())
    if frame.columns.inferred_type != "string" or frame.columns.hasnans:
        frame = frame.copy(deep=False)
        frame.columns = pd.Index([str(name) for name in frame.columns])
    if (names := frame.columns).has_duplicates:
        raise ValueError(f"Column names are repeated: {first_few(names[names.duplicated()])}.")
    return frame


@lru_cache(maxsize=8)
def _positions(count: int) -> pd.Index:
    return pd.Index([str(position) for position in range(count)])


def as_target(y: Any, n_rows: int) -> tuple[Floats, str | None]:
    """Return the target as floats, and its column name if it has one."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    name = y.columns[0] if is_table(y) else getattr(y, "name", None)
    name = None if name in (None, "") else str(name)
    label = "The target y" if name is None else f"The target {name!r}"
    if (column := np.asarray(y)).ndim != 1 or column.dtype.kind == "c":
        from sklearn.utils.validation import column_or_1d

        column = column_or_1d(column, warn=True)
    cells = pd.Series(column, copy=False)
    if len(cells) == 0 or n_rows == 0:
        raise ValueError(f"{label} or its table has no rows.")
    if len(cells) != n_rows:
        raise ValueError(f"{label} has {len(cells)} rows, but X has {n_rows}.")
    if cells.dtype.kind in "mM":
        raise ValueError(f"{label} must be numeric, but holds dates or durations.")
    numbers = cells if cells.dtype.kind in "biuf" else pd.to_numeric(cells, errors="coerce")
    values = numbers.to_numpy(float)
    bad = np.flatnonzero(~np.isfinite(values))
    if len(bad):
        index = y.index if isinstance(y, pd.Series | pd.DataFrame) else cells.index
        rows = first_few(f"{index[i]} ({cells[i]})" for i in bad)
        raise ValueError(
            f"{label} must be numeric and finite, but is text, NaN or infinite in "
            f"{len(bad)} of {n_rows} rows: {rows}."
        )
    return values, name


def as_weights(sample_weight: Any, n_rows: int) -> Floats:
    if sample_weight is None:
        return np.broadcast_to(1.0, n_rows)
    if np.asarray(sample_weight).shape not in [(), (n_rows,)]:
        raise ValueError(f"sample_weight must hold one number for each of the {n_rows} rows.")
    weight, _ = as_vectors(sample_weight=sample_weight, rows=np.ones(n_rows))
    if weight.min() < 0:
        rows = first_few(np.flatnonzero(weight < 0))
        raise ValueError(f"sample_weight is negative in rows {rows}.")
    if weight.max() == 0:
        raise ValueError("Every sample_weight is zero; at least one must be above zero.")
    return weight


def as_fold_groups(groups: Any, n_rows: int) -> Ints:
    labels = np.asarray(groups)
    if labels.shape != (n_rows,):
        raise ValueError(f"groups must hold one label for each of the {n_rows} rows.")
    codes = np.asarray(pd.factorize(labels)[0])
    if codes.min() < 0:
        raise ValueError(f"groups is missing in rows {first_few(np.flatnonzero(codes < 0))}.")
    return codes
