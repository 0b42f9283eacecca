"""A log scale for targets whose errors grow with their size."""

from dataclasses import dataclass

import numpy as np

from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.rough import rough_fit
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored

# The choice is made on a twentieth of the rows, within these limits.
_PILOT_ROWS = (2000, 10_000)
# A strong and a mild transform: the offset inside the log, over the mean distance from the edge.
_OFFSETS = (0.3, 1.0)
# The gain in log likelihood a row that a transform must bring.
_LEAST_GAIN = 0.02


@stored("log_transform")
@dataclass(frozen=True)
class LogTransform:
    """``log(cushion + distance from edge)``, counted up or down; direction 0 changes nothing.

    The edge is the lowest or highest target, so moving or scaling the target changes nothing.
    """

    direction: int = 0
    edge: float = 0.0
    cushion: float = 1.0
    farthest: float = 0.0

    def forward(self, y: Floats) -> Floats:
        if self.direction == 0:
            return y
        return np.log1p(np.maximum(self.direction * (y - self.edge), 0) / self.cushion)

    def back(self, transformed: Floats) -> Floats:
        if self.direction == 0:
            return transformed
        return self.edge + self.direction * self.cushion * np.expm1(
            np.minimum(transformed, self.farthest)
        )


def choose_log_transform(rows: Rows, train: Ints, rng: np.random.Generator) -> LogTransform:
    """Pick the transform under which a rough model's errors are the most even in size."""
    index = rows.ordinary(train)
    y = rows.y[index]
    if len(y) < 50 or y.min() == y.max():
        return LogTransform()
    direction = 1 if y.mean() >= np.median(y) else -1
    edge = float(y.min() if direction == 1 else y.max())
    depth, reach = abs(y.mean() - edge), np.abs(rows.y[train] - edge).max()
    candidates = [LogTransform()] + [
        LogTransform(
            direction, edge, cushion * depth, float(np.log1p(3 * reach / (cushion * depth)))
        )
        for cushion in _OFFSETS
    ]
    pilot = rows.take(sample_of(index, int(np.clip(len(index) // 20, *_PILOT_ROWS)), rng))
    transformed = np.column_stack([transform.forward(pilot.y) for transform in candidates])
    fitted = rough_fit(pilot, transformed, rng)
    costs = [-_LEAST_GAIN, *[0.0] * len(_OFFSETS)]
    for i, transform in enumerate(candidates):
        # Laplace likelihood in the target's units, with the scale that the transform implies.
        log_scale = np.maximum(fitted[:, i], 0) * abs(transform.direction)
        error = (pilot.y - transform.back(fitted[:, i])) * np.exp(-log_scale)
        size = np.abs(error - np.median(error))
        costs[i] += np.log(size.mean() + 1e-12) + log_scale.mean()
    return candidates[int(np.argmin(costs))]
