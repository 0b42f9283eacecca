"""Many series as one flat array. A position in it is also the origin of a forecast."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.storage.records import require, stored

_MOST_POINTS = 200_000_000


class Block(NamedTuple):
    """A row of ``positions`` for each series. Past a series' end, ``is_inside`` is false."""

    series: Ints
    positions: Ints
    is_inside: Mask


@stored("panel")
@dataclass(frozen=True)
class Panel:
    """Series ``i`` is ``y[edges[i]:edges[i + 1]]``, from tick ``first_ticks[i]``.

    Gaps are NaN. A series begins and ends with a value, or is empty.
    """

    y: Floats
    covariates: Floats
    edges: Ints
    first_ticks: Ints

    @classmethod
    def of(cls, n_series: int, series: Ints, ticks: Ints, y: Floats, covariates: Floats) -> "Panel":
        """Lay out observations, none of them NaN, in any order."""
        first, last = np.full(n_series, 2**62), np.full(n_series, -(2**62))
        np.minimum.at(first, series, ticks)
        np.maximum.at(last, series, ticks)
        edges = np.r_[0, np.cumsum(np.where(last >= first, last - first + 1, 0))]
        if edges[-1] > min(_MOST_POINTS, 100 * len(y) + 10_000):
            raise ValueError(
                f"{len(y):,} values are spread over {edges[-1]:,} steps. Check for a mistyped "
                "time, or set a coarser freq= (--freq)."
            )
        positions = edges[series] + ticks - first[series]
        flat = np.full(edges[-1], np.nan)
        known = np.full((edges[-1], covariates.shape[1]), np.nan, np.float32)
        flat[positions], known[positions] = y, covariates
        return cls(flat, known, edges, np.where(last >= first, first, 0))

    def check(self) -> None:
        ends_fit = self.edges[0] == 0 and self.edges[-1] == len(self.y) == len(self.covariates)
        require(ends_fit and self.lengths.min() >= 0 and len(self.lengths) == len(self), "a panel")

    def __len__(self) -> int:
        return len(self.first_ticks)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.edges)

    @property
    def last_ticks(self) -> Ints:
        return self.first_ticks + self.lengths - 1

    @cached_property
    def series(self) -> Ints:
        """The series of each position."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    @cached_property
    def observed(self) -> Ints:
        return np.flatnonzero(~np.isnan(self.y))

    def history(self, positions: Ints) -> Ints:
        """The number of points up to and including each position."""
        return positions - self.edges[self.series[positions]] + 1

    def ticks(self, positions: Ints) -> Ints:
        return self.first_ticks[self.series[positions]] + self.history(positions) - 1

    def ahead(self, values: Floats, origins: Ints, h: int) -> Floats:
        """Return the next ``h`` of ``values`` after each origin, NaN past its series' end."""
        positions = origins[:, None] + np.arange(1, h + 1)
        result = values.take(positions, axis=0, mode="clip")
        result[positions >= self.edges[self.series[origins] + 1, None]] = np.nan
        return result

    def observations(self, kept: Mask | slice = slice(None)) -> tuple[Ints, Ints, Floats, Floats]:
        positions = self.observed[kept]
        return (
            self.series[positions],
            self.ticks(positions),
            self.y[positions],
            self.covariates[positions],
        )

    def excerpts(self, firsts: Ints, lengths: Ints) -> "Panel":
        """Return a panel of the runs of these lengths that begin at these positions."""
        edges = np.r_[0, np.cumsum(lengths)]
        positions = np.arange(edges[-1]) + np.repeat(firsts - edges[:-1], lengths)
        first_ticks = self.ticks(firsts.clip(max=len(self.y) - 1))
        return Panel(self.y[positions], self.covariates[positions], edges, first_ticks)

    def latest(self, series: Ints, most_points: int) -> "Panel":
        lengths = np.minimum(self.lengths[series], most_points)
        return self.excerpts(self.edges[series + 1] - lengths, lengths)

    def blocks(
        self, most_points: int, is_wanted: Mask | bool = True, least_length: int = 1
    ) -> Iterator[Block]:
        """Yield series of like lengths together, so that they form a matrix.

        A series counts for at least ``least_length`` of the ``most_points``.
        """
        lengths = self.lengths * is_wanted
        order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
        lengths, start = lengths[order], 0
        while start < len(order):
            alike = np.searchsorted(-lengths, -lengths[start] / 2, side="right")
            series = order[
                start : min(alike, start + 1 + most_points // max(lengths[start], least_length))
            ]
            steps, last = np.arange(lengths[start]), self.lengths[series, None] - 1
            yield Block(series, self.edges[series, None] + np.minimum(steps, last), steps <= last)
            start += len(series)

    def until(self, tick: int) -> "Panel":
        return Panel.of(len(self), *self.observations(self.ticks(self.observed) <= tick))
