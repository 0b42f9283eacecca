"""The errors of the rows given to `update`, and the calibrations that they lead to.

The calibrations of `fit` are kept. Each is pooled with the recent errors of its own route and
group, and gives a little weight to those of the others. A *run* is one group's sorted deviates.
"""

from dataclasses import astuple, dataclass, replace
from typing import NamedTuple

import numpy as np

from tubeloss.calibration.online import batch_weights, pooled
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import require, stored
from tubeloss.tables.routes import Route

# In a group's calibration, a batch's other rows count for this share, and at most this many rows.
_BORROWED_SHARE, _BORROWED_ROWS = 0.06, 25
_BORROWED_QUANTILES = (np.arange(200) + 0.5) / 200
_FEWEST_POOLED = 500
_LARGEST_DEVIATE = 6.0
# Where the offset typically moves by this many error units, intervals go half way to equal tails.
_MOVE_AT_HALF_WAY = 0.1


@stored("batch")
@dataclass(frozen=True)
class Batch:
    """For each row: its route's number, its group's run in `GroupScores`, and its deviate.

    ``errors`` are those of the model without any update, in `error_units`.
    """

    route: Ints
    run: Ints
    deviates: Floats
    errors: Floats

    def check(self) -> None:
        shapes = {part.shape for part in vars(self).values()}
        require(shapes == {(max(self.run.size, 1),)}, "a batch of errors")

    def joined(self, later: "Batch") -> "Batch":
        return Batch(*map(np.hstack, zip(astuple(self), astuple(later), strict=True)))

    def take(self, index: Ints) -> "Batch":
        return Batch(*(part[index] for part in astuple(self)))


@stored("recent")
@dataclass(frozen=True)
class Recent:
    """What `update` has learned, for the ``routes`` with these numbers.

    Predictions move by ``offset``, in `error_units`, and ``moves`` says how far each batch lay from
    the offset before it. Intervals widen by ``exp(stretch)`` to make up for past misses. ``hashes``
    identify the latest of the ``n_rows`` that were taken in.
    """

    batches: list[Batch]
    routes: Ints
    offset: float
    moves: Floats
    stretch: float
    hashes: Ints
    n_rows: int

    def share_below(self, route: Route, level: float) -> float:
        """Return the share of misses to put below the interval: nearer half if the offset jumps."""
        own, move = route.calibrators.interval.share_below(level), typical_move(self.moves)
        return own + (0.5 - own) * move**2 / (move**2 + _MOVE_AT_HALF_WAY**2)

    def adapted(self, routes: list[Route]) -> list[Route]:
        # The mean and standard deviation of each run of each route, ending with all its rows'.
        scales = [np.array([_scale(run) for run in _runs(route)]) for route in routes]
        table, starts = np.vstack(scales), np.cumsum([0, *map(len, scales)])
        standard = [
            (batch.deviates - mean) / deviation
            for batch in self.batches
            for mean, deviation in [table[starts[batch.route] + batch.run].T]
        ]
        common = [np.quantile(each, _BORROWED_QUANTILES) for each in standard]
        pool = _Pool(self.batches, standard, common, np.exp(self.stretch))
        return [
            self._adapted(route, number, pool) if number in self.routes else route
            for number, route in enumerate(routes)
        ]

    def _adapted(self, route: Route, number: int, pool: "_Pool") -> Route:
        *own, common = _runs(route)
        quantiles, harder = route.calibrators.quantile, route.harder
        runs = [pool.with_fit(each, _scale(each), number, run) for run, each in enumerate(own)]
        scores = pool.with_fit(common, _scale(common), number, None)
        groups = quantiles.groups and quantiles.groups.with_runs(runs)
        if harder.size:
            harder = pool.with_fit(harder[1], _scale(common), number, None)[None]
        assert route.shared_errors
        biases = np.r_[route.shared_errors.period_biases, self.moves][-len(self.batches) - 1 :]
        return replace(
            route,
            quantiles=replace(quantiles, scores=scores, groups=groups),
            shared_errors=replace(route.shared_errors, period_biases=biases),
            harder=harder,
        )


class _Pool(NamedTuple):
    """Each batch's deviates, ``standard``-ised by their run, and the ``common`` quantiles."""

    batches: list[Batch]
    standard: list[Floats]
    common: list[Floats]
    stretch: float

    def with_fit(self, fitted: Floats, scale: Floats, route: int, run: int | None) -> Floats:
        """Pool the deviates of one run, or of a whole route, with the recent ones."""
        samples, rows = [(fitted - scale[0]) / scale[1], fitted[:0]], [[len(fitted), 0.0]]
        for batch, standard, common in zip(*self[:3], strict=True):
            is_own = (batch.route == route) & (run is None or batch.run == run)
            samples += [standard[is_own], common]
            rows.append([is_own.sum(), min(_BORROWED_SHARE * (~is_own).sum(), _BORROWED_ROWS)])
        counts = np.sum(rows, axis=1)
        parts, clipped = (
            rows / counts[:, None],
            [each.clip(-_LARGEST_DEVIATE, _LARGEST_DEVIATE) for each in samples],
        )
        moments = [[z.sum() / max(len(z), 1), z @ z / max(len(z), 1)] for z in clipped]
        mean, square = np.einsum("bp,bpm->mb", parts, np.reshape(moments, (-1, 2, 2)))
        measures = np.column_stack([mean, np.log(square + 1e-12) / np.sqrt(2)])
        weights = (batch_weights(counts, measures)[:, None] * parts).ravel()
        count = max(len(fitted), min(int(counts.sum()), _FEWEST_POOLED))
        pool = pooled(samples, weights, count)
        return (pool + (self.stretch - 1) * (pool - np.median(pool))) * scale[1] + scale[0]


def typical_move(moves: Floats) -> float:
    """Return the median size of the moves, since the first or any single one may be a one-off."""
    return float(np.quantile(np.abs(moves[1:]), 0.5, method="lower")) if len(moves) > 2 else 0.0


def _runs(route: Route) -> list[Floats]:
    quantiles = route.calibrators.quantile
    return [*(quantiles.groups.runs if quantiles.groups else []), quantiles.scores]


def _scale(deviates: Floats) -> Floats:
    return np.array([deviates.mean(), deviates.std() or 1.0])
