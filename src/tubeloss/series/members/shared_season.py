"""A level for each series, under a season and effects that it borrows from the others.

The level follows the values that are there, and skips zeros and gaps. For intermittent demand
that is Croston's method.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tubeloss.maths.checks import Floats
from tubeloss.series.effects.choice import shared_terms
from tubeloss.series.effects.model import Adjusted, Effects, fit_effects
from tubeloss.series.history import History
from tubeloss.series.members.member import MemberFit, Reading, Task
from tubeloss.series.smoothing import smooth
from tubeloss.series.windows import map_windows
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

# A level from the median of this many values stays put when one peak is larger than usual.
_STEADY_POINTS = 15


@stored("shared_season")
@dataclass(frozen=True)
class SharedSeason:
    effects: Effects | None

    def extended(self, history: History, workers: Workers) -> "SharedSeason":
        return replace(self, effects=self.effects and self.effects.extended(history, workers))

    def without_series(self) -> "SharedSeason":
        return replace(self, effects=self.effects and self.effects.without_series())

    def forecast(self, reading: Reading, workers: Workers) -> list[Floats]:
        query = reading.query
        adjusted, effect, ends = Adjusted.of(self.effects, query)
        known = np.flatnonzero(~np.isnan(adjusted))
        last = np.searchsorted(known, ends, side="right") - 1
        first = np.searchsorted(known, ends - query.history.panel.history(query.origins) + 1)
        has_sizes, results = last >= first, np.zeros((2, *effect.shape))
        if has_sizes.any():
            levels = map_windows(
                partial(_levels, h=query.h),
                adjusted.ravel()[known],
                last[has_sizes],
                (last - first + 1)[has_sizes],
                [],
                query.h,
                workers,
            )
            results[:, has_sizes] = np.broadcast_arrays(*levels)
        return list(np.where(has_sizes[:, None], reading.in_scales(results + effect), 0))


def _levels(windows: Floats, h: int) -> tuple[Floats, Floats]:
    steady = np.median(windows[:, -_STEADY_POINTS:], axis=1, keepdims=True)
    return smooth(windows, [], h).forecast, steady


def fit_shared_season(task: Task) -> MemberFit | None:
    terms = shared_terms(task.replay.query.history, task.terms, task.seasons)
    longest = task.replay.query.history.panel.lengths.max()
    if terms is None or longest > task.replay.effort.longest_for_shared_season:
        return None
    empty, refits = fit_effects(task.replay, terms, [], task.workers)
    return MemberFit(SharedSeason(empty), SharedSeason(refits).forecast(task.reading, task.workers))
