"""An additive model: a bent line for each number and an offset for each category.

On noisy tables it is often as good as anything, and its errors differ from the others'.
"""

from dataclasses import dataclass, replace

import numpy as np

from tubeloss.data.rows import sample_of
from tubeloss.learners.centre.member import CentreTask, MemberFit
from tubeloss.learners.crossfit import CrossFit, predict_held_out
from tubeloss.learners.embedding import Embedding
from tubeloss.learners.ridge import best_penalty, huber_ridge
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored

# Solving costs the cube of the features, and past 100 rows for each it gains almost nothing.
_MOST_LEVELS = 100
_MOST_FEATURES = 500
_ROWS_PER_FEATURE = 100
# Where a line may bend, in standard deviations.
_KNOTS = np.array([-1.0, -0.33, 0.33, 1.0])
# Bends are scaled down, which penalises them more than slopes.
_BEND_HEIGHT = 0.5


@stored("additive")
@dataclass(frozen=True)
class Additive:
    embedding: Embedding
    bent: Ints
    coefficients: Floats
    intercept: float

    def predict(self, X: Floats) -> Floats:
        return self.features(X) @ self.coefficients[:, None] + self.intercept

    def features(self, X: Floats) -> Floats:
        Z = self.embedding.transform(X)
        bends = np.abs(Z[:, self.bent, None] - _KNOTS).reshape(len(Z), len(self.bent) * len(_KNOTS))
        return np.column_stack([np.ones(len(Z)), Z, _BEND_HEIGHT * bends])


def fit_additive(task: CentreTask, earlier: Floats) -> MemberFit:
    rows, usable, held_folds, rng = task.rows, task.usable, task.small_folds, task.rng
    embedding = Embedding.fit(rows.X[sample_of(usable, 5000, rng)], rows.categorical, _MOST_LEVELS)
    # Numbers and the commonest levels come first. The target has no say, so nothing leaks.
    embedding = embedding.select(np.argsort(embedding.role, kind="stable")[:_MOST_FEATURES])
    bent = embedding.numbers
    if len(embedding.role) + len(_KNOTS) * len(bent) > _MOST_FEATURES:
        bent = bent[:0]
    size = 1 + len(embedding.role) + len(_KNOTS) * len(bent)
    index = sample_of(usable, min(task.plan.ridge_cells // size, _ROWS_PER_FEATURE * size), rng)
    train = rows.take(index)
    model = Additive(
        embedding, bent, np.zeros(size), float(np.average(train.y, weights=train.weight))
    )
    features, y = model.features(train.X), train.y - model.intercept
    penalty = np.diag([1e-3, *[best_penalty(features, y, train.weight)[0]] * (size - 1)])
    is_held = np.column_stack([np.isin(index, fold) for fold in held_folds])
    coefficients = huber_ridge(features, y, train.weight, penalty, is_held)
    by_fold = [replace(model, coefficients=column) for column in coefficients.T]
    fit = CrossFit(replace(model, coefficients=coefficients.mean(axis=1)), held_folds, by_fold)
    return MemberFit(fit.model, predict_held_out([fit], rows.X, task.workers))
