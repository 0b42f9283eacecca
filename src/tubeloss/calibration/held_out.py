"""The uses of held-out rows: split calibration, the choice of delta, and a check of coverage."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tubeloss.calibration.calibrator import Calibrator, Limits, Side
from tubeloss.calibration.grid import Grid
from tubeloss.calibration.groups import GroupScores
from tubeloss.data.columns import Column
from tubeloss.data.folds import Folds
from tubeloss.data.sample import Sample
from tubeloss.maths.checks import Floats, Ints, check_choice
from tubeloss.maths.conformal import check_enough_rows, rows_needed
from tubeloss.maths.loss import Tube
from tubeloss.metrics import coverage, mean_width
from tubeloss.storage.records import stored

_SPLIT_SHARE = 0.2
_SPLIT_ROWS = (20_000, 40_000)
_GROUP_ROWS, _GROUP_SHARE = 400, 0.4
_LEAST_RATIO = 0.1


@stored("held_out")
@dataclass(frozen=True)
class HeldOut:
    """How the intervals did on rows that they were not fitted or calibrated on."""

    rows: int
    coverage: float
    mean_width: float


class Calibrated(NamedTuple):
    """The calibration on all rows together and, if it was asked for, on each group."""

    calibrator: Calibrator
    calibration_groups: GroupScores | None

    @classmethod
    def fit(
        cls,
        y: Floats,
        tube: Tube,
        limits: Limits,
        grid: Grid,
        by: Column | None,
        labels: pd.Categorical | None,
        level: float,
    ) -> "Calibrated":
        calibrator = Calibrator.fit(y, *tube[:3], limits, grid)
        if by is None:
            return cls(calibrator, None)
        return cls(calibrator, GroupScores.fit(by, labels, calibrator.score(y, *tube[:3]), level))

    def factors(self, labels: pd.Categorical | None, level: float, side: Side = "both") -> Any:
        if self.calibration_groups is None:
            return self.calibrator.factor(level, side)
        return self.calibration_groups.factors(self.calibrator, labels, level, side)

    def group_ratios(self, labels: pd.Categorical | None, level: float) -> Any:
        """Return how much wider than the common calibration each row's group is.

        Forward scores are kept in these units, so that one set of them serves every group.
        """
        if self.calibration_groups is None or (common := self.calibrator.factor(level)) == 0:
            return 1.0
        return np.maximum(self.factors(labels, level) / common, _LEAST_RATIO)


def calibration_method(calibration: str, is_large: bool) -> str:
    check_choice("calibration", calibration, ["auto", "cross", "split", "none"])
    if calibration == "auto":
        return "split" if is_large else "cross"
    return calibration


def set_aside(sample: Sample, rng: np.random.Generator) -> tuple[Sample, Sample | None]:
    """Return the rows to learn from, and those kept for split calibration."""
    needed, found = (
        3 if sample.method == "split" else 2,
        np.count_nonzero(np.bincount(sample.fold_groups)),
    )
    if found < needed:
        raise ValueError(f"At least {needed} rows or groups are needed; there are {found}.")
    if sample.method != "split":
        return sample, None
    share = min(_SPLIT_SHARE, float(np.clip(0.1, *np.divide(_SPLIT_ROWS, len(sample.rows)))))
    folds = Folds.at_random(sample.fold_groups, rng).one_holdout(share)
    train, aside = folds.splits(1)[0]
    if sample.calibration_group is not None:
        train, aside = _with_small_groups(sample, sample.calibration_group.codes, train, aside, rng)
    return sample.take(train), sample.take(aside)


def _with_small_groups(
    sample: Sample, calibration_group: Ints, train: Ints, aside: Ints, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Set more of a small calibration group aside than its share, which would be too few.

    The other rows of their fold groups are left out of both parts: they would skew their own
    calibration groups.
    """
    share, groups = len(aside) / len(calibration_group), sample.fold_groups
    wanted = np.minimum(_GROUP_ROWS / np.maximum(np.bincount(calibration_group), 1), _GROUP_SHARE)
    is_aside = (
        rng.random(groups.max() + 1)[groups] < ((wanted - share) / (1 - share))[calibration_group]
    )
    is_aside[aside] = True
    rest = np.flatnonzero(~np.isin(groups, groups[is_aside]))
    # Where large groups span the calibration groups, this would leave too little to learn from.
    if len(rest) < len(calibration_group) / 3 or len(np.unique(groups[rest])) < 2:
        return train, aside
    return rest, np.flatnonzero(is_aside)


def check_row_count(method: str, n_scores: int, n_rows: int, level: float) -> None:
    total = math.ceil(rows_needed(level) * max(1 / _SPLIT_SHARE, n_rows / n_scores))
    remark = f" (about {total} in all, as only a part is set aside)" if method == "split" else ""
    check_enough_rows(n_scores, level, remark)


def check_held_out(
    scored: Sample, tube: Tube, calibrated: Calibrated | None, limits: Limits, level: float
) -> HeldOut | None:
    """Score each half of the rows with a calibration made on the other half."""
    y, groups = scored.y, pd.factorize(scored.fold_groups)[0]
    bounds = np.clip(np.column_stack([tube.lower, tube.upper]), *limits)
    if calibrated:
        calibrator, calibration_groups = calibrated
        lower, split, upper, _ = tube
        scores, labels = calibrator.score(y, lower, split, upper), scored.calibration_group
        side = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % 2 == 0
        for half in (side, ~side):
            if np.isfinite(scores[~half]).sum() < (np.count_nonzero(~half) + 1) * level:
                return None
            other = replace(calibrator, scores=np.sort(scores[~half]))
            factor: Any = other.factor(level)
            if calibration_groups and labels is not None:
                by_group = GroupScores.fit(
                    calibration_groups.column, labels[~half], scores[~half], level
                )
                factor = by_group.factors(other, labels[half], level)
            bounds[half] = other.stretch(lower[half], split[half], upper[half], factor)
    return HeldOut(len(y), coverage(y, *bounds.T), mean_width(*bounds.T)) if len(y) else None
