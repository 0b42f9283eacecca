"""What a table estimator learns, and how that turns raw tubes into intervals."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tubeloss.estimators.forward import Forward
from tubeloss.estimators.holdout import Calibrated, HeldOut, check_row_count
from tubeloss.estimators.sample import Features
from tubeloss.evaluation import CURVE_LEVELS
from tubeloss.maths.checks import Floats, check_choice, check_level
from tubeloss.maths.loss import Tube
from tubeloss.metrics import coverage
from tubeloss.parts.archive import stored
from tubeloss.parts.calibration import SIDES, Calibrator, Limits, Side
from tubeloss.parts.columns import Column
from tubeloss.parts.fingerprint import Fingerprint
from tubeloss.parts.schema import Schema
from tubeloss.parts.segments import Segments
from tubeloss.parts.support import Support
from tubeloss.parts.target import Target


@stored("fitted")
@dataclass(frozen=True)
class Fitted:
    """Everything that `fit` learns. Files of format 1 lack the fields that have defaults."""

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
    segments: Segments | None = None
    forward: Forward | None = None
    support: Support | None = None
    # Of the rows given to `conformalize`.
    fresh_fingerprint: Fingerprint | None = None
    # How the training file wrote numbers, dates and gaps, if the command line read it.
    conventions: dict[str, Any] | None = None

    @property
    def needed_columns(self) -> list[Column]:
        """The features, and the column that is calibrated by."""
        used, segments = self.schema.used, self.segments
        is_extra = segments and segments.column.name not in self.schema.positions
        return [*used, segments.reading_column()] if segments and is_extra else used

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
        calibrated, forward = Calibrated(self.calibrator, self.segments), self.forward
        factor = calibrated.factors(features.segment, level, side)
        if forward and forward.is_applied:
            later = self.calibrator.factor_on(forward.scores, level, side)
            later *= calibrated.group_ratios(features.segment, self.level)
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
