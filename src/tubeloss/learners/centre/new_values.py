"""Extra variance for a number that training never had, such as month 9 after months 1 to 8.

Trees treat it as its nearest known value. They then err about as much as they differ between
neighbouring values: not at all along a smooth column, and much along one that crosses need.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tubeloss.learners.centre.crosses import UNKNOWN, Binning, Cross
from tubeloss.maths.checks import Floats, Mask
from tubeloss.storage.records import stored


@stored("new_value_doubt")
@dataclass(frozen=True)
class NewValueDoubt:
    """``doubt`` is the extra variance, relative to the noise variance."""

    binning: Binning
    doubt: float

    def predict(self, X: Floats) -> Floats:
        return np.where(self.binning.codes(X) == UNKNOWN, self.doubt, 0.0)


def fit_new_value_variances(
    crosses: list[Cross],
    trees: Callable[[Floats], Floats],
    X: Floats,
    categorical: Mask,
    typical_error: float,
) -> list[NewValueDoubt]:
    """``X`` holds the raw columns of a few rows. New labels are left to the calibration."""
    exact = {b.column: b for cross in crosses for b in cross.binnings if b.is_exact}
    usual, variances = trees(X), []
    for column, binning in exact.items():
        if not categorical[column]:
            moved, codes = X.copy(), binning.codes(X)
            neighbours = binning.edges.take(np.abs(codes - 1), mode="clip")
            moved[:, column] = np.where(np.isnan(X[:, column]), np.nan, neighbours)
            change = np.abs(trees(moved) - usual).mean() / (typical_error + 1e-12)
            variances.append(NewValueDoubt(binning, float(change**2)))
    return variances
