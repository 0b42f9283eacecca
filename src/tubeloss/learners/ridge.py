"""Ridge regression: by least squares, or on a Huber loss and refitted without each fold."""

from functools import partial

import numpy as np
import scipy

from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.threads import chunks

_CHUNK_ROWS = 2048
# Each pass moves most of the remaining way from least squares to the robust fit.
HUBER_PASSES = 6
_PENALTIES = np.logspace(-5, 5, 31)


def ridge_coefficients(features: Floats, y: Floats, penalty: float) -> Floats:
    """Return the least-squares coefficients, without an intercept."""
    system = features.T @ features + penalty * np.eye(features.shape[1])
    return np.linalg.solve(system, features.T @ y)


def huber_ridge(
    features: Floats, y: Floats, weight: Floats, penalty: Floats, is_held: Mask
) -> Floats:
    """Return one column of coefficients for each column of ``is_held``, fitted without its rows.

    No row may be held in two columns.
    """
    gram = partial(weighted_gram, features, weight, chunk=_CHUNK_ROWS)
    own_parts = [gram(np.flatnonzero(held)) for held in is_held.T]
    system = sum(own_parts, gram(np.flatnonzero(~is_held.any(axis=1)))) + penalty
    add_jitter(system)
    # Popped, so that the parts and the factors are never all in memory.
    factors = [np.linalg.cholesky(system - own_parts.pop(0)).T for _ in is_held.T]
    coefficients = np.zeros((len(system), len(factors)))
    clipped = np.repeat(y[:, None], len(factors), axis=1)
    # The first pass is least squares; later ones reuse its factors to step toward Huber's fit.
    for _ in range(HUBER_PASSES):
        slope = features.T @ (weight[:, None] * clipped * ~is_held) - penalty @ coefficients
        coefficients += newton_steps(factors, slope)
        residual = y[:, None] - features @ coefficients
        counted = weight[:, None] * (is_held if is_held.any() else np.ones_like(is_held))
        threshold = np.average(np.abs(residual), weights=counted)
        clipped = np.clip(residual, -threshold, threshold)
    return coefficients


def weighted_gram(features: Floats, weight: Floats, rows: Ints, chunk: int) -> Floats:
    """Return ``X.T @ diag(weight) @ X`` over some rows, copying only ``chunk`` of them at once."""
    gram = np.zeros((features.shape[1], features.shape[1]))
    for part in chunks(len(rows), chunk):
        weighted = features[rows[part]] * np.sqrt(weight[rows[part]])[:, None]
        gram += weighted.T @ weighted
    return gram


def add_jitter(system: Floats) -> None:
    """Raise the diagonal in place, so that rounding cannot make the matrix singular."""
    system.flat[:: len(system) + 1] += 1e-12 * system.diagonal().max()


def newton_steps(factors: list[Floats], slopes: Floats) -> Floats:
    """Solve each column of ``slopes`` with its own fold's upper Cholesky factor."""
    return np.column_stack(
        [
            scipy.linalg.cho_solve((factor, False), slope, check_finite=False)
            for factor, slope in zip(factors, slopes.T, strict=True)
        ]
    )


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
