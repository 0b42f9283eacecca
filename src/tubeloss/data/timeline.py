"""The date column that a table runs along, and folds that run forward in it."""

import numpy as np
from scipy.stats import spearmanr

from tubeloss.data.columns import Column
from tubeloss.data.sample import Sample
from tubeloss.data.schema import Schema
from tubeloss.maths.checks import Floats, Ints

_IN_ORDER = 0.9
_SAMPLE_ROWS = 5000
# Each fold trains on this share of the rows, and is tested on up to `_REACH` of them after that.
_ORIGINS = (0.4, 0.55, 0.7, 0.85)
_REACH = 0.25


def time_columns(schema: Schema, time_col: str | None) -> list[Column]:
    """Return the date columns that ``time_col`` allows."""
    dates = [column for column in schema.used if column.kind == "date"]
    named = [column for column in dates if column.name == time_col]
    if time_col not in (None, "auto") and not named:
        found = ", ".join(repr(column.name) for column in dates) or "none"
        raise ValueError(f"{time_col!r} is not a column of dates. The table's are: {found}.")
    return named or (dates if time_col else [])


def _unlikeliness(column: Column, times: Floats) -> tuple[bool, float]:
    """First a column that the table is sorted by, then the latest: a sale's and not a birth's."""
    times = times[:: 1 + len(times) // _SAMPLE_ROWS]
    times = times[~np.isnan(times)]
    varies = len(times) > 2 and np.ptp(times) > 0
    is_sorted = varies and abs(spearmanr(times, np.arange(len(times))).statistic) > _IN_ORDER
    return not is_sorted, -column.centre


def find_timeline(
    columns: list[Column], schema: Schema, sample: Sample, fewest: int
) -> Column | None:
    """Return the likeliest of the date columns that has room for a forward fold."""
    times = {column.name: sample.rows.X[:, schema.positions[column.name]] for column in columns}
    ranked = sorted(columns, key=lambda column: _unlikeliness(column, times[column.name]))
    return next(
        (c for c in ranked if forward_folds(times[c.name], sample.fold_groups, fewest)), None
    )


def forward_folds(times: Floats, fold_groups: Ints, fewest: int) -> list[tuple[Ints, Ints]]:
    """Return pairs of earlier and later rows, with ``fewest`` in each. A date is never divided."""
    distinct, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    total = np.cumsum(counts)
    folds: list[tuple[Ints, Ints]] = []
    if len(distinct) < 2:
        return []
    for last in np.unique([np.abs(total[:-1] - share * total[-1]).argmin() for share in _ORIGINS]):
        end = np.searchsorted(total[:-1], total[last] + max(_REACH * total[-1], fewest))
        early = np.flatnonzero(times <= distinct[last])
        late = np.flatnonzero((times > distinct[last]) & (times <= distinct[end]))
        if min(len(early), len(late)) >= fewest and len(np.unique(fold_groups[early])) >= 3:
            folds.append((early, late))
    return folds
