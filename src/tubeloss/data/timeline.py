"""The date column that a table runs along, and folds that run forward in it."""

import numpy as np
import pandas as pd
import scipy

from tubeloss.data.columns import Column
from tubeloss.data.sample import Sample
from tubeloss.data.schema import Schema
from tubeloss.maths.checks import Floats, Ints

_IN_ORDER = 0.9
_SAMPLE_ROWS = 5000
# Each fold trains on this share of the rows, and is tested on up to `_REACH` of them after that.
_ORIGINS = (0.4, 0.55, 0.7, 0.85)
_REACH = 0.25
# The correlations with the date from which another date, and any other column, tells it too.
_RELATED_DATE, _SAME_CLOCK = 0.7, 0.98


def time_columns(schema: Schema, time_col: str | None) -> list[Column]:
    """Return the date columns that ``time_col`` allows."""
    dates = [column for column in schema.used if column.kind == "date"]
    named = [column for column in dates if column.name == time_col]
    if time_col not in (None, "auto") and not named:
        found = ", ".join(repr(column.name) for column in dates) or "none"
        raise ValueError(f"{time_col!r} is not a column of dates. The table's are: {found}.")
    return named or (dates if time_col else [])


def _unlikeliness(column: Column, times: Floats) -> tuple[float, float]:
    """First a column that the table is sorted by, then the latest: a sale's and not a birth's."""
    times = times[:: 1 + len(times) // _SAMPLE_ROWS]
    times = times[~np.isnan(times)]
    varies = len(times) > 2 and np.ptp(times) > 0
    order = abs(scipy.stats.spearmanr(times, np.arange(len(times))).statistic) if varies else 0
    return -round(order, 3) if order > _IN_ORDER else 0, -column.centre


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


def find_clocks(schema: Schema, X: Floats, timeline: Column) -> tuple[Ints, Ints]:
    """Return the places of the columns that tell the date, and of those that tell only the season.

    A model would take a trend for the effect of a year, a row number or a shipping date.
    """
    X = X[:: 1 + len(X) // _SAMPLE_ROWS]
    X = X[np.argsort(X[:, schema.positions[timeline.name]], kind="stable")]
    times, day_of_year = X[:, schema.places_of(timeline)[[0, -1]]].T.astype(float)
    # Ten minutes on, since single precision may have moved a midnight into the day before.
    seconds = (times * timeline.spread + timeline.centre + 600).astype("datetime64[s]")
    year, month = np.divmod(seconds.astype("datetime64[M]").astype(int), 12)
    clocks, seasons = [], []
    for column, place in zip(schema.used, schema.places, strict=True):
        values = X[:, place]
        count, is_label = len(pd.unique(values)), column.kind == "category"
        with np.errstate(all="ignore"):
            like_time, like_season = (
                abs(pd.Series(values).corr(pd.Series(v))) for v in (times, day_of_year)
            )
        if column.kind == "date":
            if column is timeline or like_time > _RELATED_DATE:
                clocks.append(place)
                seasons.append(schema.places_of(column)[-1])
        elif _is_function(values, year, count):
            clocks.append(place)
        elif _is_function(values, month, count) or (
            not is_label and like_time < like_season > _SAME_CLOCK
        ):
            seasons.append(place)
        elif count > 3 and (like_time > _SAME_CLOCK or _comes_in_runs(values, count, is_label)):
            clocks.append(place)
    return np.array(clocks, int), np.array(seasons, int)


def _is_function(values: Floats, key: Ints, count: int) -> bool:
    return (
        1 < count <= len(np.unique(key)) == len(set(zip(key, np.nan_to_num(values), strict=True)))
    )


def _comes_in_runs(values: Floats, count: int, is_label: bool) -> bool:
    """Say whether each value has a stretch of time to itself. Numbers must also be in order."""
    steps = np.diff(values)
    return np.count_nonzero(steps) == count - 1 if is_label else bool((steps >= 0).all())
