"""An additive model: a piecewise-linear term for each number, and an offset for each label."""

from dataclasses import dataclass

import numpy as np

from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.embedding import Embedding
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored

# Solving costs the cube of the features, and past 100 rows for each it gains almost nothing.
ADDITIVE_LEVELS = 100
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

    def rows_worth_fitting(self, most_cells: int) -> int:
        size = len(self.coefficients)
        return min(most_cells // size, _ROWS_PER_FEATURE * size)

    def features(self, X: Floats) -> Floats:
        Z = self.embedding.transform(X)
        bends = np.abs(Z[:, self.bent, None] - _KNOTS).reshape(len(Z), len(self.bent) * len(_KNOTS))
        return np.column_stack([np.ones(len(Z)), Z, _BEND_HEIGHT * bends])


def additive_basis(rows: Rows, usable: Ints, rng: np.random.Generator) -> Additive:
    """Return the model's features, with coefficients of zero."""
    embedding = Embedding.fit(
        rows.X[sample_of(usable, 5000, rng)], rows.categorical, ADDITIVE_LEVELS
    )
    # Numbers and the commonest levels come first. The target is not used, so nothing leaks.
    embedding = embedding.select(np.argsort(embedding.role, kind="stable")[:_MOST_FEATURES])
    bent = embedding.numbers
    if len(embedding.role) + len(_KNOTS) * len(bent) > _MOST_FEATURES:
        bent = bent[:0]
    size = 1 + len(embedding.role) + len(_KNOTS) * len(bent)
    return Additive(embedding, bent, np.zeros(size), 0.0)
