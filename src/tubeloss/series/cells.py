"""Check and parse the time and target columns of a long table."""

import numpy as np
import pandas as pd

from tubeloss.maths.checks import Floats, first_few


def as_times(cells: pd.Series) -> pd.Index:
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if cells.dtype.kind in "iuf":
        _refuse_cells(cells, ~(cells == cells.round()).fillna(False), "dates or whole numbers")
        return pd.Index(cells.to_numpy("int64"))
    if cells.dtype.kind != "M":
        parsed = _parse_times(cells)
        _refuse_cells(cells, parsed.isna(), "whole numbers, or dates (as text, in ISO 8601)")
        cells = parsed
    _refuse_cells(cells, cells.isna(), "a time in every row")
    return pd.DatetimeIndex(cells)


def _parse_times(cells: pd.Series) -> pd.Series:
    """Changing offsets name no zone, so days go on the wall clock and other times on UTC."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    text = pd.Series(distinct, dtype=object).astype(str)
    wall, offsets = text.str.extract(r"^(.*:[\d.]+)(Z|[-+]\d\d:?\d\d)$").T.to_numpy()
    is_mixed = len(set(offsets[pd.notna(offsets)])) > 1 or 0 < pd.isna(offsets).mean() < 1
    if is_mixed and pd.notna(offsets).all() and len({time[10:] for time in wall}) == 1:
        text, is_mixed = pd.Series(wall), False
    parsed = pd.to_datetime(text, errors="coerce", format="ISO8601", utc=bool(is_mixed))
    return parsed.iloc[codes].set_axis(cells.index).rename(cells.name)


def as_values(cells: pd.Series) -> Floats:
    y = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    _refuse_cells(cells, ~np.isfinite(y) & cells.notna(), "finite numbers")
    return y


def _refuse_cells(cells: pd.Series, is_bad: pd.Series, expected: str) -> None:
    if is_bad.any():
        rows = first_few(f"{row} ({cell})" for row, cell in cells[is_bad].items())
        raise ValueError(f"Column {cells.name!r} must hold {expected}, but see rows {rows}.")
