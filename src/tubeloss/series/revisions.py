"""Rows that an export sends again: they replace the old values, and what changed is counted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tubeloss.maths.checks import Floats, Ints
from tubeloss.series.panel import Panel
from tubeloss.storage.records import stored

# A spreadsheet keeps 15 digits, and a sum depends on the order of its rows.
_ROUNDING = 1e-9


@stored("update_counts")
@dataclass(frozen=True)
class UpdateCounts:
    """What a forecaster's latest `update` brought.

    Attributes
    ----------
    new_values : int
        Values at times that had none, those of new series included.
    revised_values : int
        Values that replaced a different one.
    new_series : int
    """

    new_values: int
    revised_values: int
    new_series: int


def revised(panel: Panel, old_rows: list[Any], absent_is_zero: bool) -> Panel:
    """Take in rows up to their series' ends. An empty cell leaves the old value as it is."""
    series, ticks, y, covariates = old_rows
    held = panel.at(panel.covariates, series, ticks)
    rows = series, ticks, y, np.where(np.isnan(covariates), held, covariates)
    result = panel.with_rows(*(each[~np.isnan(y)] for each in rows))
    if absent_is_zero:  # The rows may begin before the history did.
        return result.with_zeros(result.first_ticks, panel.first_ticks - 1, series, ticks)
    return result


def revisions(before: Panel, after: Panel) -> tuple[Ints, Ints, Floats, Floats]:
    """Return the series, tick, old value and new value wherever a value has changed."""
    series, ticks, old, _ = before.observations()
    new = after.at(after.y, series, ticks)
    is_revised = ~np.isclose(new, old, rtol=_ROUNDING, atol=0)
    return series[is_revised], ticks[is_revised], old[is_revised], new[is_revised]
