"""What a member is given, and what it gives back."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from tubeloss.calibration.steps import separate_errors
from tubeloss.learners.centre.stacking import stacking_weights
from tubeloss.maths.checks import Floats
from tubeloss.series.anchor import Views
from tubeloss.series.cases import Cases
from tubeloss.series.effects.dates import DateTerms
from tubeloss.series.history import History, Query
from tubeloss.series.replay import Replay
from tubeloss.threads import Workers

# Errors of one date go together, so the best mix is partly luck. This share of the weight is
# spread over the members whose errors are within about `_LIKE_ERRORS` of the lowest.
_EVEN_SHARE, _LIKE_ERRORS = 0.3, 0.05
_FEWEST_ERRORS = 4


class Reading(NamedTuple):
    """All that is known at some origins. ``earlier`` holds the forecasts of the members so far.

    Forecasts are (origins, h), in scales from the anchor's, which is the first and so all zeros.
    """

    query: Query
    views: Views
    cases: Cases
    earlier: list[Floats]

    def in_scales(self, sizes: Floats) -> Floats:
        return (sizes - self.views.forecast) / self.views.scale


class Member(Protocol):
    def extended(self, history: History, workers: Workers, /) -> "Member":
        """Return the member, ready for these further series too."""

    def without_series(self) -> "Member":
        """Return the member without what it keeps for each series."""

    def forecast(self, reading: Reading, workers: Workers, /) -> list[Floats]:
        """Return one forecast or several, always as many."""


class Task(NamedTuple):
    """``y`` is what followed each origin, in scales like the forecasts, with NaN for no size."""

    replay: Replay
    reading: Reading
    y: Floats
    seasons: list[int]
    terms: DateTerms
    rng: np.random.Generator
    workers: Workers

    @property
    def worth(self) -> float:
        """How many separate forecasts the replay is worth."""
        query, errors = self.replay.query, np.tanh(np.nan_to_num(self.y[:, 0]))
        return separate_errors(errors, query.origins, self.replay.times[:, 0], query.h)

    def weights(self) -> Floats:
        """Return a mix of the members so far, near the one that erred least."""
        origins, steps = np.nonzero(~np.isnan(self.y))
        if len(origins) < _FEWEST_ERRORS:
            return np.eye(len(self.reading.earlier))[0]
        forecasts = np.column_stack([each[origins, steps] for each in self.reading.earlier])
        y, weight = self.y[origins, steps], self.replay.weight[origins]
        best = stacking_weights(forecasts, y, weight)[0]
        errors = weight @ np.abs(forecasts - y[:, None]).clip(max=20) + 1e-12
        even = np.exp((1 - errors / errors.min()) / _LIKE_ERRORS)
        return best + _EVEN_SHARE * (even / even.sum() - best)


class MemberFit(NamedTuple):
    """``held_out`` has the replay's forecasts, each from a fit without its stretch of time."""

    member: Member
    held_out: list[Floats]


# It returns None where it has nothing to add.
FitMember = Callable[[Task], MemberFit | None]


def mixed(forecasts: list[Floats], weights: Floats) -> Floats:
    return np.tensordot(weights, np.array(forecasts), 1)
