"""Measures of prediction intervals. Read coverage, width and score together."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tubeloss.maths.checks import SIDES, Floats, Mask, as_vectors, check_choice, check_level

__all__ = [
    "coverage",
    "coverage_by_width",
    "interval_score",
    "interval_scorer",
    "mean_width",
    "smse",
]

_LARGEST = np.finfo(float).max


def coverage(y: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> float:
    """Return the share of rows with ``lower <= y <= upper`` (PICP in the paper).

    Parameters
    ----------
    y : array-like of shape (n,)
        The true values.
    lower, upper : float or array-like of shape (n,)
        The bounds. They may be infinite.

    Examples
    --------
    >>> coverage([1, 2, 3, 9], lower=1, upper=5)
    0.75
    >>> coverage([1, 2, 3, 9], lower=-float("inf"), upper=2)
    0.5
    """
    lower = np.maximum(np.asarray(lower, float), -_LARGEST)
    upper = np.minimum(np.asarray(upper, float), _LARGEST)
    y, lower, upper = as_vectors(y=y, lower=lower, upper=upper)
    return float(np.mean((lower <= y) & (y <= upper)))


def mean_width(lower: ArrayLike, upper: ArrayLike) -> float:
    """Return the mean of ``upper - lower`` (MPIW in the paper).

    Parameters
    ----------
    lower, upper : array-like of shape (n,)
        The bounds.
    """
    lower, upper = as_vectors(lower=lower, upper=upper)
    return float(np.mean(upper - lower))


def interval_score(
    y: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    confidence_level: float = 0.9,
    side: str = "both",
) -> float:
    """Return the mean interval (Winkler) score: the width, plus a charge for each miss.

    Lower is better. A miss costs its distance times ``2 / (1 - confidence_level)``. The score
    favours equal tails, so an interval that is shifted to be narrower scores slightly worse.

    Parameters
    ----------
    y : array-like of shape (n,)
        The true values.
    lower, upper : float or array-like of shape (n,)
        The bounds.
    confidence_level : float, default=0.9
        The coverage that the bounds promise.
    side : {"both", "upper", "lower"}, default="both"
        With one side the other bound is ignored, and the score is the pinball loss divided by
        ``1 - confidence_level``. Two such scores at 95% add up to the interval's at 90%.

    Examples
    --------
    >>> interval_score([3, 7], lower=1, upper=5, confidence_level=0.5)
    8.0
    """
    check_choice("side", side, SIDES)
    if side != "both":
        y, bound = as_vectors(y=y, **{side: upper if side == "upper" else lower})
        room = bound - y if side == "upper" else y - bound
        return float(np.mean(room + np.maximum(-room, 0) / (1 - check_level(confidence_level))))
    y, lower, upper = as_vectors(y=y, lower=lower, upper=upper)
    distance = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    return float(np.mean(upper - lower + 2 / (1 - check_level(confidence_level)) * distance))


def interval_scorer(
    confidence_level: float | None = None, side: str = "both"
) -> Callable[[Any, Any, Any], float]:
    """Return a ``scoring`` for scikit-learn's ``cross_val_score`` and ``GridSearchCV``.

    It also scores a ``Pipeline`` or a search that ends in a tubeloss estimator.

    Parameters
    ----------
    confidence_level : float, optional
        The level to score; by default the estimator's own.
    side : {"both", "upper", "lower"}, default="both"
        Score the interval, or a one-sided bound.

    Returns
    -------
    scorer : callable
        ``scorer(estimator, X, y)`` gives minus the `interval_score`, so higher is better.
    """
    level = None if confidence_level is None else check_level(confidence_level)
    check_choice("side", side, SIDES)
    return partial(_negative_interval_score, confidence_level=level, side=side)


def _negative_interval_score(
    model: Any, X: Any, y: Any, confidence_level: float | None, side: str = "both"
) -> float:
    while not hasattr(model, "predict_interval"):
        if hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        elif hasattr(model, "steps"):
            X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
        else:
            raise TypeError(f"{type(model).__name__} has no predict_interval to score.")
    level = confidence_level or model.confidence_level
    lower, upper = model.predict_interval(X, level, side).T
    return -interval_score(np.ravel(y), lower, upper, level, side)


def smse(lower: ArrayLike, upper: ArrayLike, true_lower: ArrayLike, true_upper: ArrayLike) -> float:
    """Return the mean squared error of the lower bound plus that of the upper bound.

    Parameters
    ----------
    lower, upper : array-like of shape (n,)
        The estimated bounds.
    true_lower, true_upper : array-like of shape (n,)
        The true bounds, which are known only for simulated data.
    """
    lower, upper, true_lower, true_upper = as_vectors(
        lower=lower, upper=upper, true_lower=true_lower, true_upper=true_upper
    )
    return float(np.mean((lower - true_lower) ** 2 + (upper - true_upper) ** 2))


def coverage_by_width(y: ArrayLike, lower: ArrayLike, upper: ArrayLike, bins: int = 5) -> Floats:
    """Return the coverage in equal parts of the rows, from the narrowest intervals to the widest.

    Parameters
    ----------
    y, lower, upper : array-like of shape (n,)
        The true values and their bounds.
    bins : int, default=5
        The number of parts.

    Returns
    -------
    coverage : ndarray of shape (bins,)
        Good intervals keep their level in every part.
    """
    y, lower, upper = as_vectors(y=y, lower=lower, upper=upper)
    return shares_along(upper - lower, (lower <= y) & (y <= upper), bins)


def shares_along(widths: Floats, is_covered: Mask, bins: int = 5) -> Floats:
    if not 1 <= bins <= len(widths):
        raise ValueError(f"bins must be from 1 to the number of rows, {len(widths)}; got {bins}.")
    # Shuffled first, so that equal widths do not fall into parts by the table's order.
    shuffled = np.random.default_rng(0).permutation(len(widths))
    order = shuffled[np.argsort(widths[shuffled], kind="stable")]
    return np.array([is_covered[i].mean() for i in np.array_split(order, bins)])
