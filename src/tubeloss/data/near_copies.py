"""Rows that are nearly copies of each other, such as one item listed twice."""

import numpy as np
import scipy

from tubeloss.data.folds import linked_sets, renumbered
from tubeloss.data.rows import sample_of
from tubeloss.data.schema import Schema
from tubeloss.maths.checks import Floats, Ints, Mask

_MOST_COLUMNS = 12
_PROBES = 300
_NEIGHBOURS = 32
# A near-copy is this many times closer than a row's 32nd neighbour: the first that chance does not
# explain. The fewer the columns, the closer rows come by chance.
_CLOSER = (2.5, 5, 10, 25, 100, 500)
_FEWEST_PAIRS = 6
# Their targets differ by under this share of what the next neighbours' do.
_ALIKE = 0.4
# A chain of more rows than this share is a dense region, and no set of copies.
_LARGEST_SET = 0.05


def find_near_copies(schema: Schema, encoded: Floats, y: Floats) -> Ints | None:
    """Number the rows, with one number for each set of near-copies; None if there are none.

    They count if they are more frequent than chance, and their targets are far more alike than
    those of other neighbours. Row numbers and dates are ignored, as a copy has its own.
    """
    if len(y) < 2 * _NEIGHBOURS or (points := _ranks(schema, encoded)) is None:
        return None
    tree = scipy.spatial.KDTree(points, balanced_tree=False, compact_nodes=False)
    probes = sample_of(np.arange(len(y)), _PROBES, np.random.default_rng(0))
    distance, index = tree.query(points[probes], _NEIGHBOURS + 1, eps=1.0)
    radii = (
        _radius(distance, y[index], y[probes], index[:, 1] == probes, closer) for closer in _CLOSER
    )
    if (radius := next((found for found in radii if found is not None), None)) is None:
        return None
    nearest = tree.query(points, 6, distance_upper_bound=radius + 1e-9)[1]
    rows, ranks = np.nonzero(nearest < len(y))
    sets = linked_sets(rows, nearest[rows, ranks], len(y))
    is_chain = np.bincount(sets)[sets] > _LARGEST_SET * len(y)
    return renumbered(np.where(is_chain, len(y) + np.arange(len(y)), sets))


def _radius(
    distance: Floats, neighbours: Floats, y: Floats, is_swapped: Mask, closer: float
) -> float | None:
    """Return the distance that holds the probes' near-copies, if those are real.

    ``neighbours`` holds the neighbours' targets. A probe is its own first, unless ``is_swapped``.
    """
    is_near = distance * closer < distance[:, -1:]
    found = np.flatnonzero(is_near[:, 1])
    if len(found) < _FEWEST_PAIRS:
        return None
    # How fast the neighbours' distance grows tells their dimension, and so the chance of a pair.
    growth = np.median(distance[found, -1] / (distance[found, _NEIGHBOURS // 2] + 1e-300))
    chance = _NEIGHBOURS * closer ** -(np.log(2) / np.log(max(growth, 1.01)))
    others = 1 - is_swapped[found], is_near[found].sum(axis=1)
    to_twin, to_next = (np.mean(np.abs(y[found] - neighbours[found, rank])) for rank in others)
    if len(found) < 3 * chance * len(y) or not to_twin < to_next * _ALIKE:
        return None
    usual = 2 * np.quantile(distance[:, 1:][is_near[:, 1:]], 0.9)
    return float(min(usual, np.median(distance[found, -1]) / closer))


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
    return np.nan_to_num(np.column_stack(ranks), nan=-1.0) if ranks else None
