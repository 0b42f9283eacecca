"""The uses of held-out rows: split calibration, the choice of delta, and a check of coverage."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tubeloss.estimators.sample import Sample
from tubeloss.learners.base import Learned
from tubeloss.maths.checks import Floats, check_choice
from tubeloss.maths.conformal import check_enough_rows, rows_needed
from tubeloss.maths.loss import Tube
from tubeloss.metrics import coverage, mean_width
from tubeloss.parts.archive import stored
from tubeloss.parts.calibration import Calibrator, Limits
from tubeloss.parts.folds import Folds

_SPLIT_SHARE = 0.2
_SPLIT_ROWS = 20_000
_DELTA_TRIES = 3


@stored("held_out")
@dataclass(frozen=True)
class HeldOut:
    """How the intervals did on rows that they were not fitted or calibrated on."""

    rows: int
    coverage: float
    mean_width: float


def calibration_method(calibration: str, is_large: bool) -> str:
    check_choice("calibration", calibration, ["auto", "cross", "split", "none"])
    if calibration == "auto":
        return "split" if is_large else "cross"
    return calibration


def set_aside(sample: Sample, rng: np.random.Generator) -> tuple[Sample, Sample | None]:
    """Return the rows to learn from, and those kept for split calibration."""
    needed, found = 3 if sample.method == "split" else 2, sample.groups.max() + 1
    if found < needed:
        raise ValueError(f"At least {needed} rows or groups are needed; there are {found}.")
    if sample.method != "split":
        return sample, None
    share = min(_SPLIT_SHARE, _SPLIT_ROWS / len(sample.rows))
    train, aside = Folds.at_random(sample.groups, rng).one_holdout(share).splits(1)[0]
    return sample.take(train), sample.take(aside)


def check_row_count(method: str, n_scores: int, n_rows: int, level: float) -> None:
    total = math.ceil(rows_needed(level) * max(1 / _SPLIT_SHARE, n_rows / n_scores))
    remark = f" (about {total} in all, as only a part is set aside)" if method == "split" else ""
    check_enough_rows(n_scores, level, remark)


def recalibrate_delta(
    learn: Callable[[float], Learned], y: Floats, level: float
) -> tuple[Learned, float]:
    """The paper's recalibration: trade held-out coverage above the level for width."""

    def measure(learned: Learned) -> tuple[float, float]:
        lower, _, upper, _ = learned.tube
        return coverage(y[learned.rows], lower, upper), mean_width(lower, upper)

    plain = learn(0.0)
    plain_coverage, plain_width = measure(plain)
    noise = math.sqrt(level * (1 - level) / len(plain.rows))
    # A penalty of delta lowers coverage by twice delta.
    delta = (plain_coverage - level) / 2
    for _ in range(_DELTA_TRIES):
        if 2 * delta < noise / 2:
            break
        penalised = learn(delta)
        covered, width = measure(penalised)
        if covered >= level - noise / 2 and width < plain_width:
            return penalised, delta
        delta /= 2
    return plain, 0.0


def check_held_out(
    scored: Sample, tube: Tube, calibrator: Calibrator | None, limits: Limits, level: float
) -> HeldOut | None:
    """Score each half of the rows with a calibration made on the other half."""
    y, groups = scored.y, pd.factorize(scored.groups)[0]
    bounds = np.clip(np.column_stack([tube.lower, tube.upper]), *limits)
    if calibrator:
        lower, split, upper, _ = tube
        scores = calibrator.score(y, lower, split, upper)
        side = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % 2 == 0
        for half in (side, ~side):
            other = replace(calibrator, scores=np.sort(scores[~half]))
            if np.isfinite(other.scores).sum() < (len(other.scores) + 1) * level:
                return None
            bounds[half] = other.interval(lower[half], split[half], upper[half], level)
    return HeldOut(len(y), coverage(y, *bounds.T), mean_width(*bounds.T)) if len(y) else None
