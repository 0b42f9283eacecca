"""What can be counted and averaged over intervals and their true values."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tubeloss import metrics
from tubeloss.caching import cached_property
from tubeloss.maths.checks import Floats, Ints, Mask

_ROWS_FOR_FIFTHS = 100


@dataclass(frozen=True)
class Measures:
    """The counts and averages of an `Evaluation`, which describes the fields."""

    rows: pd.DataFrame = field(repr=False)
    features: pd.DataFrame = field(repr=False)
    confidence_level: float
    side: str = field(default="both", kw_only=True)

    @cached_property
    def is_covered(self) -> Mask:
        """For each row, whether the true value lies within its bounds."""
        return ~(self._is_below | self._is_above)

    @property
    def coverage(self) -> float:
        """The share of rows whose true value lies within its bounds."""
        return float(self.is_covered.mean())

    @property
    def missed_below(self) -> float:
        """The share of all rows whose true value lies under the lower bound."""
        return float(self._is_below.mean())

    @property
    def missed_above(self) -> float:
        """The share of all rows whose true value lies over the upper bound."""
        return float(self._is_above.mean())

    @cached_property
    def widths(self) -> Floats:
        lower = self.rows["prediction" if self.side == "upper" else "lower"]
        upper = self.rows["prediction" if self.side == "lower" else "upper"]
        return np.asarray(upper - lower, float)

    @property
    def width_name(self) -> str:
        return "width" if self.side == "both" else "margin"

    @property
    def bounds_name(self) -> str:
        return "interval" if self.side == "both" else f"{self.side} bound"

    @property
    def mean_width(self) -> float:
        """The mean width or, for one bound, its mean distance from the prediction."""
        return float(self.widths.mean())

    @property
    def coverage_by_width(self) -> list[float] | None:
        """The coverage in fifths of the rows, from the narrowest up, or None under 100."""
        if len(self.rows) < _ROWS_FOR_FIFTHS:
            return None
        return list(map(float, metrics.shares_along(self.widths, self.is_covered)))

    @property
    def interval_score(self) -> float:
        """The mean width plus a charge for each miss: `tubeloss.metrics.interval_score`."""
        return metrics.interval_score(*self._bounds, self.confidence_level, self.side)

    def worst_misses(self, count: int = 10) -> pd.DataFrame:
        """Return the rows whose true value lies furthest outside its bounds.

        Parameters
        ----------
        count : int, default=10
            The most rows to return.

        Returns
        -------
        misses : DataFrame
            The columns of ``rows``, the ``distance`` to the bound that was missed, and each
            row's position in the table as ``place``.
        """
        actual, lower, upper = self._bounds
        distance = np.where(self._is_below, lower - actual, actual - upper)
        missed = np.flatnonzero(~self.is_covered)
        places = missed[np.argsort(-distance[missed], kind="stable")[:count]]
        return self.rows.iloc[places].assign(distance=distance[places], place=places)

    @property
    def _shares(self) -> dict[str, Mask]:
        below, above = self._is_below, self._is_above
        return {"coverage": self.is_covered, "missed_below": below, "missed_above": above}

    def _means(self, parts: Ints) -> pd.DataFrame:
        rows, values = np.bincount(parts), self._shares | {"mean_width": self.widths}
        means = {name: np.bincount(parts, each) / rows for name, each in values.items()}
        return pd.DataFrame({"rows": rows, **means})

    @cached_property
    def _relative_errors(self) -> Floats:
        """Each value's distance, in widths, from the middle of its interval or its only bound."""
        actual, lower, upper = self._bounds
        centre = {"lower": lower, "upper": upper}.get(self.side)
        centre = (lower + upper) / 2 if centre is None else centre
        return (actual - centre) / np.where(self.widths == 0, 1, np.abs(self.widths))

    @cached_property
    def _is_below(self) -> Mask:
        return (self._bounds[0] < self._bounds[1]) & (self.side != "upper")

    @cached_property
    def _is_above(self) -> Mask:
        return (self._bounds[0] > self._bounds[2]) & (self.side != "lower")

    @cached_property
    def _bounds(self) -> tuple[Floats, Floats, Floats]:
        actual, lower, upper = self.rows[["actual", "lower", "upper"]].to_numpy(float).T
        return actual, lower, upper
