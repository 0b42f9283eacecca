"""Predicted rows, in parts that each share a route and a pattern of novelty."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tubeloss.calibration.quantiles import Ranks
from tubeloss.data.sample import Features
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.distributions import Distributions
from tubeloss.tables.recent import Recent
from tubeloss.tables.routes import NoveltyCalibration, Predictor, Route
from tubeloss.tables.shared_errors import error_units
from tubeloss.threads import Workers

# The distributions of this many rows stay in the processor's cache.
_CHUNK_ROWS = 2048


class Part(NamedTuple):
    """``rows`` are positions among all the rows asked about. ``level`` is the trained level.

    ``recent`` is what `update` has learned, if that applies to this route.
    """

    rows: Ints
    route_number: int
    route: Route
    predictor: Predictor
    features: Features
    bands: Bands
    novelty: NoveltyCalibration | None
    level: float
    recent: Recent | None = None

    @property
    def harder_tests(self) -> list[Floats]:
        tests = [self.route.harder, *([self.novelty.harder] if self.novelty else [])]
        return [test for test in tests if test.size]

    @property
    def has_mass(self) -> bool:
        """Whether most targets are one value, such as a cost of zero."""
        return self.predictor.shape.mass is not None

    def shifted(self, offset: float) -> "Part":
        """Move the rows by so many `error_units`. A point mass stays: there only the mean moves."""
        bands, shift = self.bands, offset * error_units(self.bands)
        bands = bands._replace(mean=bands.mean + shift) if self.has_mass else bands.moved(1, shift)
        return self._replace(bands=bands)

    def interval(self, level: float) -> Floats:
        calibrator, labels = self.route.calibrator, self.features.calibration_group
        if calibrator is None:
            return self.bands.at_level(level).T
        if self.recent:
            return self._between_quantiles(level, self.recent.share_below(self.route, self.level))
        thresholds = calibrator.thresholds(labels, level)
        for scores, _ in self.harder_tests:
            harder = calibrator.threshold_of(scores, level)
            thresholds = np.maximum(
                thresholds, harder * calibrator.group_ratios(labels, self.level)
            )
        return calibrator.interval(self.bands, level, thresholds)

    def _between_quantiles(self, level: float, share_below: float) -> Floats:
        """After `update`, each bound is a quantile, as drift may move the two differently."""
        values, below = self.route.calibrators.quantile.values, (1 - level) * share_below
        shares, bounds = below + np.array([0, 0.5, 1]) * level, np.empty((len(self.rows), 2))
        for index, ranks in self.chunks(level):
            found = self.distributions(index).value_at(ranks.deviate_at(shares))
            bounds[index] = np.transpose(values.inward(*found.T))
        return bounds

    def distributions(self, index: Ints | slice = slice(None)) -> Distributions:
        """Return the rows' distributions before calibration."""
        return self.predictor.distributions(self.features.encoded[index], self.bands.take(index))

    def chunks(self, level: float) -> list[tuple[Ints, Ranks]]:
        """Return chunks of rows, each with the ranks that calibrate it up to the level."""
        harder, every = [test[-1] for test in self.harder_tests], np.arange(len(self.rows))
        by_group = self.route.calibrators.quantile.ranks(
            self.features.calibration_group, harder, level, self.level
        )
        return [
            (index, ranks)
            for rows, ranks in by_group
            for index in np.array_split(every[rows], 1 + len(every[rows]) // _CHUNK_ROWS)
        ]


# From a part, some of its rows and their ranks, to a result for each of those rows.
Answer = Callable[[Part, Ints, Ranks], Floats]


def joined_results(parts: list[Part], result: Callable[[Part], Floats], *shape: int) -> Floats:
    """Put each part's result back in the rows' order. ``shape`` is that of one row's result."""
    whole = np.empty((sum(len(part.rows) for part in parts), *shape))
    for part in parts:
        whole[part.rows] = result(part)
    return whole


def chunks_of(parts: list[Part], level: float) -> list[tuple[Part, Ints, Ranks]]:
    return [(part, *chunk) for part in parts for chunk in part.chunks(level)]


def map_chunks(
    parts: list[Part], answer: Answer, level: float, workers: Workers, *shape: int
) -> Floats:
    """Like `joined_results`, for an answer from calibrated distributions, on several threads."""
    whole = np.empty((sum(len(part.rows) for part in parts), *shape))

    def fill(chunk: tuple[Part, Ints, Ranks]) -> None:
        part, index, _ = chunk
        whole[part.rows[index]] = answer(*chunk)

    workers.map(fill, chunks_of(parts, level))
    return whole


def quantiles(parts: list[Part], shares: Floats, workers: Workers) -> Floats:
    def answer(part: Part, index: Ints, ranks: Ranks) -> Floats:
        calibrator = part.route.calibrators.quantile
        return calibrator.quantiles(part.distributions(index), ranks.deviate_at(shares))

    return map_chunks(parts, answer, max(shares.max(), 1 - shares.min()), workers, len(shares))


def chances(parts: list[Part], thresholds: Floats, is_above: bool, workers: Workers) -> Floats:
    def answer(part: Part, index: Ints, ranks: Ranks) -> Floats:
        calibrator, own = part.route.calibrators.quantile, thresholds[part.rows[index]]
        return calibrator.chance(part.distributions(index), ranks, own, is_above)

    return map_chunks(parts, answer, 0.5, workers)
