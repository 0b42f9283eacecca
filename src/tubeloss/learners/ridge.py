"""Ridge regression with a Huber loss, refitted without each fold at little cost."""

import numpy as np
import scipy

from tubeloss.maths.checks import Floats, Ints, Mask

_CHUNK_ROWS = 2048
# Each pass moves most of the remaining way from least squares to the robust fit.
_PASSES = 6
_PENALTIES = np.logspace(-5, 5, 31)


def huber_ridge(
    features: Floats, y: Floats, weight: Floats, penalty: Floats, is_held: Mask
) -> Floats:
    """Return one column of coefficients for each column of ``is_held``, fitted without its rows.

    No row may be held in two columns.
    """
    own_parts = [_gram(features, weight, np.flatnonzero(held)) for held in is_held.T]
    system = sum(own_parts, _gram(features, weight, np.flatnonzero(~is_held.any(axis=1)))) + penalty
    system.flat[:: len(system) + 1] += 1e-12 * system.diagonal().max()
    # Popped, so that the parts and the factors are never all in memory.
    factors = [np.linalg.cholesky(system - own_parts.pop(0)).T for _ in is_held.T]
    coefficients = np.zeros((len(system), len(factors)))
    pull = np.repeat(y[:, None], len(factors), axis=1)
    # The first pass is least squares; later ones reuse its factors to step toward Huber's fit.
    for _ in range(_PASSES):
        slope = features.T @ (weight[:, None] * pull * ~is_held) - penalty @ coefficients
        for fold, factor in enumerate(factors):
            coefficients[:, fold] += scipy.linalg.cho_solve(
                (factor, False), slope[:, fold], check_finite=False
            )
        residual = y[:, None] - features @ coefficients
        counted = weight[:, None] * (is_held if is_held.any() else np.ones_like(is_held))
        bend = np.average(np.abs(residual), weights=counted)
        pull = np.clip(residual, -bend, bend)
    return coefficients


def _gram(features: Floats, weight: Floats, rows: Ints) -> Floats:
    gram = np.zeros((features.shape[1], features.shape[1]))
    for start in range(0, len(rows), _CHUNK_ROWS):
        chunk = rows[start : start + _CHUNK_ROWS]
        weighted = features[chunk] * np.sqrt(weight[chunk])[:, None]
        gram += weighted.T @ weighted
    return gram


def best_penalty(features: Floats, y: Floats, weight: Floats) -> tuple[float, float]:
    """Return the ridge penalty with the highest marginal likelihood for a centred ``y``.

    Its cost, minus twice the log likelihood, comes second.
    """
    centred = features - weight @ features / weight.sum()
    centred *= np.sqrt(weight)[:, None]
    values, vectors = np.linalg.eigh(centred.T @ centred)
    values = np.maximum(values, 0)
    aligned = (np.sqrt(weight) * y @ centred @ vectors) ** 2
    unexplained = weight @ y**2 - (aligned / (values + _PENALTIES[:, None])).sum(axis=1)
    complexity = np.log1p(values / _PENALTIES[:, None]).sum(axis=1)
    costs = len(y) * np.log(np.abs(unexplained) + 1e-300) + complexity
    return float(_PENALTIES[np.argmin(costs)]), float(costs.min())
