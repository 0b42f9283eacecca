"""`update`: take in a batch of labelled rows."""

from dataclasses import replace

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
from tubeloss.tables.parts import Part, answered, gathered
from tubeloss.tables.recent import Batch, Recent, moved, usual_move
from tubeloss.tables.routes import Route
from tubeloss.tables.shared_errors import error_units
from tubeloss.threads import Workers

_MOST_BATCHES = 40
# Smaller batches are joined, and of larger ones a sample is kept.
_FEWEST_BATCH_ROWS, _MOST_BATCH_ROWS, _ROWS_A_GROUP = 50, 2000, 300
# An offset under this many standard errors is taken for luck.
_EVIDENCE = 2.0
_PACE, _ROWS_AT_HALF_PACE, _MOST_STRETCH = 0.03, 500, 0.5
_MOST_HASHES = 16_000


def updated(
    fitted: Fitted, features: Features, y: Floats, hashes: Ints, limits: Limits, workers: Workers
) -> Fitted:
    old = fitted.recent or Recent([], np.arange(0), 0.0, np.empty(0), 0.0, hashes[:0], 0)
    stretch = _stretch(fitted, features, y, workers)
    routes = [_allowing(route, y, limits) for route in fitted.routes]
    fitted = replace(fitted, routes=routes, limits=limits, recent=None)
    parts, earlier = fitted.parts(features, workers), list(old.batches)
    errors = _errors(parts, y, workers)
    unfinished = earlier.pop() if earlier and len(earlier[-1].run) < _FEWEST_BATCH_ROWS else None
    latest = np.r_[unfinished.errors, errors] if unfinished else errors
    has_mass = parts[0].predictor.shape.mass is not None
    n_fitted = len(routes[0].calibrators[0].scores)
    offset, move = _offset([*(b.errors for b in earlier), latest], n_fitted, has_mass, old.offset)
    # Scores should hold the offset's usual lag, but not a jump that it has now caught up with.
    moves = old.moves[: len(old.moves) - bool(unfinished)]
    lag = 3 * usual_move(moves)
    batch = _scored(fitted, parts, y, errors, offset - np.clip(offset - old.offset, -lag, lag))
    batch = unfinished.joined(batch) if unfinished else batch
    # Later rows say nothing against the model for the training period.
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


def _stretch(fitted: Fitted, features: Features, y: Floats, workers: Workers) -> float:
    """Widen after too many misses, and take that back after too few, so that they even out."""
    if fitted.recent is None:
        return 0.0
    lower, upper = fitted.interval(fitted.parts(features, workers), fitted.level).T
    # A break is for the pool to follow, so it counts no more than a batch without misses.
    excess = min((1 - coverage(y, lower, upper)) / (1 - fitted.level) - 1, 1)
    pace = _PACE * len(y) / (len(y) + _ROWS_AT_HALF_PACE)
    return float(np.clip(fitted.recent.stretch + pace * excess, 0, _MOST_STRETCH))


def _allowing(route: Route, y: Floats, limits: Limits) -> Route:
    calibrator, quantiles = route.calibrators
    grid = calibrator.grid if calibrator.grid.holds(y) else Grid()
    return replace(
        route,
        calibrator=replace(calibrator, limits=limits, grid=grid),
        quantiles=replace(quantiles, values=quantiles.values.allowing(y, limits)),
    )


def _errors(parts: list[Part], y: Floats, workers: Workers) -> Floats:
    """Measure from each row's median or, where that is mostly a point mass, from its mean."""

    def middle(part: Part, index: Ints, ranks: Ranks) -> Floats:
        if part.predictor.shape.mass is not None:
            return part.bands.mean[index]
        return part.distributions(index).value_at(ranks.deviate_at(np.array([0.5])))[:, 0]

    units = gathered(parts, lambda part: error_units(part.bands))
    return (y - answered(parts, middle, 0.5, workers)) / units


def _offset(
    batches: list[Floats], n_fitted: int, has_mass: bool, before: float
) -> tuple[float, float]:
    """Return the offset for the next rows, and how far the latest lay from the one ``before``."""
    middles = np.array([0, *map(np.mean if has_mass else np.median, batches)])
    rows = np.array([n_fitted, *map(len, batches)], float)
    errors = np.concatenate(
        [batch - middle for batch, middle in zip(batches, middles[1:], strict=True)]
    )
    # What one row adds to the uncertainty of a mean, or of a median.
    seen = errors.std() if has_mass else 1.86 * np.median(np.abs(errors))
    deviation = max(seen, 1.0 if len(errors) < 2 * _FEWEST_BATCH_ROWS else 1e-6)
    weights = batch_weights(rows, middles[:, None] / deviation)
    offset = weights @ middles
    luck = (_EVIDENCE * deviation) ** 2 * (weights**2 @ (1 / rows) + 1 / n_fitted)
    return float(offset * max(1 - luck / (offset**2 + 1e-300), 0)), float(middles[-1] - before)


def _scored(fitted: Fitted, parts: list[Part], y: Floats, errors: Floats, offset: float) -> Batch:
    def described(part: Part) -> Floats:
        route, has_mass = part.route, part.predictor.shape.mass is not None
        part = part._replace(bands=moved(part.bands, offset, has_mass))
        groups, labels = route.calibrators[0].groups, part.features.calibration_group
        number = [each is route for each in fitted.routes].index(True)
        run = groups.run_numbers(labels) if groups else np.zeros(len(part.rows))
        deviates = route.calibrators[1].score(y[part.rows], part.distributions())
        return np.column_stack([np.full(len(run), number), run, deviates])

    table = gathered(parts, described, 3).T
    route, run = table[:2].astype(np.int32)
    most = max(_MOST_BATCH_ROWS, _ROWS_A_GROUP * len(np.unique(run)))
    kept = sample_of(np.arange(len(y)), most, np.random.default_rng(0))
    return Batch(route, run, table[2], errors).take(kept)
