"""A smoother with more landmarks, an additive part and every training row.

It is for large tables on which a coarse smoother has done well. Its features never stand in
memory all at once, because one Newton step from the coarse fit needs only their sums.
"""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import scipy

from tubeloss.data.rows import sample_of
from tubeloss.learners.additive import Additive, additive_basis
from tubeloss.learners.centre.member import CentreTask
from tubeloss.learners.centre.metric import Metric
from tubeloss.learners.centre.smoothers import LandmarkSmoother, kernel_features, landmark_prior
from tubeloss.learners.ridge import add_jitter, ridge_coefficients
from tubeloss.maths.checks import Floats, Ints
from tubeloss.threads import chunks

# The landmarks times the rows, which is what the fit's time goes by.
_KERNEL_CELLS = 45_000_000
_LANDMARKS = (192, 600)
_BLOCK_ROWS, _CHUNK_ROWS = 16_384, 1024
_SCALE_ROWS = 20_000
# No row's noise is taken to be further than this factor from the usual.
_SCALE_RANGE = 3.0
_ADDITIVE_RIDGE = 10.0


def fit_fine_smoother(
    task: CentreTask, metric: Metric, coarse: LandmarkSmoother
) -> tuple[LandmarkSmoother, Additive]:
    """Return a smoother and an additive model, whose predictions are to be added."""
    rows, usable, rng = task.rows, task.usable, task.rng
    count = int(np.clip(_KERNEL_CELLS // len(usable), *_LANDMARKS))
    landmarks = metric.place(rows.X[sample_of(usable, count, rng)])
    basis = additive_basis(rows, usable, rng)
    some = rows.take(sample_of(usable, _SCALE_ROWS, rng))
    errors = some.y - coarse.predict(metric, metric.place(some.X))
    noise = _Noise.fit(basis.features(some.X), errors)

    def sums(index: Ints) -> Floats:
        """Return the weighted Gram matrix of the features and, last, Newton's working target."""
        chunk = rows.repeated(index)
        placed, terms = metric.place(chunk.X), basis.features(chunk.X)
        start, ratio = coarse.predict(metric, placed), noise.ratio(terms)
        threshold = noise.usual * ratio
        step = np.clip(chunk.y - start, -threshold, threshold) / noise.inside
        target = start + step - coarse.intercept
        design = np.column_stack([kernel_features(metric, placed, landmarks), terms, target])
        design *= (np.sqrt(chunk.weight) / ratio)[:, None]
        return design.T @ design

    def block_sums(block: slice) -> Floats:
        index = usable[block]
        return reduce(np.add, (sums(index[part]) for part in chunks(len(index), _CHUNK_ROWS)))

    gram = reduce(np.add, task.workers.map(block_sums, chunks(len(usable), _BLOCK_ROWS)))
    ridge = _ADDITIVE_RIDGE * np.eye(len(basis.coefficients))
    penalty = scipy.linalg.block_diag(metric.noise * landmark_prior(metric, landmarks), ridge)
    system = gram[:-1, :-1] + penalty
    add_jitter(system)
    own, additive = np.split(np.linalg.solve(system, gram[:-1, -1]), [len(landmarks)])
    smoother = LandmarkSmoother(landmarks, own, coarse.intercept)
    return smoother, replace(basis, coefficients=additive)


@dataclass(frozen=True)
class _Noise:
    """A linear model of the errors' size, so that less noisy rows get more weight.

    ``inside`` is the share of errors that are smaller than their predicted size.
    """

    slopes: Floats
    usual: float
    inside: float = 1.0

    @classmethod
    def fit(cls, features: Floats, errors: Floats) -> "_Noise":
        usual = float(np.abs(errors).mean()) + 1e-12
        size = np.minimum(np.abs(errors) / usual, _SCALE_RANGE)
        noise = cls(ridge_coefficients(features, size / size.mean() - 1, 100), usual)
        return replace(noise, inside=max(float(np.mean(size < noise.ratio(features))), 0.5))

    def ratio(self, features: Floats) -> Floats:
        return np.clip(1 + features @ self.slopes, 1 / _SCALE_RANGE, _SCALE_RANGE)
