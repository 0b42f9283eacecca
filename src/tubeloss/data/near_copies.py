"""Rows that are nearly copies of each other, such as one item listed twice."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from tubeloss.data.rows import sample_of
from tubeloss.data.schema import Schema
from tubeloss.maths.checks import Floats, Ints

_MOST_COLUMNS = 12
_PROBES = 300
_NEIGHBOURS = 32
# A near-copy is this many times closer than a row's 32nd neighbour.
_CLOSER = 10
_FEWEST_PAIRS = 6
# A chain of more rows than this share is a dense region, and no set of copies.
_LARGEST_SET = 0.05


def find_near_copies(schema: Schema, encoded: Floats, y: Floats) -> Ints | None:
    """Number the rows, with one number for each set of near-copies; None if there are none.

    They count if they are more frequent than chance, and their targets are far more alike than
    those of other neighbours. Row numbers and dates are ignored, as a copy has its own.
    """
    if len(y) < 2 * _NEIGHBOURS or (points := _ranks(schema, encoded)) is None:
        return None
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    probes = sample_of(np.arange(len(y)), _PROBES, np.random.default_rng(0))
    distance, index = tree.query(points[probes], _NEIGHBOURS + 1, eps=1.0)
    is_near = distance * _CLOSER < distance[:, -1:]
    found = np.flatnonzero(is_near[:, 1])
    if len(found) < _FEWEST_PAIRS:
        return None
    # How fast the neighbours' distance grows tells their dimension, and so the chance of a pair.
    growth = np.median(distance[found, -1] / (distance[found, _NEIGHBOURS // 2] + 1e-300))
    chance = _NEIGHBOURS * _CLOSER ** -(np.log(2) / np.log(max(growth, 1.01)))
    twin = np.where(index[found, 1] == probes[found], index[found, 0], index[found, 1])
    others = twin, index[found, is_near[found].sum(axis=1)]
    to_twin, to_next = (np.mean(np.abs(y[probes[found]] - y[other])) for other in others)
    if len(found) < 3 * chance * len(probes) or not to_twin < to_next / 2:
        return None
    radius = min(
        2 * np.quantile(distance[:, 1:][is_near[:, 1:]], 0.9),
        np.median(distance[found, -1]) / _CLOSER,
    )
    nearest = tree.query(points, 6, distance_upper_bound=radius + 1e-9)[1]
    rows, ranks = np.nonzero(nearest < len(y))
    links = coo_array((np.ones(len(rows), bool), (rows, nearest[rows, ranks])), (len(y), len(y)))
    sets = connected_components(links, directed=False)[1]
    is_chain = np.bincount(sets)[sets] > _LARGEST_SET * len(y)
    return np.asarray(pd.factorize(np.where(is_chain, len(y) + np.arange(len(y)), sets))[0])


def _ranks(schema: Schema, encoded: Floats) -> Floats | None:
    """Return the most telling columns on a scale of ranks, on which rows lie about evenly."""
    sample, columns = encoded[:: 1 + len(encoded) // 1000], []
    for column, place in zip(schema.used, schema.places, strict=True):
        values = np.unique(sample[np.isfinite(sample[:, place]), place])
        is_row_number = len(values) > 0.97 * len(sample) and column.are_whole(values)
        if (
            column.kind in ("number", "category", "duration")
            and len(values) > 1
            and not is_row_number
        ):
            columns.append((-len(values), place, values[:: 1 + len(values) // 32], values[-1]))
    ranks = [
        np.interp(encoded[:, place], np.r_[knots, last], np.linspace(0, 1, len(knots) + 1))
        for _, place, knots, last in sorted(columns, key=lambda c: c[:2])[:_MOST_COLUMNS]
    ]
    return np.nan_to_num(np.column_stack(ranks), nan=-1.0) if len(ranks) > 2 else None
