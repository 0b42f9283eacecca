"""The features of each origin and step, for the learners."""

import numpy as np

from tubeloss.maths.checks import Floats
from tubeloss.series.anchor import FARTHEST, Views
from tubeloss.series.cases import Cases
from tubeloss.series.frequencies import MONTHLY_TICK, YEAR
from tubeloss.series.history import Query, mean_of_known

# Counted further, the length of the history would tell the date, and learners would use it so.
_SHORT_HISTORY = 25


def cases_of(query: Query, views: Views, seasons: list[int]) -> Cases:
    history, steps = query.history, np.arange(1, query.h + 1)
    scale, count = views.scale, query.n_known(history.sizes)
    uncertainty = [
        *np.moveaxis(views.uncertainty, 2, 0),
        np.log(steps),
        -np.log(steps),
        -np.log(scale / scale[:, :1]),
        -np.log(scale),
        np.log(np.abs(views.effect) / scale + 0.3),
        -np.log(np.clip(count, 1, _SHORT_HISTORY))[:, None],
    ]
    shapes = [
        *np.moveaxis(views.shapes, 2, 0),
        *(np.clip(each / scale, -FARTHEST, FARTHEST) for each in _sizes(query, views, seasons)),
    ]
    others = [
        *np.diff(views.lags[:, -4:]).T[..., None],
        views.forecast,
        np.log(history.transform.units)[query.series, None],
        *_changes_of_features(query, seasons),
    ]
    dates, is_holiday_name = _dates(query)
    given = [*np.moveaxis(query.covariates, 2, 0), *history.static[query.series].T[..., None]]
    columns = [*uncertainty, *shapes, *others, *dates, *given]
    X = np.empty((len(columns), *scale.shape), np.float32)
    for i, column in enumerate(columns):
        X[i] = column
    categorical = np.r_[is_holiday_name, history.categorical].astype(bool)
    categorical = np.pad(categorical, (len(columns) - len(categorical), 0))
    return Cases(
        np.ascontiguousarray(np.moveaxis(X, 0, 2)),
        len(uncertainty),
        len(shapes),
        categorical,
        views.lags,
    )


def _sizes(query: Query, views: Views, seasons: list[int]) -> list[Floats]:
    """Other guesses at each step's size, as distances from the first forecast."""
    history = query.history
    sizes, forecast = history.sizes, views.forecast
    guesses = [-views.effect, query.before(sizes, np.zeros(1, int)) - forecast]
    guesses += [query.in_phase(sizes, length) - forecast for length in seasons]
    if year := _year(query):
        # The step in earlier years, moved by how far the latest values lie from theirs.
        recent = np.arange(max(min(seasons, default=1) % year, 4))
        now = query.before(sizes, recent)
        years = [
            query.sizes_before(query.phase_distances(year, back))
            + mean_of_known(now - query.sizes_before(recent + back * year))
            for back in (1, 2, 3)
        ]
        # The median does not repeat one year's storm. The forecast votes for the years unknown.
        votes = np.where(np.isnan(years), forecast, years)
        guesses += [years[0] - forecast, np.median(votes, axis=0) - forecast]
    return guesses


def _year(query: Query) -> int:
    """The ticks in 52 weeks, which keep the weekday; 0 if they are months or have no dates."""
    clock = query.history.clock
    is_fine = clock.is_calendar and clock.days_per_tick() < MONTHLY_TICK
    return round((YEAR - 1.25) / clock.days_per_tick()) if is_fine else 0


def _changes_of_features(query: Query, seasons: list[int]) -> list[Floats]:
    """How each number stands to its recent values, in proportion if it is positive."""
    history, reach = query.history, max([8, *seasons[:1]])
    columns: list[Floats] = []
    for i in np.flatnonzero(history.is_number):
        past, ahead = history.panel.covariates[:, i], query.covariates[..., i]
        recent = query.before(past, np.arange(reach))
        mean, path = mean_of_known(recent), np.column_stack([recent[:, ::-1], ahead])
        total = np.nancumsum(path - mean, axis=1)
        others = [mean, recent[:, :1], path[:, -query.h - 1 : -1]]
        others += [query.in_phase(past, length) for length in seasons[:1]]
        changes = [ahead - other for other in others]
        changes.append((total[:, reach:] - total[:, : query.h]) / reach)
        lowest = query.so_far(np.fmin, past, history.earlier.lowest_features[:, i])
        columns += [each / np.where((lowest > 1e-5) & (mean > 0), mean, 1) for each in changes]
    return columns


def _dates(query: Query) -> tuple[list[Floats], list[bool]]:
    """Return the calendar's fields and the nearest holiday, and which of them is a name."""
    history, fields = query.history, list(np.moveaxis(query.calendar(), 2, 0))
    if not history.holidays.names:
        return fields, [False] * len(fields)
    nearest = np.moveaxis(history.holidays.nearest(history.days(query.ticks)), 2, 0)
    return [*fields, *nearest], [False] * len(fields) + [True, False]
