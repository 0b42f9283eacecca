"""`update`: take in a batch of labelled rows."""

from dataclasses import replace
from operator import is_

import numpy as np

from tubeloss.calibration.grid import Grid
from tubeloss.calibration.limits import Limits
from tubeloss.calibration.online import batch_weights
from tubeloss.calibration.quantiles import Ranks
from tubeloss.data.rows import sample_of
from tubeloss.data.sample import Features
from tubeloss.maths.checks import Floats, Ints
from tubeloss.metrics import coverage
from tubeloss.tables.fitted import Fitted
from tubeloss.tables.parts import Part, joined_results, map_chunks
from tubeloss.tables.recent import Batch, Recent, typical_move
from tubeloss.tables.routes import Route
from tubeloss.tables.shared_errors import error_units
from tubeloss.threads import Workers

_MOST_BATCHES = 40
# Smaller batches are joined, and of larger ones a sample is kept.
_FEWEST_BATCH_ROWS, _MOST_BATCH_ROWS, _ROWS_PER_GROUP = 50, 2000, 300
# A bias under this many standard errors is put down to chance.
_LEAST_Z_SCORE = 2.0
_STRETCH_STEP, _ROWS_AT_HALF_STEP, _MOST_STRETCH = 0.03, 500, 0.5
_MOST_HASHES = 16_000


def updated(
    fitted: Fitted, features: Features, y: Floats, hashes: Ints, limits: Limits, workers: Workers
) -> Fitted:
    old = fitted.recent or Recent([], np.arange(0), 0.0, np.empty(0), 0.0, hashes[:0], 0)
    routes = [_allowing(route, y, limits) for route in fitted.routes]
    before, fitted = fitted, replace(fitted, routes=routes, limits=limits, recent=None)
    parts, earlier, stretch = fitted.parts(features, workers), list(old.batches), 0.0
    if before.recent:
        # The stretch judges the intervals as they were served, so with the old limits and steps.
        is_same = all(map(is_, routes, before.routes))
        served = [*map(before.with_updates, parts)] if is_same else before.parts(features, workers)
        stretch = _stretch(old.stretch, y, before.interval(served, before.level), before.level)
    errors = _errors(parts, y, workers)
    unfinished = earlier.pop() if earlier and len(earlier[-1].run) < _FEWEST_BATCH_ROWS else None
    latest = np.r_[unfinished.errors, errors] if unfinished else errors
    has_mass = parts[0].has_mass
    n_fitted = len(routes[0].calibrators.interval.scores)
    offset, move = _offset([*(b.errors for b in earlier), latest], n_fitted, has_mass, old.offset)
    # The offset always lags a little, and the scores must show that. They should not show a
    # one-off jump that it has now caught up with.
    moves = old.moves[: len(old.moves) - bool(unfinished)]
    lag = 3 * typical_move(moves)
    batch = _as_batch(parts, y, errors, offset - np.clip(offset - old.offset, -lag, lag))
    batch = unfinished.joined(batch) if unfinished else batch
    # Rows after the training period do not update the routes for rows within it, nor the reverse.
    periods = {part.route.for_later_rows for part in parts}
    numbers = [i for i, route in enumerate(routes) if route.for_later_rows in periods]
    recent = Recent(
        [*earlier, batch][-_MOST_BATCHES:],
        np.union1d(old.routes, numbers),
        offset,
        np.r_[moves, move][-_MOST_BATCHES:],
        stretch,
        np.r_[old.hashes, hashes][-_MOST_HASHES:],
        old.n_rows + len(y),
    )
    return replace(fitted, recent=recent)


def _stretch(before: float, y: Floats, bounds: Floats, level: float) -> float:
    """Widen after too many misses and narrow again after too few, so that they even out."""
    # Pooling follows a sudden change, so a bad batch counts no more than one without misses.
    excess = min((1 - coverage(y, *bounds.T)) / (1 - level) - 1, 1)
    step = _STRETCH_STEP * len(y) / (len(y) + _ROWS_AT_HALF_STEP)
    return float(np.clip(before + step * excess, 0, _MOST_STRETCH))


def _allowing(route: Route, y: Floats, limits: Limits) -> Route:
    """Drop the limits and the rounding to whole values that these targets do not keep to."""
    old = route.calibrators
    grid = old.interval.grid if old.interval.grid.holds(y) else Grid()
    values = old.quantile.values.allowing(y, limits)
    has_same_grid = len(grid.values) == len(old.interval.grid.values)
    if has_same_grid and (limits, values) == (old.interval.limits, old.quantile.values):
        return route  # With the calibrations for new values that it has cached.
    return replace(
        route,
        calibrator=replace(old.interval, limits=limits, grid=grid),
        quantiles=replace(old.quantile, values=values),
    )


def _errors(parts: list[Part], y: Floats, workers: Workers) -> Floats:
    """Return errors in `error_units`: from the median or, with a point mass, from the mean."""

    def middle(part: Part, index: Ints, ranks: Ranks) -> Floats:
        if part.has_mass:
            return part.bands.mean[index]
        return part.distributions(index).value_at(ranks.deviate_at(np.array([0.5])))[:, 0]

    units = joined_results(parts, lambda part: error_units(part.bands))
    return (y - map_chunks(parts, middle, 0.5, workers)) / units


def _offset(
    batches: list[Floats], n_fitted: int, has_mass: bool, before: float
) -> tuple[float, float]:
    """Estimate the model's present bias from batches of errors, shrunk toward 0.

    Also return how far the latest batch lay from the estimate ``before`` it.
    """
    middles = np.array([0, *map(np.mean if has_mass else np.median, batches)])
    rows = np.array([n_fitted, *map(len, batches)], float)
    errors = np.concatenate(
        [batch - middle for batch, middle in zip(batches, middles[1:], strict=True)]
    )
    # The standard error of a mean or of a median, times the root of the number of rows.
    seen = errors.std() if has_mass else 1.86 * np.median(np.abs(errors))
    deviation = max(seen, 1.0 if len(errors) < 2 * _FEWEST_BATCH_ROWS else 1e-6)
    weights = batch_weights(rows, middles[:, None] / deviation)
    offset = weights @ middles
    noise = (_LEAST_Z_SCORE * deviation) ** 2 * (weights**2 @ (1 / rows) + 1 / n_fitted)
    return float(offset * max(1 - noise / (offset**2 + 1e-300), 0)), float(middles[-1] - before)


def _as_batch(parts: list[Part], y: Floats, errors: Floats, offset: float) -> Batch:
    def columns(part: Part) -> Floats:
        route, part = part.route, part.shifted(offset)
        groups, labels = route.calibrators.interval.groups, part.features.calibration_group
        run = groups.run_numbers(labels) if groups else np.zeros(len(part.rows))
        deviates = route.calibrators.quantile.score(y[part.rows], part.distributions())
        return np.column_stack([np.full(len(run), part.route_number), run, deviates])

    table = joined_results(parts, columns, 3).T
    route, run = table[:2].astype(np.int32)
    most = max(_MOST_BATCH_ROWS, _ROWS_PER_GROUP * len(np.unique(run)))
    kept = sample_of(np.arange(len(y)), most, np.random.default_rng(0))
    return Batch(route, run, table[2], errors).take(kept)
