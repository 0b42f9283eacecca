"""The additive model as a member, on a Huber loss.

On noisy tables it is often as good as anything, and its errors differ from the others'.
"""

from dataclasses import replace

import numpy as np

from tubeloss.data.rows import sample_of
from tubeloss.learners.additive import additive_basis
from tubeloss.learners.centre.member import CentreTask, MemberFit
from tubeloss.learners.crossfit import CrossFit, predict_held_out
from tubeloss.learners.ridge import best_penalty, huber_ridge
from tubeloss.maths.checks import Floats


def fit_additive(task: CentreTask, earlier: Floats) -> MemberFit:
    rows, held_folds = task.rows, task.small_folds
    basis = additive_basis(rows, task.usable, task.rng)
    size = len(basis.coefficients)
    index = sample_of(task.usable, basis.rows_worth_fitting(task.plan.ridge_cells), task.rng)
    train = rows.take(index)
    model = replace(basis, intercept=float(np.average(train.y, weights=train.weight)))
    features, y = model.features(train.X), train.y - model.intercept
    penalty = np.diag([1e-3, *[best_penalty(features, y, train.weight)[0]] * (size - 1)])
    is_held = np.column_stack([np.isin(index, fold) for fold in held_folds])
    coefficients = huber_ridge(features, y, train.weight, penalty, is_held)
    by_fold = [replace(model, coefficients=column) for column in coefficients.T]
    fit = CrossFit(replace(model, coefficients=coefficients.mean(axis=1)), held_folds, by_fold)
    return MemberFit(fit.model, predict_held_out([fit], rows.X, task.workers))
