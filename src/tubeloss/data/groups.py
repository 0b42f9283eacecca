"""The column that a model is calibrated by, and each row's group in it."""

from typing import Any

import numpy as np
import pandas as pd

from tubeloss.data.codes import named_groups
from tubeloss.data.columns import Column
from tubeloss.data.labels import labels_of, tidy_labels
from tubeloss.maths.checks import Floats, Ints, Mask, first_few


def group_column(name: str, cells: pd.Series) -> Column:
    kind = Column.infer(name, cells).kind
    if kind not in ("number", "category"):
        found = "no value twice" if kind == "unused" else f"{kind}s"
        raise ValueError(f"Cannot calibrate by {name!r}: it must name groups, but holds {found}.")
    return Column(name, kind)


def group_labels(column: Column, cells: pd.Series) -> pd.Categorical:
    # True, 1 and 1.0 are one group, as a file cannot tell them apart.
    values = pd.Series(column.measure(cells)[0]) if column.kind == "number" else cells
    codes, labels = labels_of(tidy_labels(values, column.spellings))
    return named_groups(codes, labels).remove_unused_categories()


def as_calibration_groups(
    calibrate_by: Any, frame: pd.DataFrame, is_named: bool
) -> tuple[Column, pd.Categorical]:
    """Return the column to calibrate by, and each row's label in it."""
    if np.ndim(calibrate_by) == 0:
        name = str(calibrate_by)
        if name not in frame.columns:
            raise ValueError(f"calibrate_by={name!r} is not among {first_few(frame.columns, 10)}.")
        cells = frame[name]
    else:
        name = str(getattr(calibrate_by, "name", None) or "")
        if not (name and is_named and len(calibrate_by) == len(frame)):
            raise ValueError(
                "calibrate_by must be a column's name or, with a data frame, a named series "
                f"with a label for each of the {len(frame)} rows."
            )
        cells = calibrate_by if isinstance(calibrate_by, pd.Series) else calibrate_by.to_pandas()
        if name in frame.columns and not _same_labels(cells, frame[name]):
            raise ValueError(
                f"calibrate_by is named {name!r}, like a column of X with other values, which "
                "would be read in its place when predicting. Give it a name of its own."
            )
    column = group_column(name, cells)
    return column, group_labels(column, cells)


def _same_labels(first: pd.Series, second: pd.Series) -> bool:
    spelled = (
        np.array([*labels, ""], object)[codes] for codes, labels in map(labels_of, [first, second])
    )
    return bool(np.array_equal(*spelled))


def take_labels(labels: pd.Categorical | None, index: Ints | Mask) -> pd.Categorical | None:
    return None if labels is None else labels[index]


def combined_keys(encoded: Floats, places: Ints) -> Floats:
    """Return a number for each combination of values. It is NaN where the first is blank."""
    keys = encoded[:, places[0]].astype(float)
    for place in places[1:]:
        keys = keys * np.pi + np.nan_to_num(encoded[:, place], nan=np.e)
    return keys
