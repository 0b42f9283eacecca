"""What a table estimator learns, and how that turns raw tubes into intervals."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tubeloss.calibration.calibrator import SIDES, Calibrator, Limits, Side
from tubeloss.calibration.forward import Forward
from tubeloss.calibration.groups import GroupScores
from tubeloss.calibration.held_out import Calibrated, HeldOut, check_row_count
from tubeloss.data.columns import Column
from tubeloss.data.fingerprint import Fingerprint
from tubeloss.data.sample import Features
from tubeloss.data.schema import Schema
from tubeloss.data.support import Support
from tubeloss.data.target import Target
from tubeloss.evaluation import CURVE_LEVELS
from tubeloss.maths.checks import Floats, check_choice, check_level
from tubeloss.maths.loss import Tube
from tubeloss.metrics import coverage
from tubeloss.storage.records import require, stored


class Summary(NamedTuple):
    """``needed_columns`` are those that rows to predict must have. ``groups`` gives the calibration
    rows of each group in the column ``calibrate_by`` that has a calibration of its own.
    """

    target: str | None
    rows: int
    limits: Limits
    columns: list[Column]
    needed_columns: list[Column]
    calibration: str
    calibration_rows: int
    calibrate_by: str | None
    groups: dict[str, int]


@stored("fitted")
@dataclass(frozen=True)
class Fitted:
    """Everything that `fit` learns."""

    schema: Schema
    target: Target
    fingerprint: Fingerprint
    model: Any
    level: float
    delta: float
    limits: Limits
    method: str
    n_rows: int
    calibrator: Calibrator | None
    held_out: HeldOut | None
    calibration_groups: GroupScores | None
    forward: Forward | None
    support: Support
    # Of the rows given to `conformalize`.
    fresh_fingerprint: Fingerprint | None = None
    # How the training file wrote numbers, dates and gaps, if the command line read it.
    conventions: dict[str, Any] | None = None

    @property
    def needed_columns(self) -> list[Column]:
        """The features, and the column that is calibrated by."""
        used, calibration_groups = self.schema.used, self.calibration_groups
        is_extra = (
            calibration_groups and calibration_groups.column.name not in self.schema.positions
        )
        return (
            [*used, calibration_groups.reading_column()]
            if calibration_groups and is_extra
            else used
        )

    def summary(self) -> Summary:
        by, scores = self.calibration_groups, len(self.calibrator.scores) if self.calibrator else 0
        return Summary(
            self.target.name,
            self.n_rows,
            self.limits,
            self.schema.columns,
            self.needed_columns,
            self.method,
            scores,
            by.column.name if by else None,
            by.sizes if by else {},
        )

    def check(self) -> None:
        require(len(self.support.low) == len(self.schema.used), "the training range")

    def check_level(self, asked: Any, side: Side = "both") -> float:
        """Return the level, if the calibration can give it."""
        level = check_level(asked)
        check_choice("side", side, SIDES)
        if self.calibrator:
            check_row_count(self.method, len(self.calibrator.scores), self.n_rows, level)
            self.calibrator.factor(level, side)  # The limits may rule the level out.
        elif level != self.level or side != "both":
            raise ValueError(
                f"With calibration='none' the bounds exist only as a pair at the trained level, "
                f"{self.level}. Refit, or call conformalize on fresh rows."
            )
        return level

    def prediction(self, tube: Tube) -> Floats:
        return np.clip(tube.mean, *self.limits)

    def interval(self, tube: Tube, features: Features, level: float, side: Side = "both") -> Floats:
        if self.calibrator is None:
            return np.clip(np.column_stack([tube.lower, tube.upper]), *self.limits)
        calibrated, forward = Calibrated(self.calibrator, self.calibration_groups), self.forward
        factor = calibrated.factors(features.calibration_group, level, side)
        if forward and forward.is_applied:
            later = self.calibrator.factor_on(forward.scores, level, side)
            later *= calibrated.group_ratios(features.calibration_group, self.level)
            is_later = forward.is_later(self.schema, features.encoded)
            factor = np.where(is_later, np.maximum(factor, later), factor)
        return self.calibrator.stretch(*tube[:3], factor, side)

    def coverage_curve(self, tube: Tube, features: Features, y: Floats) -> dict[float, float]:
        """Return the coverage at each of the usual levels that the calibration can give."""
        curve = {}
        for level in CURVE_LEVELS:
            with suppress(ValueError), warnings.catch_warnings(action="ignore"):
                curve[level] = coverage(
                    y, *self.interval(tube, features, self.check_level(level)).T
                )
        return curve
