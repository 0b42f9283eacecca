"""An accurate, robust centre: its members' predictions, stacked."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tubeloss.data.folds import Folds
from tubeloss.learners.centre.bent_lines import fit_additive
from tubeloss.learners.centre.boosted import fit_boosted
from tubeloss.learners.centre.log_transform import LogTransform
from tubeloss.learners.centre.member import CentreTask, Member, MemberFit
from tubeloss.learners.centre.similar_rows import fit_similar_rows
from tubeloss.learners.centre.stacking import stacking_weights
from tubeloss.learners.crossfit import fit_and_cross_apply
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored

# Each takes the task and the earlier members' out-of-fold predictions. None declines the task.
MEMBERS: list[Callable[[CentreTask, Floats], MemberFit | None]] = [
    fit_additive,
    fit_boosted,
    fit_similar_rows,
]


@stored("centre")
@dataclass(frozen=True)
class Centre:
    """``stacking_weights`` holds an array for each member, with a weight for each prediction."""

    transform: LogTransform
    members: list[Member]
    stacking_weights: list[Floats]
    typical_error: float

    def predict(self, X: Floats) -> Floats:
        """Return the centre in the first column, and uncertainty features in the others."""
        return self.combine([member.predict(X) for member in self.members])

    def combine(self, outputs: list[Floats]) -> Floats:
        pairs = list(zip(outputs, map(len, self.stacking_weights), strict=True))
        predictions = np.hstack([output[:, :count] for output, count in pairs])
        weights = np.concatenate(self.stacking_weights)
        stacked = predictions @ weights
        # The added tenth keeps the disagreement telling when one member has nearly all the weight.
        variance = (predictions - stacked[:, None]) ** 2 @ (weights + 0.1 * (weights > 0))
        disagreement = np.log(np.sqrt(variance) / self.typical_error + 0.1)
        size = [stacked] if self.transform.direction else []
        uncertainty = [output[:, count:] for output, count in pairs]
        return np.column_stack([self.transform.back(stacked), disagreement, *size, *uncertainty])


def fit_centre(task: CentreTask, transform: LogTransform) -> tuple[Centre, Floats]:
    """Return the centre, and its out-of-fold output on ``task.folds.held``."""
    held, fits = task.folds.held, []
    y, weight = task.rows.y[held], task.rows.typical_weight[held]
    predictions = np.empty((len(held), 0))
    for fit_member in MEMBERS:
        if fit := fit_member(task, predictions):
            fits.append(fit)
            predictions = np.hstack([predictions, fit.out_of_fold[:, : fit.n_predictions]])

    def stack(index: Ints) -> Centre:
        weights, error = stacking_weights(predictions[index], y[index], weight[index])
        by_member = np.split(weights, np.cumsum([fit.n_predictions for fit in fits])[:-1])
        return Centre(transform, [fit.member for fit in fits], by_member, error)

    centre, out_of_fold = fit_and_cross_apply(
        stack,
        lambda centre, index: centre.combine([fit.out_of_fold[index] for fit in fits]),
        Folds(task.folds.ids[held]),
        task.plan.refit_folds,
    )
    kept = [
        (fit.pruned(weights) if fit.pruned else fit.member, weights)
        for fit, weights in zip(fits, centre.stacking_weights, strict=True)
        if weights.any() or fit.pruned
    ]
    members, weights = map(list, zip(*kept, strict=True))
    return Centre(transform, members, weights, centre.typical_error), out_of_fold
