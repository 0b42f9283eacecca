"""Which series to forecast, and the features that are known for their next steps."""

from typing import Any

import numpy as np

from tubeloss.maths.checks import Floats, Ints, Mask, first_few
from tubeloss.series.cells import as_times
from tubeloss.series.columns import checked_frame, warn
from tubeloss.series.table import FutureRows, SeriesTable
from tubeloss.wording import shown

_MOST_HISTORIES_AHEAD = 10
# The commonest end is the table's present if many series end there, and few later.
_LEAST_SHARE_AT_PRESENT, _MOST_SHARE_LATER = 1 / 3, 0.1


class MissingFutureError(ValueError):
    """Some steps to forecast have no future features. ``steps`` names them."""

    def __init__(self, message: str, steps: str = "") -> None:
        super().__init__(message)
        self.steps = steps


def refuse_far_horizon(table: SeriesTable, h: int) -> None:
    longest = int(table.panel.lengths.max())
    if h > _MOST_HISTORIES_AHEAD * longest:
        raise ValueError(
            f"The history is too short for a horizon of {h:,} steps: the longest series has "
            f"{longest:,}, and h (--horizon) may be at most {_MOST_HISTORIES_AHEAD} times that."
        )


def origins_and_future(table: SeriesTable, X_df: Any, h: int) -> tuple[Ints, Floats]:
    """Return the last positions of the series to forecast, and (series, h, features) after them."""
    panel, columns = table.panel, table.columns
    future = np.full((len(panel), h, panel.covariates.shape[1]), np.nan, np.float32)
    is_given, is_asked_for = np.zeros((len(panel), h), bool), np.zeros(len(panel), bool)

    def fill(rows: FutureRows) -> None:
        steps = rows.ticks - panel.last_ticks[rows.series] - 1
        used = (steps >= 0) & (steps < h)
        cells = rows.series[used], steps[used]
        future[cells], is_given[cells] = rows.covariates[used], True

    if table.future_rows:
        fill(table.future_rows)
    if X_df is not None:
        if not columns.future:
            raise ValueError("X_df is given, but the model has no future_features to read in it.")
        frame = checked_frame(X_df, [columns.time, *columns.future])
        rows = table.rows_ahead(frame, as_times(frame[columns.time]), h)
        fill(rows)
        is_asked_for[rows.series] = True
    is_kept = is_asked_for | ~_is_discontinued(table, h)
    if columns.future:
        _check_given(table, ~is_given & is_kept[:, None], X_df is not None)
    if not is_kept.all():
        ended = np.flatnonzero(~is_kept)
        ends = zip(ended, table.clock.times(panel.last_ticks[ended]), strict=True)
        warn(
            f"{len(ended):,} of {len(panel):,} series ended too long before the others, and get no "
            f"forecast: {first_few(f'{table.ids[i]!r} ({shown(end)})' for i, end in ends)}."
        )
    return panel.edges[1:][is_kept] - 1, future[is_kept]


def _is_discontinued(table: SeriesTable, h: int) -> Mask:
    """Say which series' forecasts would lie wholly before the table's present, if it has one."""
    last = table.panel.last_ticks
    ends, counts = np.unique(last, return_counts=True)
    present = ends[counts == counts.max()][-1]
    has_present = (
        table.clock.is_calendar
        and counts.max() >= max(2, _LEAST_SHARE_AT_PRESENT * len(last))
        and (last > present).sum() <= max(1, _MOST_SHARE_LATER * len(last))
    )
    return has_present & (last + h <= present)


def _check_given(table: SeriesTable, is_missing: Mask, has_X_df: bool) -> None:
    """Refuse steps without features, except those by which a series lags a little behind."""
    last, h = table.panel.last_ticks, is_missing.shape[1]
    lag = (last.max() - last)[:, None]
    is_lacking = is_missing & ~((np.arange(h) < lag) & (lag <= h))
    for series, step in np.argwhere(is_lacking)[:1]:
        names = first_few(table.columns.future)
        where, count = table.name(series, last[series] + step + 1), is_lacking.sum()
        found = f"no row for {where}; {count:,} are missing in all."
        message = f"X_df must give the future values of {names}."
        if has_X_df or table.future_rows:
            message = f"X_df has {found}" if has_X_df else f"{message} The table has {found}"
        raise MissingFutureError(message, f"{count:,} of the steps to forecast, first {where}")
    if is_missing.any():
        lagging = (repr(table.ids[i]) for i in np.flatnonzero(is_missing.any(axis=1)))
        warn(
            "Some series end before the others, and their features in between are taken as "
            f"unknown: {first_few(lagging)}."
        )
