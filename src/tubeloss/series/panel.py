"""Many series as one flat array. A position in it is also the origin of a forecast."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tubeloss.caching import cached_property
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
        panel = cls._blank(first, last, len(y), covariates.shape[1])
        positions = panel.edges[series] + ticks - first[series]
        panel.y[positions], panel.covariates[positions] = y, covariates
        return panel

    @classmethod
    def joined(cls, panels: list["Panel"]) -> "Panel":
        """Join stretches of the same series, in the order of time. Later ones may add series."""
        if len(panels[0].y) == 0 and len(panels) > 1:
            return cls.joined(panels[1:])
        if len(panels) == 1:
            return panels[0]
        first, last = np.full(len(panels[-1]), 2**62), np.full(len(panels[-1]), -(2**62))
        for part in panels:
            series = np.flatnonzero(part.lengths)
            first[series] = np.minimum(first[series], part.first_ticks[series])
            last[series] = part.last_ticks[series]
        count = sum(len(part.y) for part in panels)
        panel = cls._blank(first, last, count, panels[0].covariates.shape[1])
        for part in panels:
            places = (panel.edges[:-1] - panel.first_ticks)[: len(part)] + part.first_ticks
            positions = runs(places, part.lengths)
            panel.y[positions], panel.covariates[positions] = part.y, part.covariates
        return panel

    @classmethod
    def stacked(cls, panels: list["Panel"]) -> "Panel":
        """Return a panel of all these panels' series."""
        parts = ((each.y, each.covariates, each.lengths, each.first_ticks) for each in panels)
        y, covariates, lengths, first_ticks = map(np.concatenate, zip(*parts, strict=True))
        return cls(y, covariates, np.r_[0, np.cumsum(lengths)], first_ticks)

    @classmethod
    def _blank(cls, first: Ints, last: Ints, n_values: int, n_covariates: int) -> "Panel":
        edges = np.r_[0, np.cumsum(np.where(last >= first, last - first + 1, 0))]
        if edges[-1] > min(_MOST_POINTS, 100 * n_values + 10_000):
            raise ValueError(
                f"{n_values:,} values are spread over {edges[-1]:,} steps. Check for a mistyped "
                "time, or set a coarser freq= (--freq)."
            )
        covariates = np.full((edges[-1], n_covariates), np.nan, np.float32)
        return cls(np.full(edges[-1], np.nan), covariates, edges, np.where(last >= first, first, 0))

    def check(self) -> None:
        ends_fit = self.edges[0] == 0 and self.edges[-1] == len(self.y) == len(self.covariates)
        lengths = self.lengths
        require(ends_fit and (lengths >= 0).all() and len(lengths) == len(self), "a panel")

    def __len__(self) -> int:
        return len(self.first_ticks)

    @cached_property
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

    def at(self, values: Floats, series: Ints, ticks: Ints) -> Floats:
        """Return the ``values`` of each series at its tick, or NaN where the panel has none."""
        result = np.full((len(series), *values.shape[1:]), np.nan, values.dtype)
        rows = np.flatnonzero(series < len(self))
        places = ticks[rows] - self.first_ticks[series[rows]]
        is_inside = (places >= 0) & (places < self.lengths[series[rows]])
        rows = rows[is_inside]
        result[rows] = values[self.edges[series[rows]] + places[is_inside]]
        return result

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
        edges, positions = np.r_[0, np.cumsum(lengths)], runs(firsts, lengths)
        owners = np.searchsorted(self.edges[:-1], firsts, side="right") - 1
        first_ticks = self.first_ticks[owners] + firsts - self.edges[owners]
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

    def with_rows(self, *rows: Any) -> "Panel":
        """Add observations, given as for `of`. They replace any at the same series and tick."""
        both: list[Any] = list(map(np.concatenate, zip(self.observations(), rows, strict=True)))
        return Panel.of(len(self), *both)

    def with_zeros(self, starts: Ints, ends: Ints | int, series: Ints, ticks: Ints) -> "Panel":
        """Put a zero at each series' ticks from its start to its end, except at the listed ones."""
        counts = ends + 1 - starts
        places = ticks - starts[series]
        is_absent, is_inside = (
            np.ones(counts.sum(), bool),
            (places >= 0) & (places < counts[series]),
        )
        is_absent[((np.cumsum(counts) - counts)[series] + places)[is_inside]] = False
        return self.with_rows(
            np.repeat(np.arange(len(self)), counts)[is_absent],
            runs(starts, counts)[is_absent],
            np.zeros(is_absent.sum()),
            np.full((is_absent.sum(), self.covariates.shape[1]), np.nan, np.float32),
        )

    def until(self, tick: int) -> "Panel":
        return Panel.of(len(self), *self.observations(self.ticks(self.observed) <= tick))


def runs(firsts: Ints, lengths: Ints) -> Ints:
    """Count up from each of the ``firsts`` for its length, all in one array."""
    result = np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths)
    result += np.arange(len(result))
    return result
