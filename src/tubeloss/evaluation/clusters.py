"""Which rows of a table may miss together: those close in time, of one group, or side by side."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tubeloss.data.codes import cluster_codes
from tubeloss.data.date_parts import UNIT_ORDER, named_parts
from tubeloss.evaluation.columns import as_numbers, is_ordered
from tubeloss.evaluation.dependence import Clustering
from tubeloss.maths.checks import Floats

_STRETCHES = (8, 32, 128, 1024)
_MOST_COLUMNS = 4
# A few groups, such as regions, are fixed. Many are a random sample, which adds uncertainty.
_FEWEST_GROUPS, _FEWEST_UNNAMED_GROUPS = 10, 30


def find_clusterings(
    columns: dict[str, pd.Series], unused: list[str], groups: list[str], entity: str | None
) -> Iterator[Clustering]:
    """Yield the ways to cluster the rows: by dates, by the ``entity`` and by columns of groups.

    The model's other categories are no clusters: their labels will come again, so errors on them
    are the model's fault. Many labels in an ``unused`` column may well be customers or batches.
    """
    for name in date_columns(columns)[:_MOST_COLUMNS]:
        yield from in_time(name, as_numbers(columns[name]))
    if calendar := calendar_columns(columns):
        days = pd.DataFrame({name: columns[name] for name in calendar}).groupby(calendar).ngroup()
        yield from in_time(" and ".join(calendar), days.to_numpy(float))
    if entity:
        yield Clustering(entity, cluster_codes(as_numbers(columns[entity])))
    for name in dict.fromkeys([*groups, *sorted_by(columns), *unused]):
        if name != entity and columns[name].dtype.kind != "M":
            values = as_numbers(columns[name])
            fewest = _FEWEST_GROUPS if name in groups else _FEWEST_UNNAMED_GROUPS
            is_measured = (np.nan_to_num(values) % 1).any()
            if not is_measured and len(pd.unique(values)) >= fewest:
                yield Clustering(name, cluster_codes(values), are_groups=True)


def in_time(name: str, days: Floats) -> Iterator[Clustering]:
    """Yield the clusterings by moment, by day, and by ever longer stretches with equal rows."""
    moments = cluster_codes(days, sort=True)
    counts = np.bincount(moments)
    yield Clustering(name, moments)
    if (np.nan_to_num(days) % 1).any():
        yield Clustering(name, cluster_codes(np.floor(days)))
    for count in _STRETCHES:
        if 2 * count <= len(counts):
            stretch = (np.cumsum(counts) - counts / 2) * count // len(days)
            yield Clustering(name, pd.factorize(stretch)[0][moments])


def date_columns(columns: dict[str, pd.Series]) -> list[str]:
    return [name for name, cells in columns.items() if cells.dtype.kind == "M"]


def calendar_columns(columns: dict[str, pd.Series]) -> list[str]:
    """Return the numbers that spell a date, from the year down."""
    numbers = [name for name, cells in columns.items() if cells.dtype.kind in "iuf"]
    # The fullest date comes last, and so names each unit that it has.
    parts = {u: name for date in sorted(named_parts(numbers), key=len) for u, name in date.items()}
    return [parts[unit] for unit in UNIT_ORDER if unit in parts]


def sorted_by(columns: dict[str, pd.Series]) -> list[str]:
    """Return the columns of labels in which each label's rows stand together."""
    found = []
    for name, cells in columns.items():
        if not is_ordered(cells):
            codes = np.nan_to_num(as_numbers(cells), nan=-1)
            runs = np.count_nonzero(np.diff(codes)) + 1
            if 1 < runs == len(pd.unique(codes)) < len(codes) / 2:
                found.append(name)
    return found
