"""The effective number of rows, when the rows of one date or group tend to miss together.

Each way of clustering the rows gets a correlation of misses within its clusters, from the finest
way to the coarsest, as in a random-effects model. Those give the effective number of rows, and the
exact binomial interval is taken on that (Korn and Graubard, 1998).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, chdtrc, chdtri, ndtr, ndtri, stdtrit

from tubeloss.caching import cached_property
from tubeloss.data.codes import pair_codes
from tubeloss.maths.checks import Floats, Ints, Mask

# The p-values under which a clustering counts: by itself, and if it is expected or a finer one did.
_STRICT_P, _LAX_P = 0.005, 0.2
_HIGHEST_CORRELATION = 0.99
_FEWEST_CLUSTERS = 3
_LONG_TAIL, _UPPER_LIMIT = 1.5, 0.75


def coverage_range(covered: Any, rows: Any, alpha: float = 0.05) -> tuple[Any, Any]:
    """Return the exact (Clopper-Pearson) confidence interval of a share."""
    low = np.nan_to_num(betaincinv(covered, rows - covered + 1, alpha / 2), nan=0.0)
    high = np.nan_to_num(betaincinv(covered + 1, rows - covered, 1 - alpha / 2), nan=1.0)
    return np.where(covered > 0, low, 0.0), np.where(covered < rows, high, 1.0)


@dataclass(frozen=True, eq=False)
class Clustering:
    """The number of each row's cluster, such as its date.

    A clustering that ``is_expected`` needs less evidence to count. If the clusters ``are_groups``,
    a shortfall in one of them is the model's fault. Otherwise it is bad luck, like a stormy day.
    """

    name: str
    codes: Ints
    is_expected: bool = False
    are_groups: bool = False

    @cached_property
    def count(self) -> int:
        return int(self.codes.max()) + 1


class _Effect(NamedTuple):
    clustering: Clustering
    correlation: float
    dof: float


class Dependence:
    """How the misses of one table are correlated.

    The misses of a few calm days do not show what a bad day can do, but each day's errors still
    lean up or down. So a second estimate comes from ``errors``, if given, and the more cautious
    one is used. ``tails`` are the shares of misses to expect below and above.
    """

    def __init__(
        self,
        clusterings: list[Clustering],
        is_covered: Mask,
        errors: Floats | None,
        tails: tuple[float, float],
    ) -> None:
        useful = [each for each in clusterings if 1 < each.count < len(is_covered)]
        self._clusterings = sorted(useful, key=lambda each: -each.count)
        self._signals = [is_covered.astype(float), *([] if errors is None else [errors])]
        self._tails, self._rows = tails, len(is_covered)
        self._crossings: dict[tuple[Clustering, Clustering], tuple[Ints, Ints]] = {}
        self._effects = [self._fit(signal) for signal in self._signals]

    @property
    def sources(self) -> list[str]:
        """The clusterings that add most to the coverage's variance."""
        added = sorted(
            (correlation * np.square(np.bincount(clustering.codes)).sum(), clustering.name)
            for effects in self._of_misses(self._effects)
            for clustering, correlation, _ in effects
        )[::-1]
        return list(dict.fromkeys(name for size, name in added if size > added[0][0] / 5))

    def effective_rows_by_part(self, parts: Ints, alpha: float) -> Floats:
        """Return the effective rows of each part, for a confidence interval at 1 - ``alpha``."""
        rows = np.bincount(parts)

        def shared(clustering: Clustering) -> Floats:
            cells, part_of_cell = _cells(parts, clustering.codes)
            return np.bincount(part_of_cell, np.bincount(cells) ** 2) / rows**2

        return self._effective_rows(self._effects, 1 / rows, shared, alpha)

    def effective_rows(self, weights: Floats, alpha: float, without: Mask | None = None) -> float:
        """Return how many independent rows have a mean as precise as this weighted sum of hits.

        With ``without``, the correlations are measured again on the other rows, so that a slice's
        own shortfall is not mistaken for luck.
        """
        effects = self._effects
        if without is not None:
            pairs = zip(self._signals, effects, strict=True)
            effects = [self._fit_again(signal, found, ~without) for signal, found in pairs]

        def shared(clustering: Clustering) -> Any:
            return np.square(np.bincount(clustering.codes, weights)).sum()

        return float(self._effective_rows(effects, weights @ weights, shared, alpha))

    def effective_rows_by_sandwich(self, weights: Floats, inside: Mask) -> float:
        """Like `effective_rows`, from how the sum varies between clusters (a sandwich estimate).

        That shows when a slice's shortfall comes from one bad day of its own.
        """
        hits, sides = self._signals[0], inside.astype(int)
        terms = weights * (hits - (np.bincount(sides, hits) / np.bincount(sides).clip(1))[sides])
        ratio = 1.0
        for clustering in {effect.clustering for effects in self._effects for effect in effects}:
            rows = np.bincount(clustering.codes, inside)
            count = rows.sum() ** 2 / (rows @ rows)
            # A slice that is made of whole clusters cannot be compared within them.
            is_whole = rows @ rows > rows @ np.bincount(clustering.codes) / 2
            if count >= _FEWEST_CLUSTERS and not is_whole:
                between = np.square(np.bincount(clustering.codes, terms)).sum()
                ratio = max(ratio, between / (terms @ terms or 1) * count / (count - 1))
        return float(1 / (ratio * (weights @ weights)))

    def _effective_rows(
        self,
        estimates: list[list[_Effect]],
        alone: Any,
        shared: Callable[[Clustering], Any],
        alpha: float,
    ) -> Any:
        """``alone`` is the sum of the rows' squared weights, and ``shared`` of the clusters'."""
        n_eff, z = 1 / alone, -ndtri(alpha / 2)
        for effects in self._of_misses(estimates):
            variance, spread, at_most = alone, 0.0, alone
            for clustering, correlation, dof in effects:
                together = np.maximum(shared(clustering), alone)
                if clustering.are_groups:
                    together = np.where(together > 1 - 1e-9, alone, together)
                # Bad days have a long tail, which matters most at a small alpha and with few days.
                skew = 1 + _LONG_TAIL * max(z - 2, 0) * np.sqrt(together)
                added = skew * correlation * (together - alone)
                variance, spread = variance + added, spread + added**2 / dof
                at_most = np.maximum(at_most, together)
            # Few clusters leave the variance itself uncertain (Satterthwaite's degrees of freedom).
            dof = variance**2 / np.maximum(spread, variance**2 / 1e9)
            inflation = (stdtrit(dof, alpha / 2) / z) ** 2
            # However correlated its rows are, a cluster counts for at least one row.
            n_eff = np.minimum(n_eff, 1 / np.minimum(variance * inflation, at_most))
        return n_eff

    def _of_misses(self, estimates: list[list[_Effect]]) -> list[list[_Effect]]:
        direct, *from_errors = estimates
        return [direct, *([_as_misses(e, *self._tails) for e in each] for each in from_errors)]

    def _fit(self, signal: Floats) -> list[_Effect]:
        effects: list[_Effect] = []
        standard = _standardised(signal, np.ones(self._rows, bool))
        for clustering in self._clusterings:
            is_likely = clustering.is_expected or any(
                effect.clustering.name == clustering.name for effect in effects
            )
            effects += self._measure(clustering, standard, None, effects, is_likely)
        return effects

    def _fit_again(self, signal: Floats, found: list[_Effect], kept: Mask) -> list[_Effect]:
        effects: list[_Effect] = []
        standard = _standardised(signal, kept)
        for effect in found:
            left = np.count_nonzero(np.bincount(effect.clustering.codes, kept))
            if left < _FEWEST_CLUSTERS:
                effects.append(effect)
            else:
                effects += self._measure(effect.clustering, standard, kept, effects, True)
        return effects

    def _measure(
        self,
        clustering: Clustering,
        standard: Floats,
        kept: Mask | None,
        finer: list[_Effect],
        is_likely: bool,
    ) -> list[_Effect]:
        """Return an effect, if the clusters differ more than the finer effects explain.

        This is Cochran's test, with DerSimonian and Laird's estimate.
        """
        codes = clustering.codes
        rows = np.bincount(codes, kept).astype(float)
        variance = rows.copy()
        for effect in finer:
            if (key := (clustering, effect.clustering)) not in self._crossings:
                self._crossings[key] = _cells(codes, effect.clustering.codes)
            cells, cluster_of_cell = self._crossings[key]
            sizes = np.bincount(cells, kept)
            variance += effect.correlation * np.bincount(cluster_of_cell, sizes * (sizes - 1))
        totals, rows, variance = (
            each[rows > 0] for each in (np.bincount(codes, standard), rows, variance)
        )
        weights, pairs = rows**2 / variance, (rows * (rows - 1) / variance).sum()
        spread = weights @ (totals / rows - np.average(totals / rows, weights=weights)) ** 2
        if not pairs or chdtrc(len(rows) - 1, spread) > (_LAX_P if is_likely else _STRICT_P):
            return []
        effective = weights.sum() ** 2 / (weights @ weights)
        correlation = (spread - len(rows) + 1) / (pairs * (1 - 1 / effective))
        dof = max(rows.sum() ** 2 / (rows @ rows) - 1, 1)
        return [_Effect(clustering, min(correlation, _HIGHEST_CORRELATION), dof)]


def _standardised(signal: Floats, kept: Mask) -> Floats:
    """Rows that are not kept get 0."""
    centred = (signal - signal[kept].mean()) * kept
    return centred / (centred[kept].std() or 1)


def _cells(first: Ints, second: Ints) -> tuple[Ints, Ints]:
    """Return each row's pair of codes as one code, and the first code of each pair."""
    cells = pair_codes(first, second)
    first_of_cell = np.empty(cells.max() + 1, int)
    first_of_cell[cells] = first
    return cells, first_of_cell


def _as_misses(effect: _Effect, below: float, above: float) -> _Effect:
    """Convert a correlation of normal errors into the correlation of misses that it implies.

    The result rises steeply with the errors' correlation, which few clusters may well understate.
    So the clusters' variance is taken at an upper confidence limit.
    """
    between = effect.correlation * effect.dof / chdtri(effect.dof, _UPPER_LIMIT)
    share = between / (between + 1 - effect.correlation)
    shocks, own = ndtri((np.arange(400) + 0.5) / 400) * np.sqrt(share), np.sqrt(1 - share)
    missed = ndtr((ndtri(below) - shocks) / own) + ndtr((ndtri(above) + shocks) / own)
    return effect._replace(correlation=missed.var() / ((below + above) * (1 - below - above)))
