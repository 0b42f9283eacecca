"""An accurate, robust centre: its members' predictions, stacked."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tubeloss.data.folds import Folds
from tubeloss.learners.centre.additive import fit_additive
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
# A member gets more effort until a step cuts the stack's error by less than this share.
_LEAST_GAIN = 0.002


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
        # The added tenth keeps this informative when one member has nearly all the weight.
        variance = (predictions - stacked[:, None]) ** 2 @ (weights + 0.1 * (weights > 0))
        disagreement = np.log(np.sqrt(variance) / self.typical_error + 0.1)
        size = [stacked] if self.transform.direction else []
        uncertainty = [output[:, count:] for output, count in pairs]
        # With weight w, a member's variance v adds w * (2 - w) * v to that of the stack's error.
        log_stretches = [
            np.log1p(own[:, 0] * w.sum() * (2 - w.sum())) / 2
            for member, own, w in zip(self.members, uncertainty, self.stacking_weights, strict=True)
            if _gives_variance(member)
        ]
        back = self.transform.back(stacked)
        return np.column_stack([back, disagreement, *size, *uncertainty, *log_stretches])

    def stretch(self, output: Floats) -> Floats:
        """Return the factor by which the members' own variance widens each row's errors.

        It is not fitted, and so also holds for rows more uncertain than any that was held out.
        """
        count = sum(map(_gives_variance, self.members))
        return np.exp(output[:, output.shape[1] - count :].sum(axis=1))


def fit_centre(task: CentreTask) -> tuple[Centre, Floats]:
    """Return the centre, and its out-of-fold output on ``task.folds.held``."""
    held, transform, fits = task.folds.held, task.preparation.transform, list[MemberFit]()
    y, weight = task.rows.y[held], task.rows.typical_weight[held]
    for fit_member in MEMBERS:
        if fit := fit_member(task, _predictions(fits, len(held))):
            fits.append(fit)
    fits = _grow_members(fits, y, weight)
    predictions = _predictions(fits, len(held))

    def stack(index: Ints) -> Centre:
        weights, error = stacking_weights(predictions[index], y[index], weight[index])
        return Centre(transform, [fit.member for fit in fits], _by_member(weights, fits), error)

    centre, out_of_fold = fit_and_cross_apply(
        stack,
        lambda centre, index: centre.combine([fit.out_of_fold[index] for fit in fits]),
        Folds(task.folds.ids[held]),
        task.plan.refit_folds,
    )
    kept = [
        (fit.final(weights) if fit.final else fit.member, weights)
        for fit, weights in zip(fits, centre.stacking_weights, strict=True)
        if weights.any() or fit.final
    ]
    members, weights = map(list, zip(*kept, strict=True))
    return Centre(transform, members, weights, centre.typical_error), out_of_fold


def _grow_members(fits: list[MemberFit], y: Floats, weight: Floats) -> list[MemberFit]:
    """Enlarge each member that has enough stacking weight, for as long as the error falls."""

    def stacked_error(fits: list[MemberFit]) -> tuple[list[Floats], float]:
        predictions = _predictions(fits, len(y))
        weights = stacking_weights(predictions, y, weight)[0]
        return _by_member(weights, fits), float(np.abs(predictions @ weights - y) @ weight)

    # In reverse, so that the trees' costly shards are judged against the others at their best.
    for i in reversed(range(len(fits))):
        while growth := fits[i].growth:
            weights, error = stacked_error(fits)
            if weights[i].sum() < growth.least_weight or not (bigger := growth.step()):
                break
            grown = [*fits[:i], bigger, *fits[i + 1 :]]
            new_error = stacked_error(grown)[1]
            fits = grown if new_error < error else fits
            if new_error >= (1 - _LEAST_GAIN) * error:
                break
    return fits


def _predictions(fits: list[MemberFit], n_rows: int) -> Floats:
    own = [fit.out_of_fold[:, : fit.n_predictions] for fit in fits]
    return np.hstack([np.empty((n_rows, 0)), *own])


def _by_member(weights: Floats, fits: list[MemberFit]) -> list[Floats]:
    return np.split(weights, np.cumsum([fit.n_predictions for fit in fits])[:-1])


def _gives_variance(member: Member) -> bool:
    return getattr(member, "gives_variance", False)
