"""The columns of a long table, and its rows as times and values."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.data.inputs import as_frame, is_table
from tubeloss.data.schema import require_columns
from tubeloss.maths.checks import Floats, Ints, check_choice, first_few
from tubeloss.series.cells import as_times, as_values, holds_time
from tubeloss.series.clock import Clock
from tubeloss.series.ids import id_names, series_ids
from tubeloss.series.warnings import warn
from tubeloss.storage.records import stored


@stored("series_columns")
@dataclass(frozen=True)
class Columns:
    """Which columns to read, and what to do about repeated and absent times."""

    id: str | list[str]
    time: str
    target: str
    future: list[str]
    static: list[str]
    freq: Any
    aggregate: str | None
    missing: str | None

    @property
    def needed(self) -> list[str]:
        return [self.time, self.target, *self.future, *self.static]

    @property
    def ids(self) -> list[str]:
        return id_names(self.id)

    @property
    def by_series(self) -> list[str]:
        """The columns whose value is kept for each series, to label and to group them."""
        return list(dict.fromkeys(self.static + self.ids * (len(self.ids) > 1)))

    def has_ids(self, names: Container[str]) -> bool:
        return all(name in names for name in self.ids)

    @property
    def is_rolled_up(self) -> bool:
        return self.freq is not None and self.aggregate is not None

    def check_table(self, names: Container[str]) -> bool:
        """Refuse wrong settings, and a table without the columns. Say whether it has ids."""
        if self.aggregate is not None:
            check_choice("aggregate", self.aggregate, ["sum", "mean", "first"])
        if self.missing is not None:
            check_choice("missing", self.missing, ["zero", "gap"])
        if len({*self.ids, self.time, self.target}) < len(self.ids) + 2:
            raise ValueError("The id, the time and the target must be different columns.")
        if self.target in self.future + self.static:
            raise ValueError(f"The target {self.target!r} cannot be a feature of itself.")
        require_columns(self.needed, names)
        if self.id != "unique_id":
            require_columns(self.ids, names)
        return self.has_ids(names)


def series_order(series: Ints, times: Ints) -> Ints | slice:
    """Return what sorts rows by series and time, and keeps the order of equal ones."""
    is_next = (series[1:] == series[:-1]) & (times[1:] >= times[:-1])
    if (is_next | (series[1:] > series[:-1])).all():
        return slice(None)
    return np.lexsort((times, series))


def checked_frame(df: Any, needed: list[str]) -> pd.DataFrame:
    if not is_table(df):
        raise ValueError(f"The series must come as a data frame; got {type(df).__name__}.")
    frame = as_frame(df)
    require_columns(needed, frame.columns)
    if len(frame) == 0:
        raise ValueError("The table has no rows.")
    return frame


def parsed_rows(frame: pd.DataFrame, columns: Columns) -> tuple[pd.DataFrame, pd.Index, Floats]:
    """Return the rows that say something, with their times and values."""
    is_kept = frame[columns.target].notna().to_numpy()
    if not is_kept.any():
        raise ValueError(f"The target {columns.target!r} has no values.")
    if not is_kept.all() and columns.missing != "zero":
        has_features = frame[columns.future].notna().any(axis=1).to_numpy()
        has_id = frame[columns.ids].notna().all(axis=1) if columns.has_ids(frame) else True
        frame = frame[
            is_kept | (has_features & np.asarray(has_id) & holds_time(frame[columns.time]))
        ]
    return frame, as_times(frame[columns.time]), as_values(frame[columns.target])


def series_numbers(frame: pd.DataFrame, columns: Columns) -> Ints:
    """Number each row's series, in the order in which they first appear."""
    if not columns.has_ids(frame):
        return np.zeros(len(frame), int)
    return pd.factorize(series_ids(frame, columns.id))[0]


def clock_of(series: Ints, times: pd.Index, columns: Columns) -> Clock:
    if columns.freq is not None:
        return Clock.at(columns.freq, times)
    order = series_order(series, np.asarray(times.astype("int64")))
    return Clock.infer(times[order], series[order], find_closed_times=columns.missing != "zero")


def warn_of_unused_columns(frame: pd.DataFrame, columns: Columns) -> None:
    if not columns.future and (unused := columns_known_ahead(frame, columns)):
        warn(
            f"The last rows have no {columns.target!r}, and what they hold in "
            f"{first_few(map(repr, unused))} is not used. Name those in future_features=."
        )


def columns_known_ahead(frame: pd.DataFrame, columns: Columns) -> list[str]:
    """Return the other columns that are mostly filled in the rows after the table's last value."""
    taken = [*columns.ids, *columns.needed]
    others = [name for name in frame if name not in taken]
    if not others or not frame[columns.target].hasnans:
        return []
    frame = frame[holds_time(frame[columns.time])]
    times, has_value = as_times(frame[columns.time]), frame[columns.target].notna().to_numpy()
    if not has_value.any():
        return []
    is_filled = frame.loc[times > times[has_value].max(), others].notna().mean() > 0.5
    names = [name for name in others if is_filled[name] and frame[name][has_value].notna().any()]
    # A column that is fixed for each series, such as its description, says nothing of the future.
    series = series_numbers(frame, columns)
    return [name for name in names if frame[name].astype(str).groupby(series).nunique().max() > 1]
