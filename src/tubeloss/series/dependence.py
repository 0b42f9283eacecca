"""How errors go together across steps and series: a Gaussian copula of shared and own parts.

A series' normal scores are a sum of independent paths: one that all series share, one for each
static column's value, and one of its own. Each has a covariance across the steps, so nothing here
grows with the square of the number of series.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tubeloss.calibration.steps import spaced_count
from tubeloss.maths.checks import Floats, Ints
from tubeloss.series.groups import crossed, group_codes
from tubeloss.series.past_errors import PastErrors, Traits
from tubeloss.series.replay import SHORT_POINTS
from tubeloss.series.table import SeriesTable

# Origins are of one kind up to each of these ages, and after them up to each of these growths.
_AGES, _GROWTHS = [5, SHORT_POINTS], [0.02, 0.1, 0.25, 0.45]
# The correlation of two steps, or of two series, that is assumed without evidence.
_USUAL_CORRELATION = 0.4
# How many separate forecasts that counts for, and how many all kinds count for beside one.
_USUAL_WORTH, _POOLED_WORTH = 1.5, 5
# Loadings are measured at these quantiles of the errors' size, and half believed on this many.
_SIZE_SHARES, _FORECASTS_FOR_LOADING = [0.05, 0.35, 0.65, 0.9, 0.99], 10
# From n separate dates, the members partly learn the shared shocks that they are then tried on,
# and a short history may have had none. So shared parts grow by the first over n, and all series
# share the second over n^2 more. Both come from backtests of sums over series.
_HIDDEN_SHARE, _UNSEEN_SHARE = 4, 0.25


class Dependence(NamedTuple):
    """``correlations`` of the steps are (kinds, h, h), for the shared and own parts together.

    Each of the ``groupings`` gives every series of the table a group, the first the same for all.
    A group shares a path, with that grouping's covariance in ``shared``. A series takes those times
    its loading, which runs through ``loadings`` as its errors' size runs through ``sizes``.
    """

    correlations: Floats
    groupings: list[Ints]
    shared: Floats
    sizes: Floats
    loadings: Floats
    past: PastErrors

    @classmethod
    def fit(cls, errors: PastErrors, table: SeriesTable) -> "Dependence":
        kinds, h = kinds_of(errors.traits), errors.scores.shape[1]
        errors = errors._replace(scores=_standardised(errors, kinds))
        past = errors.take(~errors.is_excerpt)
        usual = _USUAL_CORRELATION + (1 - _USUAL_CORRELATION) * np.eye(h)
        pooled = _step_correlation(past, usual, _USUAL_WORTH)
        correlations = [
            _step_correlation(errors.take(kinds == kind), pooled, _POOLED_WORTH)
            for kind in range(len(_AGES) + len(_GROWTHS) + 1)
        ]
        groupings, (sizes, loadings) = _groupings(table), _loadings(past)
        loading = np.interp(past.traits.size, sizes, loadings)
        shared = _shared_covariances(past, groupings, loading, pooled)
        shared = _with_unseen_shocks(shared, pooled, separate_dates(past.ticks, h))
        return cls(np.array(correlations), groupings, shared, sizes, loadings, past)


def kinds_of(traits: Traits) -> Ints:
    young = np.searchsorted(_AGES, traits.age)
    return young + (young == len(_AGES)) * np.searchsorted(_GROWTHS, traits.growth)


def separate_dates(ticks: Ints, h: int) -> float:
    """Return how many forecasts without a step in common these origins are worth."""
    return 1 + spaced_count(np.diff(np.unique(ticks)), h)


def nearest_covariance(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values.clip(1e-9)) @ vectors.T


def _standardised(errors: PastErrors, kinds: Ints) -> Floats:
    """Give each kind's scores, at each step, the variance that their information implies."""
    implied, seen = (_sums(kinds, each) + 1 for each in (errors.information, errors.scores**2))
    return errors.scores * np.sqrt(implied / seen)[kinds]


def _step_correlation(past: PastErrors, prior: Floats, prior_worth: float) -> Floats:
    if len(past.series) == 0:
        return prior
    h, root = len(prior), np.sqrt(past.weight)[:, None]
    products, pairs = (each.T @ each for each in (past.scores * root, past.information * root))
    # In each series, origins less than h apart count as one.
    worth = spaced_count(np.abs(np.diff(past.ticks, prepend=-np.inf)), h)
    prior_pairs = prior_worth * past.weight.sum() / worth
    result = (products + prior_pairs * prior) / (pairs + prior_pairs)
    # Means of ranges overstate a correlation r, by about r^2 times this.
    excess = np.maximum(np.diag(result) - 1, 0).mean()
    result = 2 * result / (1 + np.sqrt(1 + 4 * excess * np.abs(result)))
    np.fill_diagonal(result, 1)
    result = nearest_covariance(result)
    return result / np.sqrt(np.outer(np.diag(result), np.diag(result)))


def _groupings(table: SeriesTable) -> list[Ints]:
    """Return all series as one group, the groups of each static column, and of them together."""
    columns = [group_codes(values) for values in table.static_values.values()]
    candidates = [*columns, *([crossed(*columns)] if len(columns) > 1 else [])]
    result = [np.zeros(len(table.ids), int)]
    for groups in candidates:
        is_known = any(groups.max() == crossed(groups, each).max() == each.max() for each in result)
        if groups.max() + 1 < len(groups) and not is_known:
            result.append(groups)
    return result


def _sums(codes: Ints, values: Floats) -> Floats:
    """Add up the rows of each code."""
    return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes))))) @ values


def _loadings(past: PastErrors) -> tuple[Floats, Floats]:
    """Large series have less noise of their own, and so follow shared shocks more closely."""
    size = past.traits.size
    sizes = np.quantile(size, _SIZE_SHARES)
    dates = crossed(past.ticks)
    others, count = (_sums(dates, each)[dates] - each for each in (past.scores, past.information))
    others /= count + 1
    nearness = np.array([np.interp(size, sizes, corner) for corner in np.eye(len(sizes))])
    products, squares = (
        nearness @ each.sum(axis=1) for each in (past.scores * others, past.information * others**2)
    )
    # A loading is a size's slope on the others' mean error, over the slope of all sizes.
    overall = max(products.sum(), 0) / (squares.sum() + 1e-9)
    doubt = _FORECASTS_FOR_LOADING * past.scores.shape[1]
    loadings = (products * overall + doubt) / (squares * overall**2 + doubt)
    return sizes, loadings.clip(0, 3)


def _shared_covariances(
    past: PastErrors, groupings: list[Ints], loading: Floats, pooled: Floats
) -> Floats:
    """Return a covariance for each grouping.

    The products of two series' errors from one date are regressed on which groups they share.
    """
    # Large series count for more, as they do in a sum.
    size = np.exp((past.traits.size - np.median(past.traits.size)).clip(-3, 3) / 2)
    root = (np.sqrt(past.weight) * size / size.mean())[:, None]
    scores = past.scores * root * loading[:, None]
    information = past.information * root * loading[:, None] ** 2

    def over_pairs(values: Floats, *groups: Ints) -> Floats:
        sums = _sums(crossed(past.ticks, *(each[past.series] for each in groups)), values)
        return sums.T @ sums - values.T @ values

    overall = information.mean(axis=1, keepdims=True)
    pairs = np.array([[over_pairs(overall, a, b).item() for a in groupings] for b in groupings])
    means = np.array(
        [over_pairs(scores, each) / (over_pairs(information, each) + 1) for each in groupings]
    )
    # As a prior, h more pairs in each grouping share nothing, and h of all series the usual.
    h, products = len(pooled), means * (np.diag(pairs)[:, None, None] + 1)
    products[0] += h * _USUAL_CORRELATION * pooled
    parts = np.tensordot(np.linalg.inv(pairs + h * np.eye(len(pairs))), products, 1)
    return np.array([nearest_covariance(part) for part in parts])


def _with_unseen_shocks(parts: Floats, pooled: Floats, dates: float) -> Floats:
    own_share = max(1 - np.diag(parts.sum(axis=0)).mean(), 0)
    result = parts * (1 + _HIDDEN_SHARE / dates * own_share)
    result[0] += _UNSEEN_SHARE / dates**2 * pooled
    return result
