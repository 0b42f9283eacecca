"""Clusters of rows that may err together: those of one day, one label or one entity."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pandas as pd

from tubeloss.data.codes import cluster_codes, pair_codes
from tubeloss.data.columns import DAY
from tubeloss.data.groups import combined_keys
from tubeloss.data.schema import Schema
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored

_MOST_COLUMNS = 60
_DAYS = (1, 7, 28)


@stored("clusters")
@dataclass(frozen=True)
class Clusters:
    """One way to cluster rows: by equal values at ``places``, or in bins of ``width``.

    The errors of two rows in one cluster have this ``covariance``, in `error_units`. ``keys`` are
    the clusters that held-out rows fell in, sorted, and ``shares`` their shares of those rows.
    """

    places: Ints
    start: float = 0.0
    width: float = 0.0
    covariance: float = 0.0
    keys: Floats = field(default_factory=lambda: np.zeros(1))
    shares: Floats = field(default_factory=lambda: np.zeros(1))

    def keys_of(self, encoded: Floats) -> Floats:
        keys = combined_keys(encoded, self.places)
        # Single precision may put midnight a little before itself.
        return np.floor((keys - self.start) / self.width + 1e-3) if self.width else keys

    def variance(self, encoded: Floats, units: Floats, group: Ints, count: int) -> Floats:
        """Return what these clusters add to the variance of each group's sum.

        The estimated bias already holds the errors of the held-out rows' clusters, and that part
        cancels.
        """
        keys = self.keys_of(encoded)
        place = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        shares = np.where(self.keys[place] == keys, self.shares[place], 0)
        total, known = (np.bincount(group, each, count) for each in (units, units * shares))
        pairs = pair_sums(cluster_codes(keys), units, group, count)
        return self.covariance * (pairs - 2 * total * known + total**2 * (self.shares**2).sum())


def clusterings(schema: Schema, X: Floats) -> Iterator[Clusters]:
    """Yield clusters by day, week and month, by each column with repeated values, and by pairs.

    The pairs are of adjacent columns, which finds a date that is given as a month and a day.
    """
    repeated = []
    for column, place in list(zip(schema.used, schema.places, strict=True))[:_MOST_COLUMNS]:
        if column.kind == "date":
            start = -column.centre / column.spread
            for days in _DAYS:
                yield Clusters(np.array([place]), start, days * DAY / column.spread)
        elif column.kind != "text" and 1 < len(pd.unique(X[:, place])) < 0.9 * len(X):
            repeated.append(place)
            yield Clusters(np.array([place]))
    yield from (Clusters(np.array(pair)) for pair in pairwise(repeated))


def pair_sums(codes: Ints, values: Floats, group: Ints | None = None, count: int = 1) -> Floats:
    """Sum ``values[i] * values[j]`` over the pairs of rows that share a code, in each group."""
    cells = codes if group is None else pair_codes(codes, group)
    products = values * (np.bincount(cells, values)[cells] - values)
    return (
        products.sum(keepdims=True) if group is None else np.bincount(group, products, count) * 1.0
    )
