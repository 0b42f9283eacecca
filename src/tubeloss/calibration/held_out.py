"""Rows that calibration holds out: setting them aside, and a check of coverage on them."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tubeloss.calibration.calibrator import Calibrator
from tubeloss.data.folds import Folds, renumbered
from tubeloss.data.groups import take_labels
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Ints, check_choice
from tubeloss.maths.conformal import check_enough_rows, rows_needed
from tubeloss.metrics import coverage, mean_width
from tubeloss.storage.records import stored

# A fifth of a small table, then a tenth. Of a large one, enough for coverage to within 0.2 points.
_SPLIT_SHARE = 0.2
_SPLIT_ROWS = (12_000, 25_000)
# A small calibration group sets aside this many rows, but no more than this share.
_GROUP_ROWS, _GROUP_SHARE = 400, 0.4


@stored("held_out")
@dataclass(frozen=True)
class HeldOut:
    """How the intervals did on rows that they were not fitted or calibrated on."""

    rows: int
    coverage: float
    mean_width: float

    @classmethod
    def of(cls, y: Floats, bounds: Floats) -> "HeldOut":
        return cls(len(y), coverage(y, *bounds.T), mean_width(*bounds.T))


def calibration_method(calibration: str, is_large: bool) -> str:
    check_choice("calibration", calibration, ["auto", "cross", "split", "none"])
    if calibration == "auto":
        return "split" if is_large else "cross"
    return calibration


def check_row_count(method: str, n_scores: int, n_rows: int, level: float) -> None:
    total = math.ceil(rows_needed(level) * max(1 / _SPLIT_SHARE, n_rows / n_scores))
    remark = f" (about {total} in all, as only a part is set aside)" if method == "split" else ""
    check_enough_rows(n_scores, level, remark)


def set_aside(
    fold_groups: Ints, labels: pd.Categorical | None, method: str, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Return the rows to learn from, and any that are kept for split calibration."""
    needed, found = 3 if method == "split" else 2, np.count_nonzero(np.bincount(fold_groups))
    if found < needed:
        raise ValueError(f"At least {needed} rows or groups are needed; there are {found}.")
    if method != "split":
        return np.arange(len(fold_groups)), np.arange(0)
    share = min(_SPLIT_SHARE, float(np.clip(0.1, *np.divide(_SPLIT_ROWS, len(fold_groups)))))
    train, aside = Folds.at_random(fold_groups, rng).one_holdout(share).splits(1)[0]
    if labels is None:
        return train, aside
    return _with_small_groups(fold_groups, labels.codes, aside, rng) or (train, aside)


def _with_small_groups(
    fold_groups: Ints, codes: Ints, aside: Ints, rng: np.random.Generator
) -> tuple[Ints, Ints] | None:
    """Set aside a larger share of each small calibration group, or return None if that fails.

    Other rows of the same fold groups are left out of both parts: set aside, they would bias the
    calibration of their own groups.
    """
    share = len(aside) / len(codes)
    wanted = np.minimum(_GROUP_ROWS / np.maximum(np.bincount(codes), 1), _GROUP_SHARE)
    is_aside = (
        rng.random(fold_groups.max() + 1)[fold_groups] < ((wanted - share) / (1 - share))[codes]
    )
    is_aside[aside] = True
    rest = np.flatnonzero(~np.isin(fold_groups, fold_groups[is_aside]))
    # Where large fold groups span the calibration groups, too little would be left to learn from.
    if len(rest) < len(codes) / 3 or len(np.unique(fold_groups[rest])) < 2:
        return None
    return rest, np.flatnonzero(is_aside)


def check_held_out(
    y: Floats,
    bands: Bands,
    fold_groups: Ints,
    labels: pd.Categorical | None,
    calibrator: Calibrator,
    level: float,
) -> HeldOut | None:
    """Score each half of the rows with a calibration made on the other half."""
    groups = renumbered(fold_groups)
    side = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % 2 == 0
    scores, bounds = calibrator.score(y, bands), np.empty((len(y), 2))
    by = calibrator.groups.column if calibrator.groups and labels is not None else None
    for half in (side, ~side):
        if half.all():
            return None
        other = calibrator.refit(scores[~half], by, take_labels(labels, ~half), level)
        if not other.reaches(level):
            return None
        thresholds = other.thresholds(take_labels(labels, half), level)
        bounds[half] = other.interval(bands.take(half), level, thresholds)
    return HeldOut.of(y, bounds)
