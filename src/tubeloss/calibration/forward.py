"""Coverage forward in time: fit on the earlier rows of a dated table, and test on the later."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import betabinom, spearmanr

from tubeloss.data.columns import Column
from tubeloss.data.sample import Sample
from tubeloss.data.schema import Schema
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.maths.conformal import rows_needed
from tubeloss.storage.records import stored

_LATE_SHARE = 0.2
_FEWEST_LATE_ROWS = 30
# A shortfall counts unless luck alone would give it this often. Missing a drift costs coverage
# and a false alarm only a little width, so the bar is low.
_LUCK = 0.05
_IN_ORDER = 0.9
_SAMPLE_ROWS = 5000


@stored("forward")
@dataclass(frozen=True)
class Forward:
    """How a model fitted on the earlier rows covered the latest ``rows`` of the table.

    If that fell short, ``scores`` holds those rows' scores, which serve for rows after ``until``.
    """

    column: str
    until: str
    encoded_until: float
    rows: int
    coverage: float
    scores: Floats

    @property
    def is_applied(self) -> bool:
        return len(self.scores) > 0

    @classmethod
    def of(
        cls, column: Column, cells: pd.Series, covered: Mask, scores: Floats | None
    ) -> "Forward":
        kept = np.empty(0) if scores is None else np.sort(scores)
        undated = cls(column.name, "", np.inf, len(covered), float(covered.mean()), kept)
        return undated.ending_with(column, cells)

    def ending_with(self, column: Column, cells: pd.Series) -> "Forward":
        """End the training period with the latest of these dates."""
        latest = cells.iloc[[np.nanargmax(column.measure(cells)[0])]]
        until = str(pd.Timestamp(round(column.measure(latest)[0][0]), unit="s"))
        encoded = float(np.float32(column.encode(latest)[0][0][0]))
        return replace(self, until=until.removesuffix(" 00:00:00"), encoded_until=encoded)

    def is_later(self, schema: Schema, encoded: Floats) -> Mask:
        return encoded[:, schema.positions[self.column]] > self.encoded_until


def falls_short(covered: Mask, level: float, calibration_rows: int) -> bool:
    """Allow for luck both in the rows that were tested and in those that were calibrated on."""
    size = calibration_rows + 1
    return bool(
        betabinom.cdf(covered.sum(), len(covered), size * level, size * (1 - level)) < _LUCK
    )


def time_columns(schema: Schema, time_col: str | None) -> list[Column]:
    """Return the date columns that ``time_col`` allows."""
    dates = [column for column in schema.used if column.kind == "date"]
    named = [column for column in dates if column.name == time_col]
    if time_col not in (None, "auto") and not named:
        found = ", ".join(repr(column.name) for column in dates) or "none"
        raise ValueError(f"{time_col!r} is not a column of dates. The table's are: {found}.")
    return named or (dates if time_col else [])


def split_in_time(
    columns: list[Column], schema: Schema, sample: Sample, level: float
) -> tuple[Column, Ints, Ints] | None:
    """Return the rows' date column, and the earlier and later rows, if there are enough."""
    by_column = {column.name: sample.rows.X[:, schema.positions[column.name]] for column in columns}
    for column in sorted(columns, key=lambda column: _rank(column, by_column[column.name])):
        times = by_column[column.name]
        distinct, counts = np.unique(times[~np.isnan(times)], return_counts=True)
        if len(distinct) < 2:
            continue
        # Rows of one date stay together.
        later = np.cumsum(counts[::-1])[::-1][1:]
        fewest = max(_FEWEST_LATE_ROWS, 2 * rows_needed(level))
        is_late = (
            times
            >= distinct[1 + np.argmin(np.abs(later - max(_LATE_SHARE * counts.sum(), fewest)))]
        )
        early, late = np.flatnonzero(~is_late), np.flatnonzero(is_late)
        if min(len(early), len(late)) >= fewest and len(np.unique(sample.fold_groups[early])) >= 3:
            return column, early, late
    return None


def _rank(column: Column, times: Floats) -> tuple[bool, float]:
    """First a column that the table is sorted by, then the latest: a sale's and not a birth's."""
    times = times[:: 1 + len(times) // _SAMPLE_ROWS]
    times = times[~np.isnan(times)]
    varies = len(times) > 2 and np.ptp(times) > 0
    is_sorted = varies and abs(spearmanr(times, np.arange(len(times))).statistic) > _IN_ORDER
    return not is_sorted, -column.centre
