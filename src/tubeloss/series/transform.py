"""The scale on which series are forecast: logarithmic where errors grow with the level."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.series.panel import Panel
from tubeloss.storage.records import require, stored

# Where the curve turns from a line into a logarithm, as shares of a series' mean size.
_KNEES = np.array([0.01, 0.3, 1.0, 100.0])
_MOST_POINTS = 1500
# A series' own changes count for this share, as they are not independent draws.
_TEMPER = 0.15
# The panel's choice counts for this many of a series' own changes.
_SHARED_POINTS = 10


@stored("series_transform")
@dataclass(frozen=True)
class Transform:
    """An inverse hyperbolic sine for each series, with a slope of one ``unit`` at its mean size.

    So changes on this scale are about relative ones, and series of any size can share a model.
    """

    lag: int
    shared_costs: Floats
    usual_unit: float
    units: Floats
    knees: Floats

    @classmethod
    def fit(cls, panel: Panel, lag: int) -> "Transform":
        units, costs, counts = _evidence(panel, lag)
        usual = float(np.median(units[units > 0])) if units.any() else 1.0
        shared = (costs / np.maximum(counts, 20)[:, None]).mean(axis=0)
        return cls(lag, shared, usual, np.empty(0), np.empty(0))

    def check(self) -> None:
        is_positive = (self.units > 0).all() and (self.knees > 0).all()
        require(self.units.shape == self.knees.shape and is_positive, "a transform")

    def extended(self, panel: Panel) -> "Transform":
        """Add the series of this panel."""
        units, costs, _ = _evidence(panel, self.lag)
        units = np.where(units > 0, units, self.usual_unit)
        weights = softmax(-_TEMPER * costs - _SHARED_POINTS * self.shared_costs, axis=1)
        knees = units * np.exp(weights @ np.log(_KNEES))
        return replace(self, units=np.r_[self.units, units], knees=np.r_[self.knees, knees])

    def take(self, series: Ints) -> "Transform":
        return replace(self, units=self.units[series], knees=self.knees[series])

    def forward(self, y: Floats, series: Ints) -> Floats:
        return np.arcsinh(y / self.knees[series]) * self.heights[series]

    @property
    def heights(self) -> Floats:
        return np.hypot(self.knees / self.units, 1)


def _evidence(panel: Panel, lag: int) -> tuple[Floats, Floats, Floats]:
    """Return each series' mean size, the cost of its changes under each knee, and their number."""
    units, counts = np.zeros((2, len(panel)))
    costs = np.zeros((len(panel), len(_KNEES)))
    panel = panel.latest(np.arange(len(panel)), _MOST_POINTS)
    # A series is judged by its own length, and not by that of others in its block.
    has_seasons = (panel.lengths > 3 * lag) & (lag > 1)
    blocks = [*panel.blocks(200_000, has_seasons), *panel.blocks(200_000, ~has_seasons)]
    for series, positions, is_inside in blocks:
        is_size = is_inside & (np.abs(panel.y[positions]) > 0)
        y = np.where(is_size, panel.y[positions], 0)
        units[series] = np.abs(y).sum(axis=1) / np.maximum(is_size.sum(axis=1), 1)
        y = y / np.where(units[series] > 0, units[series], 1)[:, None]
        lags = [1, lag] if has_seasons[series[0]] else [1]
        is_pair = is_size[:, lags[-1] :].copy()
        for each in lags:
            is_pair &= is_size[:, lags[-1] - each : -each]
        counts[series] = n = is_pair.sum(axis=1)
        for i, knee in enumerate(_KNEES):
            z = np.arcsinh(y / knee)
            now, log_slopes = z[:, lags[-1] :], np.log(knee**2 + y**2) / 2
            changes = [now - z[:, lags[-1] - each : -each] for each in lags]
            if len(lags) > 1:
                changes.append((changes[0] + changes[1]) / 2)
            spread = np.min([_deviation(each, is_pair) for each in changes], axis=0)
            jacobian = (log_slopes[:, lags[-1] :] * is_pair).sum(axis=1)
            costs[series, i] = (n * np.log(spread + 1e-300) + jacobian) * (spread > 0)
    return units, costs - costs.min(axis=1, keepdims=True), counts


def _deviation(changes: Floats, is_known: Mask) -> Floats:
    """Sum each row's distances from its mean, which a steady trend does not add to."""
    count = np.maximum(is_known.sum(axis=1, keepdims=True), 1)
    mean = (changes * is_known).sum(axis=1, keepdims=True) / count
    return (np.abs(changes - mean * (count > 4)) * is_known).sum(axis=1)
