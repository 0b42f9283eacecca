"""Which series to forecast, and the features that are known for their next steps."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tubeloss.maths.checks import Floats, Ints, Mask, first_few
from tubeloss.series.cells import as_times
from tubeloss.series.columns import Columns, checked_frame
from tubeloss.series.ids import id_order
from tubeloss.series.table import FutureRows, SeriesTable
from tubeloss.series.warnings import warn
from tubeloss.wording import shown

_MOST_HISTORIES_AHEAD = 10
# The commonest end is the table's present if many series end there, and few later.
_LEAST_SHARE_AT_PRESENT, _MOST_SHARE_LATER = 1 / 3, 0.1
# A message names five series, and shows whether there are more.
_NAMED_SERIES = 6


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


def refuse_needless_future(columns: Columns) -> None:
    if not columns.future:
        raise ValueError("X_df is given, but the model has no future_features to read in it.")


def origins_and_future(table: SeriesTable, X_df: Any, h: int) -> tuple[Ints, Floats]:
    """Return the last positions of the series to forecast, and (series, h, features) after them."""
    ends, future = given_future(table, X_df, h)
    is_kept = ends.are_forecast(ends.checked(table, X_df is not None))
    return table.panel.edges[1:][is_kept] - 1, future[is_kept]


def given_future(table: SeriesTable, X_df: Any, h: int) -> tuple["Ends", Floats]:
    """Return where the series end, and (series, h, features) after that, with NaN if not given."""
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
        refuse_needless_future(columns)
        frame = checked_frame(X_df, [columns.time, *columns.future])
        rows = table.rows_ahead(frame, as_times(frame[columns.time]), h)
        fill(rows)
        is_asked_for[rows.series] = True
    return Ends(
        table.ids, panel.last_ticks, is_given, is_asked_for, np.ones(len(panel), int)
    ), future


class Ends(NamedTuple):
    """Each series' last tick, its steps that have features, and whether ``X_df`` names it.

    A row stands for ``counts`` series that are alike in all that.
    """

    ids: list[Any]
    last: Ints
    is_given: Mask
    is_asked_for: Mask
    counts: Ints

    @classmethod
    def joined(cls, parts: list["Ends"]) -> "Ends":
        ids = [name for part in parts for name in part.ids]
        arrays = map(np.concatenate, zip(*(part[1:] for part in parts), strict=True))
        return cls(ids, *arrays).take(id_order(ids))

    def take(self, rows: Ints) -> "Ends":
        arrays: tuple[Any, ...] = self[1:]
        return Ends([self.ids[row] for row in rows], *(each[rows] for each in arrays))

    def condensed(self) -> "Ends":
        """Of like series, keep as many as a message names. The last stands for the rest."""
        traits = np.column_stack([self.last, self.is_asked_for, np.packbits(self.is_given, axis=1)])
        alike = pd.Series(self.counts).groupby(np.unique(traits, axis=0, return_inverse=True)[1])
        place, rest = alike.cumcount().to_numpy() + 1, alike.transform("sum") - alike.cumsum()
        counts = self.counts + rest.to_numpy(int) * (place == _NAMED_SERIES)
        return self._replace(counts=counts).take(np.flatnonzero(place <= _NAMED_SERIES))

    def are_forecast(self, earliest_end: int) -> Mask:
        return self.is_asked_for | (self.last >= earliest_end)

    def checked(self, table: SeriesTable, has_X_df: bool) -> int:
        """Refuse steps without features, and warn of series that are left out.

        Return the earliest last tick from which a series is forecast without being asked for.
        """
        table, earliest_end = replace(table, ids=self.ids), self._earliest_end(table)
        is_kept = self.are_forecast(earliest_end)
        if table.columns.future:
            self._check_given(table, ~self.is_given & is_kept[:, None], has_X_df)
        if not is_kept.all():
            ended = np.flatnonzero(~is_kept)
            ends = zip(ended, table.clock.times(self.last[ended]), strict=True)
            warn(
                f"{self.counts[ended].sum():,} of {self.counts.sum():,} series ended too long "
                "before the others, and get no forecast: "
                f"{first_few(f'{self.ids[i]!r} ({shown(end)})' for i, end in ends)}."
            )
        return earliest_end

    def _earliest_end(self, table: SeriesTable) -> int:
        """Forecasts from before it would lie wholly before the table's present, if it has one."""
        ends, places = np.unique(self.last, return_inverse=True)
        counts = np.bincount(places, self.counts)
        present = ends[counts == counts.max()][-1]
        has_present = (
            table.clock.is_calendar
            and counts.max() >= max(2, _LEAST_SHARE_AT_PRESENT * counts.sum())
            and counts[ends > present].sum() <= max(1, _MOST_SHARE_LATER * counts.sum())
        )
        return int(present - self.is_given.shape[1] + 1 if has_present else ends[0])

    def _check_given(self, table: SeriesTable, is_missing: Mask, has_X_df: bool) -> None:
        """Refuse steps without features, except those by which a series lags a little behind."""
        last, h = self.last, is_missing.shape[1]
        lag = (last.max() - last)[:, None]
        is_lacking = is_missing & ~((np.arange(h) < lag) & (lag <= h))
        for series, step in np.argwhere(is_lacking)[:1]:
            names = first_few(table.columns.future)
            where = table.name(series, last[series] + step + 1)
            count = self.counts @ is_lacking.sum(axis=1)
            found = f"no row for {where}; {count:,} are missing in all."
            message = f"X_df must give the future values of {names}."
            if has_X_df or self.is_given.any():
                message = f"X_df has {found}" if has_X_df else f"{message} The table has {found}"
            raise MissingFutureError(message, f"{count:,} of the steps to forecast, first {where}")
        if is_missing.any():
            lagging = (repr(self.ids[i]) for i in np.flatnonzero(is_missing.any(axis=1)))
            warn(
                "Some series end before the others, and their features in between are taken as "
                f"unknown: {first_few(lagging)}."
            )
