"""Weights for past batches of rows, by how well each should predict the next.

Recent batches weigh more, and so do those that resemble the latest. So a lasting change takes over
within a batch or two, and after one unusual week the earlier ones count again.
"""

import numpy as np

from tubeloss.maths.checks import Floats

# A new batch's weight against all earlier ones: at most this share, and less if it is small beside
# this many rows.
_LARGEST_SHARE, _MEMORY_ROWS = 0.2, 1000
# The prior difference between batches when nothing changes, in standard deviations of the errors.
_USUAL_DIFFERENCE = 0.08
# The squared distance, in standard errors, at which a batch's similarity to the latest is 1/e.
_SIMILARITY_SCALE = 9.0
_LATEST_ROWS = 80


def batch_weights(rows: Floats, measures: Floats) -> Floats:
    """Return weights that add up to 1. The first batch is the calibration of the fit.

    ``measures``, (batches, any), are means over ``rows`` values of variance 1.
    """
    before = np.minimum(np.cumsum(rows) - rows, _MEMORY_ROWS)
    shares = np.r_[1, np.minimum(rows / (rows + before), _LARGEST_SHARE)[1:]]
    recency = shares * np.r_[np.cumprod(1 - shares[:0:-1])[::-1], 1]
    sampling_variance = 1 / rows[:, None]
    changes = np.diff(measures[1:], axis=0) ** 2 - sampling_variance[2:] - sampling_variance[1:-1]
    # Large changes are capped, so that a real break does not count as usual variation.
    usual = np.vstack([changes, np.full(measures.shape[1], 2 * _USUAL_DIFFERENCE**2)])
    usual = np.minimum(usual, 5 * np.quantile(np.abs(usual), 0.5, axis=0, method="lower"))
    # The latest batch may be too small to measure the present, so it is pooled with those before.
    latest = np.cumsum(rows[:0:-1])
    count = min(int(np.searchsorted(latest, _LATEST_ROWS)) + 1, len(latest))
    now = np.average(measures[-count:], axis=0, weights=rows[-count:])
    noise = usual.mean(axis=0).clip(0) + sampling_variance + 1 / latest[count - 1]
    distance = ((measures - now) ** 2 / noise).sum(axis=1)
    weights = recency * (np.exp(-np.maximum(distance - 2, 0) / _SIMILARITY_SCALE) + 1e-3)
    return weights / weights.sum()


def pooled(samples: list[Floats], weights: Floats, count: int) -> Floats:
    """Return evenly spaced quantiles of samples that each have a weight."""
    sizes = np.array(list(map(len, samples)))
    scores, weight = np.concatenate(samples), np.repeat(weights / sizes.clip(1), sizes)
    order = np.argsort(scores)
    shares = (np.arange(count) + 0.5) / count
    return scores[order[np.searchsorted(np.cumsum(weight[order]), shares * weight.sum())]]
