"""Check and parse the time and target columns of a long table."""

import numpy as np
import pandas as pd

from tubeloss.data.times import WITH_OFFSET, parse_times
from tubeloss.maths.checks import Floats, first_few


def as_times(cells: pd.Series) -> pd.Index:
    if cells.dtype.kind in "iuf":
        _refuse_cells(cells, ~(cells == cells.round()).fillna(False), "dates or whole numbers")
        return pd.Index(cells.to_numpy("int64"))
    times = parse_times(cells)
    _refuse_cells(cells, cells.isna(), "a time in every row")
    _refuse_cells(cells, times.isna(), "whole numbers, or dates (as text, in ISO 8601)")
    if cells.dtype.kind != "M" and str(times.dt.tz) == "UTC":
        # Days at one local time, whose offset changes with the season, are regular only locally.
        local, offset = cells.astype(str).str.extract(WITH_OFFSET).T.to_numpy()
        if pd.notna(offset).all() and len(set(offset)) > 1 and len({t[10:] for t in local}) == 1:
            times = parse_times(pd.Series(local))
    return pd.DatetimeIndex(times)


def as_values(cells: pd.Series) -> Floats:
    y = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    _refuse_cells(cells, ~np.isfinite(y) & cells.notna(), "finite numbers")
    return y


def _refuse_cells(cells: pd.Series, is_bad: pd.Series, expected: str) -> None:
    if is_bad.any():
        rows = first_few(f"{row} ({cell})" for row, cell in cells[is_bad].items())
        raise ValueError(f"Column {cells.name!r} must hold {expected}, but see rows {rows}.")
