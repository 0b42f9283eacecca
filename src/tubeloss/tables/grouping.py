"""The ``by`` argument of `predict_total` and `evaluate`: column names, or a label for each row."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from tubeloss.data.labels import Spellings, tidy_labels
from tubeloss.data.schema import Schema
from tubeloss.evaluation.columns import as_numbers, groups_of, is_ordered
from tubeloss.maths.checks import Floats, Ints, first_few
from tubeloss.wording import shown


def groups_to_sum(by: Any, frame: pd.DataFrame, schema: Schema) -> tuple[Ints, pd.Index]:
    """Return each row's group, and the groups' labels. Blanks are a group."""
    if by is None:
        return np.zeros(len(frame), int), pd.Index(["total"])
    if names := _column_names(by, frame):
        keys = [frame[name] for name in names]
    elif np.ndim(by) == 1 and len(by) == len(frame):
        keys = [_as_series(by)]
    else:
        raise ValueError(
            f"by must name columns among {first_few(frame.columns, 10)}, or give a label for each "
            f"of the {len(frame):,} rows; got {shown(by)}."
        )
    # "Bern" and " bern" are one label to the model, and so one group.
    known = {column.name: column.spellings for column in schema.used if column.levels}
    keys = [
        tidy_labels(key, known.get(key.name, Spellings([]))).astype(object).rename(key.name)
        if infer_dtype(key) == "string"
        else key
        for key in keys
    ]
    grouped = pd.Series(np.zeros(len(frame))).groupby(
        [key.reset_index(drop=True) for key in keys], dropna=False, observed=True
    )
    return grouped.ngroup().to_numpy(), grouped.size().index


def groups_to_evaluate(by: Any, frame: pd.DataFrame, y: Floats) -> pd.Series:
    """Return each row's group as text, under the name of its column."""
    if np.ndim(by) == 0:
        if (name := str(by)) not in frame.columns:
            raise ValueError(f"by={by!r} is not among the columns {first_few(frame.columns, 10)}.")
        cells = frame[name]
    else:
        if np.shape(by) != (len(frame),):
            raise ValueError(
                f"by must be one column's name, or a label for each of the {len(frame)} rows."
            )
        name = str(getattr(by, "name", None) or "group")
        cells = _as_series(by)
        # Labels such as X["age"] > 60 carry their column's name, and must not pass for it.
        if name in frame.columns and not cells.set_axis(frame.index).equals(frame[name]):
            name = f"group of {name}"
    if is_ordered(cells) and np.array_equal(as_numbers(cells), y):
        raise ValueError(
            "by is the target. Under any model, the rows with the highest and lowest true values "
            "miss often, so group by a column that is known beforehand."
        )
    return pd.Series(groups_of(cells), name=name)


def _column_names(by: Any, frame: pd.DataFrame) -> list[str]:
    """Return the columns that ``by`` names, if any. Names that repeat are the rows' labels."""
    names = [by] if np.ndim(by) == 0 else by
    if not isinstance(names, list | tuple | pd.Index) or len(names) > frame.shape[1]:
        return []
    names = list(map(str, names))
    return names if len(set(names) & set(frame.columns)) == len(names) else []


def _as_series(labels: Any) -> pd.Series:
    return labels.to_pandas() if hasattr(labels, "to_pandas") else pd.Series(labels)
