"""Euclidean distances by one matrix product, many times as fast as SciPy's `cdist`."""

import numpy as np

from tubeloss.maths.checks import Floats


def distances(A: Floats, B: Floats) -> Floats:
    squares = A @ (-2 * B.T)
    squares += np.einsum("ij,ij->i", A, A)[:, None]
    squares += np.einsum("ij,ij->i", B, B)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
