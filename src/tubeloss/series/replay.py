"""Past origins to forecast from again, and which stretch of time each fit must leave out."""

from dataclasses import dataclass, replace

import numpy as np

from tubeloss.caching import cached_property
from tubeloss.data.rows import sample_of
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.series.effort import Effort
from tubeloss.series.history import History, Query
from tubeloss.series.holiday_calendar import Holidays
from tubeloss.series.table import SeriesTable
from tubeloss.series.transform import Transform

_TOO_SHORT = "The series are too short to learn their errors from. Give 5 points or more."
_MOST_SERIES, _MOST_EXCERPTS = 3000, 800
_FEWEST_ORIGINS, _FEWEST_DATES = 4, 60
LEARNING_FOLDS = 3
# A wild error is this many times a large (90th percentile) one. They may go on for some steps
# after their event, and are accidents only if there are this few events, and this share of them.
_WILD, _AFTERMATH, _MOST_ACCIDENTS, _ACCIDENT_SHARE = 4.0, 8, 2, 0.02
# The latest origins count for e to this power times as much as the earliest.
_RECENCY = 1.5
# The share of origins whose history is cut short, to learn how new series err, and their longest.
_SHORT_SHARE, SHORT_POINTS = 0.06, 24


@dataclass(frozen=True)
class Replay:
    """The query's folds are stretches of calendar time, in order.

    The first ``n_whole`` series of its history are real, and the others short excerpts of them.
    ``sources`` are their rows in the table. ``sizes`` are what followed each origin, with NaN for
    zeros and gaps.
    """

    query: Query
    sources: Ints
    n_whole: int
    sizes: Floats
    time_shifts: Ints
    effort: Effort

    @cached_property
    def times(self) -> Ints:
        """The ticks of the steps, on the axis that the folds divide."""
        return self.query.ticks - self.time_shifts[self.query.series, None]

    @cached_property
    def spared(self) -> list[tuple[int, int]]:
        """The first and last tick that each fold forecasts."""
        ticks, folds = self.times, self.query.folds
        return [
            (int(ticks[folds == fold, 0].min()), int(ticks[folds == fold, -1].max()))
            for fold in range(folds.max() + 1)
        ]

    @cached_property
    def weight(self) -> Floats:
        """How much each origin counts, 1 on average. Later ones are more like the future."""
        ticks = self.times[:, 0]
        weight = np.exp(_RECENCY * np.searchsorted(np.sort(ticks), ticks) / len(ticks))
        return weight / weight.mean()

    @property
    def is_excerpt(self) -> Mask:
        return self.query.series >= self.n_whole

    @cached_property
    def learning_folds(self) -> Ints:
        """Fewer, longer folds, for what costs more to fit."""
        return self.query.folds * LEARNING_FOLDS // (self.query.folds.max() + 1)

    def without_accidents(self, errors: Floats) -> Floats:
        """Leave out wild errors that all come from one or two events, such as a level shift.

        Each event spoils the forecasts of many origins, and would pass for a heavy tail.
        """
        sizes = np.abs(errors[~self.is_excerpt])
        if np.isnan(sizes).all():
            return errors
        is_wild = np.abs(errors) > _WILD * np.nanquantile(sizes, 0.9)
        times = np.unique(self.times[is_wild.any(axis=1) & ~self.is_excerpt, 0])
        events, reach = 0, self.query.h + _AFTERMATH
        while len(times) and events <= _MOST_ACCIDENTS:
            times, events = times[times > times[0] + reach], events + 1
        is_rare = events <= _MOST_ACCIDENTS and is_wild.sum() < _ACCIDENT_SHARE * (sizes >= 0).sum()
        return np.where(is_wild & ~self.is_excerpt[:, None], np.nan, errors) if is_rare else errors

    def splits(self) -> list[tuple[Mask, Mask]]:
        """For each learning fold, return the cases to train on, (origins, h), and its origins."""
        ticks, result = self.times, []
        for fold in np.unique(self.learning_folds):
            is_held = self.learning_folds == fold
            first, last = ticks[is_held, 0].min(), ticks[is_held, self.query.h // 2].max()
            result.append((((ticks < first) | (ticks > last)) & ~is_held[:, None], is_held))
        return result

    def splits_of(self, cases: Ints) -> list[tuple[Ints, Ints]]:
        """Return the splits as places among these flat case numbers."""
        return [
            (np.flatnonzero(train.ravel()[cases]), np.flatnonzero(held[cases // self.query.h]))
            for train, held in self.splits()
        ]


def replay_of(
    table: SeriesTable,
    h: int,
    seasons: list[int],
    holidays: Holidays,
    effort: Effort,
    rng: np.random.Generator,
) -> Replay:
    """Choose series, origins in them, and some origins to repeat with their history cut short."""
    panel, most_cases = table.panel, effort.cases(len(table.panel.y))
    series = rng.permutation(np.flatnonzero(panel.lengths))[:_MOST_SERIES]
    lengths = np.minimum(panel.lengths, effort.longest)
    series = np.sort(series[np.cumsum(lengths[series]) <= effort.most_points])
    lengths = lengths[series]
    firsts = panel.edges[series + 1] - lengths
    whole = panel.latest(series, effort.longest)
    # Early origins see too little to be typical. Where origins abound, more of them are left out.
    cycles, share = (3, 0.7) if lengths.sum() * h > 5 * most_cases else (2, 1 / 3)
    warm_up = np.clip((lengths * share).astype(int), 1, cycles * max([24, *seasons]) + 1)
    history, owner = whole.history(whole.observed), whole.series[whole.observed]
    usable = whole.observed[(history >= warm_up[owner]) & (history < lengths[owner])]
    if len(usable) < _FEWEST_ORIGINS:
        raise ValueError(_TOO_SHORT)
    count = max(most_cases // h, 300)
    if effort.shares_dates:
        usable = usable[_on_few_dates(whole.ticks(usable), count, rng)]
    origins = sample_of(usable, count, rng)
    may_get_new_series = len(series) > 4 or lengths.min() <= SHORT_POINTS < lengths.max()
    cut = sample_of(
        origins, min(int(_SHORT_SHARE * len(origins)), _MOST_EXCERPTS) * may_get_new_series, rng
    )
    owner, history = whole.series[cut], whole.history(cut)
    past = np.minimum(np.exp(rng.uniform(0, np.log(SHORT_POINTS), len(cut))).astype(int), history)
    short = past + np.minimum(h, lengths[owner] - history)
    both = panel.excerpts(np.r_[firsts, firsts[owner] + history - past], np.r_[lengths, short])
    origins = np.r_[origins, both.edges[len(series) : -1] + past - 1]
    owner = np.r_[np.arange(len(series)), owner]
    transform = Transform.fit(whole, [*seasons, 1][0]).extended(whole).take(owner)
    read = replace(
        History.of(table, both, series[owner], holidays, transform), ids=np.arange(len(both))
    )
    covariates = both.ahead(read.panel.covariates, origins, h)
    # Step numbers that all start alike are no shared calendar, so such series are aligned by end.
    are_counters = not table.clock.is_calendar and np.ptp(panel.first_ticks[series]) == 0
    shifts = whole.last_ticks[owner] * are_counters
    folds = _time_folds(both.ticks(origins) - shifts[both.series[origins]], effort.folds)
    query = Query(read, origins, covariates, folds)
    sizes = both.ahead(read.sizes, origins, h)
    return Replay(query, series[owner], len(series), sizes, shifts, effort)


def _on_few_dates(ticks: Ints, count: int, rng: np.random.Generator) -> Mask:
    """Choose dates at random until they hold ``count`` origins."""
    dates, counts = rng.permutation(np.unique(ticks, return_counts=True), axis=1)
    needed = np.searchsorted(np.cumsum(counts), count) + 1
    return np.isin(ticks, dates[: max(needed, _FEWEST_DATES)])


def _time_folds(ticks: Ints, count: int) -> Ints:
    """Number stretches of calendar time with about equally many origins."""
    ranks = np.searchsorted(np.sort(ticks), ticks)
    return np.unique(ranks * count // len(ticks), return_inverse=True)[1]
