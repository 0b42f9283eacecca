"""Conformal calibration of whole distributions, for quantiles, chances and one-sided bounds.

A held-out row's score is the *deviate* of its target: the probability integral transform under its
own predicted distribution, as a z-score. If the distributions are right, these are standard normal.
The calibrated q quantile is read at the q quantile of these scores, and a probability is the
inverse of that.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from tubeloss.calibration.scores import HeldOutScores
from tubeloss.data.target_values import TargetValues
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.conformal import conformal_rank
from tubeloss.maths.distributions import FARTHEST, Distributions
from tubeloss.storage.records import stored

# Beyond the most extreme held-out row, a probability decays exponentially at this rate.
_TAIL_DECAY = 2.0


class Ranks(NamedTuple):
    """Sorted deviates from one or more sets of held-out rows. The widest result is used.

    Beyond what a small set can rank, the ``common`` deviates of all groups together are used.
    """

    tests: list[Floats]
    common: Floats

    def deviate_at(self, shares: Floats) -> Floats:
        # The lower half is read as the upper half of the mirror image.
        sign = np.where(shares < 0.5, -1, 1)
        quantiles = [_signed_quantile(test, shares, sign, self.common) for test in self.tests]
        return sign * np.max(quantiles, axis=0)

    def share_under(self, deviates: Floats) -> Floats:
        common = _share_under(self.common, deviates)
        shares = [
            np.select(
                [deviates <= test[0], deviates >= test[-1]],
                [
                    np.minimum(common, 1 / (len(test) + 1)),
                    np.maximum(common, 1 - 1 / (len(test) + 1)),
                ],
                _share_under(test, deviates),
            )
            for test in self.tests
        ]
        return np.clip(0.5, np.min(shares, axis=0), np.max(shares, axis=0))


@stored("quantile_calibrator")
@dataclass(frozen=True)
class QuantileCalibrator(HeldOutScores):
    values: TargetValues

    def score(self, y: Floats, distributions: Distributions) -> Floats:
        """Return the deviates. Ties, as of whole numbers, are broken at random (randomised PIT)."""
        low, high = (self._deviate_past(y, distributions, is_upper) for is_upper in (False, True))
        # Shares near 1 lose their digits, so the upper half is drawn as its mirror image.
        sign, place = np.where(low + high > 0, -1, 1), np.random.default_rng(0).random(len(y))
        drawn = sign * ndtri(place * ndtr(sign * low) + (1 - place) * ndtr(sign * high))
        return drawn.clip(low, high)

    def ranks(
        self, labels: pd.Categorical | None, harder: list[Floats], level: float, trained: float
    ) -> Iterator[tuple[Ints | slice, Ranks]]:
        """Yield the rows of each group with its ranks. ``level`` is the highest that is asked for.

        ``harder`` deviates are in units of the `group_ratios` at the ``trained`` level.
        """
        if self.groups is None or labels is None:
            yield slice(None), Ranks([self.scores, *harder], self.scores)
            return
        runs, place = self.groups.runs_of(labels, level)
        ratios = np.broadcast_to(self.group_ratios(labels, trained) if harder else 1, len(place))
        for i, rows in pd.Series(place).groupby(place).indices.items():
            yield rows, Ranks([runs[i], *(h * ratios[rows[0]] for h in harder)], self.scores)

    def quantiles(self, distributions: Distributions, deviates: Floats) -> Floats:
        return self.values.nearest(distributions.value_at(deviates))

    def chance(
        self, distributions: Distributions, ranks: Ranks, thresholds: Floats, is_above: bool
    ) -> Floats:
        """Return the chance of lying strictly above each row's threshold, or strictly below."""
        deviates = self._deviate_past(thresholds, distributions, is_above)
        under = np.where(np.abs(deviates) < FARTHEST, ranks.share_under(deviates), deviates > 0)
        return 1 - under if is_above else under

    def _deviate_past(self, y: Floats, distributions: Distributions, is_upper: bool) -> Floats:
        return distributions.deviate_of(self.values.edge(y, is_upper), counts_ties=is_upper)


def _signed_quantile(
    ordered: Floats, shares: Floats, sign: Ints, common: Floats | None = None
) -> Floats:
    """Return the conformal quantile, times its sign."""
    count = len(ordered)
    rank = conformal_rank(count, np.maximum(shares, 1 - shares))
    quantile = sign * ordered.take(np.where(sign > 0, rank - 1, count - rank), mode="clip")
    if common is None or rank.max(initial=0) <= count:
        return quantile
    return np.where(
        rank > count, np.maximum(quantile, _signed_quantile(common, shares, sign)), quantile
    )


def _share_under(ordered: Floats, deviates: Floats) -> Floats:
    inside = np.interp(deviates, ordered, np.arange(1, len(ordered) + 1) / (len(ordered) + 1))
    beyond = deviates - deviates.clip(ordered[0], ordered[-1])
    left = np.exp(-_TAIL_DECAY * np.abs(beyond))
    return np.where(beyond > 0, 1 - (1 - inside) * left, inside * left)
