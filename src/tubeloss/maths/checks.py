"""Checks of arguments that every layer shares."""

from collections.abc import Iterable
from itertools import islice
from numbers import Integral, Real
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Side = Literal["both", "upper", "lower"]
SIDES = get_args(Side)


def is_auto(value: object) -> bool:
    """Unlike a bare comparison, this is safe for arrays."""
    return isinstance(value, str) and value == "auto"


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def check_level(confidence_level: Any) -> float:
    if not (is_number(confidence_level) and 0 < confidence_level < 1):
        raise ValueError(
            "confidence_level must be a fraction between 0 and 1, such as 0.9 for 90%; "
            f"got {confidence_level!r}."
        )
    return float(confidence_level)


def check_r(r: Any) -> float:
    if not (is_number(r) and 0 < r < 1):
        raise ValueError(f"r must be a number strictly between 0 and 1; got {r!r}.")
    return float(r)


def check_delta(delta: Any) -> float:
    if not (is_number(delta) and 0 <= delta < np.inf):
        raise ValueError(f"delta must be a number, 0 or more; got {delta!r}.")
    return float(delta)


def check_count(name: str, value: Any) -> int:
    if not (is_number(value) and isinstance(value, Integral) and int(value) >= 1):
        raise ValueError(f"{name} must be a whole number, 1 or more; got {value!r}.")
    return int(value)


def check_positive(name: str, value: Any) -> float:
    if not (is_number(value) and 0 < value < np.inf):
        raise ValueError(f"{name} must be a number above 0; got {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_shares(quantiles: Any) -> Floats:
    shares = list(quantiles) if isinstance(quantiles, Iterable) else [quantiles]
    if not shares or not all(is_number(share) and 0 < share < 1 for share in shares):
        raise ValueError(
            f"quantiles must lie between 0 and 1, as in [0.1, 0.9]; got {quantiles!r}."
        )
    return np.array(shares, float)


def first_few(items: Iterable[Any], limit: int = 5) -> str:
    """List the first items, for an error message."""
    shown = [str(item) for item in islice(items, limit + 1)]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "")


def as_vectors(**named: ArrayLike) -> list[Floats]:
    """Return finite float vectors of one length. Scalars are repeated to that length."""
    vectors = {}
    for name, values in named.items():
        vector = np.asarray(values, dtype=float)
        # A column would otherwise broadcast against a vector into an n x n matrix.
        if vector.ndim == 2 and vector.shape[1] == 1:
            vector = vector[:, 0]
        if vector.ndim > 1 or vector.size == 0:
            raise ValueError(f"{name} must hold one value a row; its shape is {vector.shape}.")
        if not np.isfinite(vector).all():
            rows = first_few(np.flatnonzero(~np.isfinite(vector)))
            raise ValueError(f"{name} is NaN or infinite in rows {rows}.")
        vectors[name] = vector
    lengths = {name: len(vector) for name, vector in vectors.items() if vector.ndim}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length:,} rows" for name, length in lengths.items())
        raise ValueError(f"The lengths differ: {listed}.")
    return list(np.broadcast_arrays(*map(np.atleast_1d, vectors.values())))


def check_tolerance(tolerance: Any, level: float) -> float:
    if not (is_number(tolerance) and 0 <= tolerance < level):
        raise ValueError(
            "tolerance must be a fraction, 0 or more and under the level, such as 0.02 to "
            f"accept 88% for 90%; got {tolerance!r}."
        )
    return float(tolerance)
