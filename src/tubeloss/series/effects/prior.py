"""What slopes to expect of a series, learned from all of them (empirical Bayes)."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored

# The usual noise counts for this many of a series' own rows.
_NOISE_ROWS = 3.0
_FEWEST_SERIES = 16
# With this many series for each regressor, the slopes' correlations are half believed.
_SERIES_PER_REGRESSOR = 0.5


class Moments(NamedTuple):
    """Each series' products of its regressors and target, which is last, and its rows' number."""

    products: Floats
    rows: Floats

    @property
    def gram(self) -> Floats:
        return self.products[:, :-1, :-1]

    @property
    def aligned(self) -> Floats:
        return self.products[:, :-1, -1]

    @property
    def total(self) -> Floats:
        return self.products[:, -1, -1]

    def take(self, series: Ints) -> "Moments":
        return Moments(self.products[series], self.rows[series])


@stored("slope_prior")
@dataclass(frozen=True)
class Prior:
    """Slopes are normal around ``mean``, which is itself normal around 0 with ``mean_variance``."""

    mean: Floats
    covariance: Floats
    mean_variance: Floats
    noise: float

    @classmethod
    def vague(cls, moments: Moments) -> "Prior":
        noise = float(np.median(moments.total / np.maximum(moments.rows, 1))) + 1e-24
        d = moments.gram.shape[1]
        return cls(np.zeros(d), np.eye(d) * noise, np.full(d, 4 * noise), noise)

    def refitted(self, all_moments: Moments, groups: Ints, rounds: int, work: float) -> "Prior":
        """Let the slopes' variances follow the evidence; useless regressors end with none."""
        prior, (count, d) = self, all_moments.aligned.shape
        moments = all_moments.take(evenly(count, max(int(work / d**3), _FEWEST_SERIES)))
        count = len(moments.rows)
        noises = prior.noises(moments)
        for done in range(rounds + 2 * (count > 10)):
            prior, own, doubt, mean_doubt = prior._solved(moments, noises)
            noises = prior._noises(moments, prior.mean + own, doubt, noises)
            least = 1e-5 * prior.noise
            shared = _variances(prior.mean**2, 1 - mean_doubt / prior.mean_variance, groups) + least
            if done < rounds:
                variance = np.diag(prior.covariance)
                known = (1 - np.einsum("ijj->ij", doubt) / variance).sum(axis=0)
                variance = _variances((own**2).sum(axis=0), known * (1 - 0.9 / count), groups)
                covariance = np.diag(variance + 0.01 * prior.mean**2 + least)
            else:
                covariance = own.T @ own / count + doubt.mean(axis=0)
                belief = count / (count + _SERIES_PER_REGRESSOR * d)
                covariance = belief * covariance + (1 - belief) * np.diag(np.diag(covariance))
            prior = Prior(prior.mean, covariance, shared, float(np.median(noises)))
        noises = noises if count == len(all_moments.rows) else prior.noises(all_moments)
        return prior._solved(all_moments, noises)[0]

    def slopes(self, moments: Moments, noises: Floats) -> Floats:
        system = moments.gram / noises[:, None, None] + np.linalg.inv(self.covariance)
        left = (moments.aligned - moments.gram @ self.mean) / noises[:, None]
        return self.mean + np.linalg.solve(system, left[..., None])[..., 0]

    def noises(self, moments: Moments) -> Floats:
        """Return the variance of what each series' regression leaves."""
        noises = (moments.total + _NOISE_ROWS * self.noise) / (moments.rows + _NOISE_ROWS)
        slopes = self.slopes(moments, noises)
        leverage = np.einsum("ijj->ij", moments.gram) * np.diag(self.covariance)
        spent = (leverage / (leverage + noises[:, None])).sum(axis=1)
        return self._left_per_row(
            moments, slopes, np.maximum(moments.rows - spent, moments.rows / 3)
        )

    def take(self, kept: Ints) -> "Prior":
        covariance = self.covariance[np.ix_(kept, kept)]
        return Prior(self.mean[kept], covariance, self.mean_variance[kept], self.noise)

    def _solved(self, moments: Moments, noises: Floats) -> tuple["Prior", Floats, Floats, Floats]:
        """Return a new mean, each series' departure from it, and the uncertainty of both."""
        gram, aligned = moments.gram / noises[:, None, None], moments.aligned / noises[:, None]
        precision = np.linalg.inv(self.covariance)
        doubt = np.linalg.inv(gram + precision)
        evidence = precision @ np.einsum("ijk,ikl->jl", doubt, gram, optimize=True)
        mean_doubt = np.linalg.inv(evidence + np.diag(1 / self.mean_variance))
        mean = mean_doubt @ precision @ np.einsum("ijk,ik->j", doubt, aligned)
        own = np.einsum("ijk,ik->ij", doubt, aligned - gram @ mean)
        return replace(self, mean=mean), own, doubt, np.diag(mean_doubt)

    def _noises(self, moments: Moments, slopes: Floats, doubt: Floats, old: Floats) -> Floats:
        spent = np.einsum("ijk,ijk->i", doubt, moments.gram) / old
        return self._left_per_row(moments, slopes, np.maximum(moments.rows - spent, 0))

    def _left_per_row(self, moments: Moments, slopes: Floats, free: Floats) -> Floats:
        return (_left(moments, slopes) + _NOISE_ROWS * self.noise) / (free + _NOISE_ROWS)


def evenly(count: int, most: int) -> Ints:
    """Return up to ``most`` of the numbers under ``count``, evenly spread."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _left(moments: Moments, slopes: Floats) -> Floats:
    fitted = np.einsum("ijk,ik->ij", moments.gram, slopes)
    left = moments.total + np.einsum("ij,ij->i", slopes, fitted - 2 * moments.aligned)
    # The products have single precision, and cannot tell a smaller remainder from none.
    return np.maximum(left, 1e-6 * moments.total)


def _variances(squares: Floats, known: Floats, groups: Ints) -> Floats:
    """MacKay's update, with each regressor's variance pulled toward that of its group."""
    known = np.maximum(known, 1e-6)
    usual = (np.bincount(groups, squares) / np.maximum(np.bincount(groups, known), 1e-9))[groups]
    own = squares / known
    belief = known / (known + 1)
    return belief * own + (1 - belief) * np.sqrt(usual * (own + 0.1 * usual) / 1.1)
