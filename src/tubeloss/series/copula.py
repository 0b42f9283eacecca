"""Draw normal scores for the steps of many series, which go together as their errors have."""

from functools import cache, lru_cache

import numpy as np

from tubeloss.maths.checks import Floats, Ints
from tubeloss.series.dependence import Dependence, kinds_of, nearest_covariance, separate_dates
from tubeloss.series.past_errors import PastErrors, Traits

# Each source of chance has a stream of random numbers for each group or series.
_DOUBT, _REPLAYED, _OWN, _SHARED = range(4)
# Past errors as they were count for half once there are this many more dates than series.
_SPARE_DATES = 5
# Values of the shared paths that are kept for the next series.
_KEPT_VALUES = 5_000_000


class Copula:
    """For forecasts of these ``series`` of the table, from these ``ticks``.

    ``bias`` is an error that all their steps may share, in deviations. A series' scores depend on
    the seed, and not on which others are drawn with it.
    """

    def __init__(
        self,
        dependence: Dependence,
        series: Ints,
        ticks: Ints,
        traits: Traits,
        bias: float,
        n_paths: int,
        seed: int,
    ) -> None:
        self._dependence, self._series = dependence, series
        self._n_paths, self._seed = n_paths, seed
        self._h = dependence.correlations.shape[1]
        self._lags = ticks.max() - ticks
        self._kinds = kinds_of(traits)
        # Rounded, so that many series can use one matrix.
        self._loadings = np.interp(traits.size, dependence.sizes, dependence.loadings).round(1)
        self._own_root = cache(self._root_of_own_part)
        self._kept_path = lru_cache(_KEPT_VALUES // (n_paths * self._h) + 2)(self._shared_path)
        shared = [dependence.shared[0] + bias**2, *dependence.shared[1:]]
        # Lower triangular, so that a step takes the shocks of its own date and of earlier ones.
        self._shared_roots, self._shared = np.linalg.cholesky(shared), np.sum(shared, axis=0)
        # Few dates leave it in doubt how large the shared shocks are, as in Student's t.
        freedom = separate_dates(dependence.past.ticks, self._h) + 2
        self._doubt = freedom / self._stream(_DOUBT).chisquare(freedom, (n_paths, 1))
        self._trust, self._replayed = _replayed(dependence.past, series, self._lags)
        self._replayed_weights = self._normal(len(self._replayed), _REPLAYED)

    def scores(self, rows: Ints) -> Floats:
        """Return standard normal scores for these of the forecasts, (paths, rows, h)."""
        result = np.empty((self._n_paths, len(rows), self._h))
        for place, row in enumerate(rows):
            series, loading = self._series[row], self._loadings[row]
            shared = sum(
                self._kept_path(part, groups[series], self._lags[row])
                for part, groups in enumerate(self._dependence.groupings)
            )
            root = self._own_root(self._kinds[row], loading)
            own = self._normal(self._h, _OWN, series) @ root.T
            variance = loading**2 * self._doubt * np.diag(self._shared) + (root**2).sum(axis=1)
            result[:, place] = (loading * np.sqrt(self._doubt) * shared + own) / np.sqrt(variance)
        if self._trust:
            replayed = np.tensordot(self._replayed_weights, self._replayed[:, rows], 1)
            result = np.sqrt(1 - self._trust) * result + np.sqrt(self._trust) * replayed
        return result

    def _shared_path(self, part: int, group: int, lag: int) -> Floats:
        """A shock belongs to a date, so a series that ends earlier meets it at a later step."""
        blocks, skipped = divmod(lag, self._h)
        shocks = self._normal(self._h, _SHARED + part, group, blocks)
        if skipped:
            earlier = self._normal(self._h, _SHARED + part, group, blocks + 1)
            shocks = np.hstack([earlier[:, -skipped:], shocks[:, :-skipped]])
        return shocks @ self._shared_roots[part].T

    def _root_of_own_part(self, kind: int, loading: float) -> Floats:
        left = self._dependence.correlations[kind] - loading**2 * self._shared
        return np.linalg.cholesky(nearest_covariance(left))

    def _normal(self, count: int, *key: int) -> Floats:
        return self._stream(*key).standard_normal((self._n_paths, count))

    def _stream(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=key))


def _replayed(past: PastErrors, series: Ints, lags: Ints) -> tuple[float, Floats]:
    """Return how far to trust the series' past errors as they were, and those, (dates, series, h).

    Their sum with random normal weights has all their correlations, such as that of just two
    series. That takes more dates than series, on each of which every series was forecast.
    """
    h = past.scores.shape[1]
    # A step without a value has a score of 0.
    past = past.take(np.isin(past.series, series) & (np.abs(past.scores) > 1e-9).all(axis=1))
    dates, counts = np.unique(past.ticks, return_counts=True)
    dates = dates[counts == len(series)]
    if len(dates) < 2 or lags.any():
        return 0.0, np.empty((0, len(series), h))
    past = past.take(np.isin(past.ticks, dates))
    scores, information = (
        each.reshape(len(series), len(dates), h).swapaxes(0, 1)
        for each in (past.scores * np.sqrt(past.weight)[:, None], past.information)
    )
    worth = separate_dates(dates, h)
    trust = worth / (worth + len(series) + _SPARE_DATES) * information.mean(axis=(0, 2)).min() ** 2
    return float(trust), scores / np.linalg.norm(scores, axis=0)
