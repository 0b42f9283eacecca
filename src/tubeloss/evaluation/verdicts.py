"""A verdict in words."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from tubeloss.wording import percent, shown

if TYPE_CHECKING:
    from tubeloss.evaluation.result import Evaluation

_NAMED_SLICES = 3
_LARGE_SHORTFALL = 0.1
_ON_TRAINING_ROWS = (
    "These rows include training rows, so the figures look better than they will on new rows, and "
    "there is no verdict. Evaluate on rows that the model was not fitted, calibrated or updated on."
)
_RELATIONS = {"short": "significantly below", "holds": "consistent with", "above": "above"}


def in_words(result: "Evaluation") -> str:
    overall, level = result.overall_verdict, result.confidence_level
    if overall is None:
        return _ON_TRAINING_ROWS
    claim = f"{_RELATIONS[overall]} the promised {percent(level)}"
    if result.tolerance and overall != "above":
        claim += f" (accepting {percent(level - result.tolerance)})"
    if spots := "; ".join(result.weak_spots(_NAMED_SLICES)):
        if (more := len(result.short_slices) - _NAMED_SLICES) > 0:
            spots += f"; and {more} more"
        if overall == "short":
            return f"Coverage is {claim}, most of all for {spots}."
        return f"Coverage falls short for {spots}. Over all rows it is {claim}."
    if overall == "holds" and result.coverage_range[0] < level - _LARGE_SHORTFALL:
        rows = "independent values" if result.clustered_by else "values"
        return (
            f"Coverage is {claim}. That is weak evidence: there are too few {rows} to rule out a "
            "large shortfall."
        )
    return f"Coverage is {claim}."


def weakest_first(groups: pd.DataFrame) -> pd.DataFrame:
    return groups.sort_values(["is_short", "high"], ascending=[False, True], kind="stable")


def slice_in_words(row: Any) -> str:
    return f"{shown(row.column)} {row.label} ({row.coverage:.0%} of {row.rows:,} covered)"
