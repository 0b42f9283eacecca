"""Stacking: the weighted mean of several predictions with the least out-of-fold error."""

import numpy as np
import scipy

from tubeloss.maths.checks import Floats

# A handful of weights needs no more rows.
_MOST_ROWS = 10_000
# A member with less than this is not worth its time at prediction.
_LEAST_WEIGHT = 0.02


def stacking_weights(predictions: Floats, y: Floats, weight: Floats) -> tuple[Floats, float]:
    """Return weights, summing to one, with about the least absolute error, and that error."""
    step = 1 + len(y) // _MOST_ROWS
    errors, weight = predictions[::step] - y[::step, None], weight[::step] + 1e-300
    weight /= weight.sum()
    n, k = errors.shape
    weights = np.full(k, 1 / k)
    # Reweighted least squares. A few passes settle the two digits that matter.
    for _ in range(8):
        size = np.abs(errors @ weights)
        error = float(size @ weight) + 1e-12
        scaled = errors / error * np.sqrt(weight / np.maximum(size / error, 0.7))[:, None]
        # The middle rows pull toward equal weights, as much as a few rows of data would.
        system = np.vstack([scaled, np.eye(k) * np.sqrt(2 / n), np.ones(k)])
        weights = scipy.optimize.nnls(system, np.r_[np.zeros(n + k), 1.0])[0]
        weights /= weights.sum()
    weights[weights < _LEAST_WEIGHT] = 0
    return weights / weights.sum(), error
