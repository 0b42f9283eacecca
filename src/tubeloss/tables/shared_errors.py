"""The errors that rows share, which do not average out of their sum.

A regression on held-out errors estimates the model's bias in each part of the table, and how
uncertain that estimate is. Its residuals may still be correlated among the rows of one date, label
or entity.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import scipy

from tubeloss.data.codes import cluster_codes, pair_codes
from tubeloss.data.outliers import find_outliers, typing_errors
from tubeloss.data.rows import Rows, sample_of
from tubeloss.data.schema import Schema
from tubeloss.learners.additive import Additive, additive_basis
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.storage.records import stored
from tubeloss.tables.clusters import Clusters, clusterings, pair_sums

_MOST_ROWS, _MOST_CELLS = 40_000, 3_000_000
_MOST_FEATURES, _ROWS_PER_FEATURE = 250, 10
# A ridge penalty worth one row, which only keeps a rare label's effect finite.
_RIDGE = 1.0
# The evidence needed that a cluster's rows err alike. It is high, as every column is tried.
_LEAST_Z_SCORE = 3.5
_MOST_CLUSTERINGS = 6


class LaterPeriod(NamedTuple):
    """Rows after a forward fold's training rows, with their errors and `error_units`."""

    encoded: Floats
    errors: Floats
    units: Floats


@stored("shared_errors")
@dataclass(frozen=True)
class SharedErrors:
    """``bias`` is the regression, and ``covariance`` that of its coefficients, in `error_units`.

    Two rows in one of `fit`'s ``groups`` have the ``group_covariance``. The average row's group had
    ``group_size`` rows, which was a ``group_share`` of all. ``period_biases`` are the mean errors
    of whole later periods, as far as the rest does not explain them.
    """

    bias: Additive | None
    covariance: Floats
    clusters: list[Clusters]
    group_covariance: float = 0.0
    group_size: float = 1.0
    group_share: float = 0.0
    period_biases: Floats = field(default_factory=lambda: np.empty(0))

    def with_periods(self, periods: list[LaterPeriod]) -> "SharedErrors":
        """Keep as much of the periods' biases as the other errors do not explain."""
        biases, explained = [], []
        for X, errors, units in periods:
            shared = self.of_sums(X, X, units, np.zeros(len(X), int), 1)[1][0]
            biases.append(errors.sum() / units.sum())
            explained.append((shared + errors @ errors) / units.sum() ** 2)
        share = max(1 - np.sum(explained) / (np.sum(np.square(biases)) + 1e-300), 0)
        return replace(self, period_biases=np.array(biases) * np.sqrt(share))

    def of_sums(
        self, encoded: Floats, keyed: Floats, units: Floats, group: Ints, count: int
    ) -> tuple[Floats, Floats]:
        """Return the bias and the shared variance of each group's sum.

        ``keyed`` is ``encoded`` with a code of its own for each new label.
        """
        sums = np.zeros((count, len(self.covariance)))
        for rows in np.array_split(np.arange(len(units)), 1 + len(units) // 4096):
            features = self.bias.features(encoded[rows]) if self.bias else np.ones((len(rows), 1))
            present, place = np.unique(group[rows], return_inverse=True)
            sums[present] += (
                scipy.sparse.csr_array((units[rows], (place, np.arange(len(rows))))) @ features
            )
        variance = ((sums @ self.covariance) * sums).sum(axis=1)
        variance += sum(each.variance(keyed, units, group, count) for each in self.clusters)
        size, total, squares = (np.bincount(group, units**power, count) for power in (0, 1, 2))
        pairs = squares * (size.clip(1, self.group_size) - 1)
        variance += self.group_covariance * (pairs + total**2 * self.group_share)
        return sums @ self.bias.coefficients if self.bias else np.zeros(count), variance.clip(0)


def error_units(bands: Bands) -> Floats:
    """Return a scale for each row's error: roughly its standard deviation."""
    if bands.chance is None or bands.size is None:
        return np.ptp(bands.at_level(0.9), axis=0) / 3.3 + 1e-9 * bands.spread
    return bands.size * np.sqrt(bands.chance * (1.5 - bands.chance))


def fit_shared_errors(
    schema: Schema, encoded: Floats, y: Floats, bands: Bands, fold_groups: Ints, hidden: Ints
) -> SharedErrors:
    """Measure the shared errors of held-out rows, along all but the ``hidden`` columns."""
    rng = np.random.default_rng(0)
    categorical = np.pad(schema.categorical, (0, encoded.shape[1] - len(schema.categorical)))
    is_typo = typing_errors(y, find_outliers(encoded, y, categorical))
    index = sample_of(np.flatnonzero(~is_typo), _MOST_ROWS, rng)
    X, units, errors = encoded[index], error_units(bands)[index], (y - bands.mean)[index]
    most = min(_MOST_FEATURES, len(X) // _ROWS_PER_FEATURE, _MOST_CELLS // len(X))
    # The day of the year is left out: it copies the date until New Year, and then misleads.
    seasons = [schema.places_of(column)[-1] for column in schema.used if column.kind == "date"]
    is_shown = ~np.isin(np.arange(X.shape[1]), [*hidden, *seasons])
    basis = _basis(np.where(is_shown, X, 0), categorical, most, rng)
    # With these weights, the residuals add up to zero within every label.
    design, weight = basis.features(X), units / units.mean()
    ridge = np.diag(np.r_[1e-9, np.full(design.shape[1] - 1, _RIDGE)])
    inverse = np.linalg.inv((design.T * weight) @ design + ridge)
    coefficients = inverse @ (errors / units.mean() @ design)
    residuals = errors / units - design @ coefficients
    variance = (weight * residuals) @ (weight * residuals) / (weight @ weight)
    variance *= len(X) / max(len(X) - design.shape[1], 1)
    covariance = variance * inverse @ ((design.T * weight**2) @ design + ridge) @ inverse
    shared = SharedErrors(replace(basis, coefficients=coefficients), covariance, [])
    return _with_clusters(
        shared, schema, X, residuals, weight, variance, cluster_codes(fold_groups[index])
    )


def _basis(X: Floats, categorical: Mask, most: int, rng: np.random.Generator) -> Additive:
    """Return an additive model of at most so many features, besides its constant."""
    ones, every = np.ones(len(X)), np.arange(len(X))
    rows = Rows(X[:, :_MOST_FEATURES], ones, ones, categorical, ones < 0, ones < 0)
    basis = additive_basis(rows, every, rng)
    if len(basis.coefficients) <= most + 1:
        return basis
    return replace(
        basis,
        embedding=basis.embedding.select(every[: min(most, len(basis.embedding.role))]),
        bent=every[:0],
    )


def _with_clusters(
    shared: SharedErrors,
    schema: Schema,
    X: Floats,
    errors: Floats,
    weight: Floats,
    variance: float,
    groups: Ints,
) -> SharedErrors:
    """Add the covariance within each kind of cluster.

    The covariances are fitted together, by non-negative least squares, to the products of the
    errors of all pairs of rows.
    """
    clipped = errors.clip(*np.quantile(errors, [0.005, 0.995]))

    def z_score(codes: Ints) -> float:
        centred = clipped - clipped.mean()
        return pair_sums(codes, centred)[0] / np.sqrt(2 * pair_sums(codes, centred**2)[0] + 1e-300)

    def pairs(first: Ints, second: Ints) -> float:
        return pair_sums(pair_codes(first, second), weight)[0]

    tried = [(each, cluster_codes(each.keys_of(X))) for each in clusterings(schema, X)]
    z_scores = np.array([z_score(codes) for _, codes in tried])
    best = [i for i in np.argsort(-z_scores)[:_MOST_CLUSTERINGS] if z_scores[i] > _LEAST_Z_SCORE]
    covariances, kept = np.zeros(len(tried)), [tried[i][1] for i in best]
    if best:
        overlap = np.array([[pairs(first, second) for second in kept] for first in kept])
        root = np.linalg.cholesky(overlap + 1e-6 * np.diag(np.diag(overlap)))
        products = [pair_sums(codes, errors * weight)[0] for codes in kept]
        covariances[best] = scipy.optimize.nnls(root.T, np.linalg.solve(root, products))[0]
    if z_score(groups) > _LEAST_Z_SCORE:
        explained = sum(covariances[i] * pairs(tried[i][1], groups) for i in best)
        left = pair_sums(groups, errors * weight)[0] - explained
        sizes = np.bincount(groups)
        shared = replace(
            shared,
            group_covariance=max(float(left / pairs(groups, groups)), 0.0),
            group_size=float(sizes[groups].mean()),
            group_share=float(sizes[groups].mean() / len(groups)),
        )
    # The model's error in a label's effect does not show in held-out rows. The regression allows
    # for it in the labels that it has a feature for, and the others get a least covariance.
    assert shared.bias
    flags, clusters = np.bincount(shared.bias.embedding.source, minlength=X.shape[1]), []
    for (each, _), covariance in zip(tried, covariances.tolist(), strict=True):
        place = each.places[0]
        keys = each.keys_of(X)
        if len(each.places) == 1 and schema.categorical[place]:
            n_labels = len(np.unique(keys))
            share_left = np.mean(keys >= flags[place]) if n_labels > 2 else 0
            covariance = max(covariance, variance * share_left * n_labels / (len(X) + n_labels))
        if covariance > 0:
            distinct, counts = np.unique(keys[~np.isnan(keys)], return_counts=True)
            clusters.append(
                replace(each, covariance=float(covariance), keys=distinct, shares=counts / len(X))
            )
    return replace(shared, clusters=clusters)
