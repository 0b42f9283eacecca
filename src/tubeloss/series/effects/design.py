"""The regressors of a history, and the products that a regression on them needs."""

import math
from typing import NamedTuple

import numpy as np

from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.series.effects.curves import Curves
from tubeloss.series.effects.dates import DateTerms, Span
from tubeloss.series.effects.drivers import past_drivers
from tubeloss.series.effects.prior import Moments, Prior
from tubeloss.series.history import History
from tubeloss.series.panel import Block
from tubeloss.series.running import LEVEL_GAIN, expected

BLOCK_CELLS = 1_000_000
# An error counts in full up to this many usual ones.
_WILD = 2.5
_ECHO_LAGS = 8
# The work grows with the cube of the regressors.
_MOST_CURVES_BY_HOUR = 40


class Surprises(NamedTuple):
    """Regressors and target, (series, columns, times), less what their own past foretold.

    ``weights`` say how much of a row each time is worth.
    """

    values: Floats
    weights: Floats
    ticks: Ints
    is_within_day: bool

    def take(self, kept: Ints) -> "Surprises":
        return self._replace(values=self.values[:, np.r_[kept, -1]])

    def of_series(self, is_wanted: Mask) -> "Surprises":
        values, weights, ticks, is_within_day = self
        return Surprises(values[is_wanted], weights[is_wanted], ticks[is_wanted], is_within_day)

    def moments(self, spared: tuple[int, int] | None = None) -> Moments:
        """Leave out the ticks from the first to the last that are ``spared``."""
        values, weights = self.values, self.weights
        if spared:
            is_kept = (self.ticks < spared[0]) | (self.ticks > spared[1])
            values, weights = values * is_kept[:, None], weights * is_kept
        products = (values @ values.swapaxes(1, 2)).astype(float)
        return Moments(products, weights.sum(axis=1, dtype=float))

    def reweighted(self, prior: Prior) -> "Surprises":
        """Allow for errors that follow each other, and let wild errors count for less."""
        moments, is_row = self.moments(), self.weights > 0
        noises = prior.noises(moments)
        slopes = np.pad(-prior.slopes(moments, noises), [(0, 0), (0, 1)], constant_values=1)
        slopes, spread = slopes[:, None].astype(np.float32), np.sqrt(noises)[:, None]
        errors = np.clip((slopes @ self.values)[:, 0] / spread, -_WILD, _WILD)
        values, worth = self.values.copy(), np.ones_like(spread)
        if self.is_within_day:
            # Changes from hour to hour would understate slow effects, so rows only count for less.
            echoes = sum(_echo(errors, lag) for lag in range(1, _ECHO_LAGS + 1))
            worth /= np.maximum(1 + 3 * echoes, 1)
        else:
            values[..., 1:] -= (
                _echo(errors, 1)[..., None].astype(np.float32) * self.values[..., :-1]
            )
        sizes = np.abs(slopes @ values)[:, 0] * is_row
        usual = (sizes.sum(axis=1, keepdims=True) + 3 * spread) / (moments.rows[:, None] + 3)
        shares = np.minimum(1, _WILD * usual / (sizes + 1e-30)) * is_row
        values *= np.sqrt(shares * worth)[:, None].astype(np.float32)
        return self._replace(values=values, weights=self.weights * worth)


class Design:
    """Builds the ``kept`` regressors of a history, or all, and of up to ``h`` steps past it."""

    def __init__(
        self, history: History, curves: Curves, terms: DateTerms, kept: Ints | None, h: int = 0
    ) -> None:
        panel, n_curves = history.panel, len(curves.groups)
        self.history, self.curves, self.day = history, curves, terms.day
        self.drivers = past_drivers(history, terms.day)
        self.first = int(panel.first_ticks.min())
        last = int(panel.last_ticks.max()) + h
        if not history.clock.is_calendar:  # One cycle serves all ticks, however far apart.
            last = self.first + math.lcm(terms.season, terms.week, terms.day) - 1
        span = Span(history.clock, history.holidays, self.first, last)
        dates, groups, by_hour = terms.regressors(span)
        groups = np.r_[curves.groups, groups + curves.groups.max(initial=-1) + 1]
        # Within a day an effect may depend on the hour, so it also comes times each daily wave.
        waves = terms.daily_waves(span.ticks)
        varying = np.flatnonzero(
            np.r_[np.full(n_curves, n_curves <= _MOST_CURVES_BY_HOUR), by_hour]
        )
        source = np.r_[np.arange(len(groups)), np.tile(varying, len(waves) - 1)]
        wave = np.repeat(np.arange(len(waves)), [len(groups)] + [len(varying)] * (len(waves) - 1))
        if kept is not None:
            source, wave = source[kept], wave[kept]
        self.groups: Ints = groups[source] + (groups.max(initial=0) + 1) * ((wave + 1) // 2)
        self.is_curve: Mask = source < n_curves
        self.kept_curves, self.by_tick = source[self.is_curve], waves[wave]
        self.by_tick[~self.is_curve] *= dates[source[~self.is_curve] - n_curves]

    def centres(self) -> Floats:
        panel = self.history.panel
        return self.curves.centres(self.drivers, panel.series, len(panel))

    def blocks(self) -> list[Block]:
        columns = len(self.groups) + 1
        return list(self.history.panel.blocks(BLOCK_CELLS // columns, least_length=columns))

    def regressors(self, ticks: Ints, drivers: Floats, centres: Floats) -> Floats:
        """Return (series, regressors, times)."""
        result = self.by_tick.take((ticks - self.first) % self.by_tick.shape[1], axis=1).swapaxes(
            0, 1
        )
        if self.is_curve.any():
            result[:, self.is_curve] *= self.curves.regressors(drivers, centres)[
                :, self.kept_curves
            ]
        return result

    def on_block(self, block: Block, centres: Floats) -> Floats:
        ticks = self.history.panel.ticks(block.positions)
        return self.regressors(ticks, self.drivers[block.positions], centres[block.series])

    def surprises(self, block: Block, centres: Floats, seasons: list[int]) -> Surprises:
        sizes, gain = self.history.sizes[block.positions][:, None], LEVEL_GAIN / self.day
        is_known = block.is_inside[:, None] & ~np.isnan(sizes)
        # The 1 changes no surprise. It keeps a rare flag's mean from slow, denormal numbers.
        regressors = self.on_block(block, centres) + 1
        regressors -= expected(regressors, is_known, seasons, gain)
        regressors[np.abs(regressors) < 1e-5] = 0
        target = sizes - expected(sizes, is_known, seasons, gain)
        is_row = is_known & (np.cumsum(is_known, axis=2) > min(seasons, default=1))
        values = np.where(is_row, np.concatenate([regressors, target], axis=1, dtype=np.float32), 0)
        return Surprises(
            values, is_row[:, 0] * 1.0, self.history.panel.ticks(block.positions), self.day > 1
        )


def _echo(errors: Floats, lag: int) -> Floats:
    """Return a column with each series' autocorrelation, shrunk a little."""
    products = (errors[:, lag:] * errors[:, :-lag]).sum(axis=1, keepdims=True)
    return products / ((errors**2).sum(axis=1, keepdims=True) + 3)
