"""Look over a distributed table, and bring back a bounded random sample of it."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from distributed import Client

from tubeloss.data.inputs import as_fold_groups, as_frame, as_target, as_weights
from tubeloss.data.labels import labels_of
from tubeloss.data.sample import CALIBRATION_GROUP_ROWS
from tubeloss.data.timeline import Timeline
from tubeloss.distributed.cluster import results
from tubeloss.learners.plans import LARGE_TABLE
from tubeloss.maths.checks import Floats, Ints, Mask

_SAMPLE_ROWS = 400_000
_SAMPLE_CELLS = 10_000_000
# A partition with more labels than this is left to the sample: its rare ones teach nothing.
_MOST_LABELS = 1000


class Part(NamedTuple):
    """A partition's checked rows, without those of weight zero."""

    frame: pd.DataFrame
    y: Floats
    weight: Floats


@dataclass(frozen=True)
class Layout:
    """What each of the table's columns is for."""

    features: list[str]
    target: str
    weight: str | None
    groups: str | None
    by: str | None

    def check(self, partition: pd.DataFrame) -> Part:
        frame = as_frame(partition)
        if self.weight and len(frame):
            frame = frame[(frame[self.weight] != 0).fillna(True)]
        if len(frame) == 0:
            return Part(frame, np.empty(0), np.empty(0))
        if self.groups:
            as_fold_groups(frame[self.groups], len(frame))
        y, _ = as_target(frame[self.target], len(frame))
        return Part(frame, y, as_weights(self.weight and frame[self.weight], len(frame)))


class TableCounts(NamedTuple):
    """Facts about all rows that a sample would miss."""

    rows: int
    lowest: float
    labels: dict[str, Counter[str | None]]


@dataclass(frozen=True)
class Draw:
    """The random choice of rows. It is repeatable, so that shards can leave them out."""

    seed: int
    share: float
    group_shares: dict[str | None, float]

    def mask(self, frame: pd.DataFrame, number: int, by: str | None) -> Mask:
        share: Floats | float = self.share
        if by and self.group_shares:
            codes, labels = labels_of(frame[by])
            shares = np.array([self.group_shares.get(label, 0.0) for label in [*labels, None]])
            share = np.maximum(share, shares[codes])
        return self._lots(len(frame), number) < share

    def spare_mask(
        self, frame: pd.DataFrame, number: int, by: str | None, low: float, high: float
    ) -> Mask:
        """Choose the rows outside the sample whose lots lie from ``low`` up to ``high``."""
        lots = self._lots(len(frame), number)
        return (low <= lots) & (lots < high) & ~self.mask(frame, number, by)

    def _lots(self, n_rows: int, number: int) -> Floats:
        return np.random.default_rng([self.seed, number]).random(n_rows)


def count_table(client: Client, partitions: list[Any], layout: Layout) -> TableCounts:
    tasks = [dask.delayed(_count)(partition, layout) for partition in partitions]
    labels: dict[str, Counter[str | None]] = {}
    counted: list[TableCounts] = results(client, client.compute(tasks))
    for totals in counted:
        for name, counts in totals.labels.items():
            labels.setdefault(name, Counter()).update(counts)
    rows, lowest = sum(c.rows for c in counted), min(c.lowest for c in counted)
    if rows == 0:
        raise ValueError(f"The target {layout.target!r} or its table has no rows.")
    return TableCounts(rows, lowest, labels)


def plan_draw(totals: TableCounts, layout: Layout, seed: int) -> Draw:
    wanted = np.clip(_SAMPLE_CELLS / len(layout.features), 1.2 * LARGE_TABLE, _SAMPLE_ROWS)
    sizes = totals.labels.get(layout.by or "", Counter())
    each = min(CALIBRATION_GROUP_ROWS, wanted / 2 / max(len(sizes), 1))
    return Draw(
        seed, wanted / totals.rows, {label: each / size for label, size in sizes.items() if size}
    )


def gather_sample(
    client: Client, partitions: list[Any], layout: Layout, draw: Draw, meta: pd.DataFrame
) -> pd.DataFrame:
    tasks = [dask.delayed(_drawn)(part, i, layout, draw) for i, part in enumerate(partitions)]
    pieces = [piece for piece in results(client, client.compute(tasks)) if len(piece)]
    # Joining partitions whose categories differ would turn coded ones into numbers.
    categories = as_frame(meta).select_dtypes("category").columns
    sample = pd.concat([piece.astype(dict.fromkeys(categories, object)) for piece in pieces])
    return sample.astype(dict.fromkeys(categories, "category")).reset_index(drop=True)


def latest_dates(
    client: Client, partitions: list[Any], layout: Layout, timeline: Timeline
) -> pd.Series:
    """Return the latest time in each partition."""
    tasks = [
        dask.delayed(partial(_latest, layout=layout, timeline=timeline))(part)
        for part in partitions
    ]
    return pd.Series(np.array(results(client, client.compute(tasks)))).pipe(
        pd.to_datetime, unit="s"
    )


def _latest(partition: pd.DataFrame, layout: Layout, timeline: Timeline) -> float:
    """Return seconds since 1970 on the model's wall clock, or NaN."""
    dates = timeline.dates(layout.check(partition).frame)
    return float(pd.Series(timeline.column.measure(dates)[0]).max()) if len(dates) else np.nan


def group_keys(cells: pd.Series) -> Ints:
    """Hash the labels, which are the same in every partition, whatever its type or categories."""
    codes, labels = labels_of(cells)
    return pd.util.hash_array(np.array(labels, object))[codes]


def _count(partition: pd.DataFrame, layout: Layout) -> TableCounts:
    frame, y, _ = layout.check(partition)
    labels = {}
    for name, cells in frame.items() if len(frame) else []:
        if (cells.dtype.kind in "OU" or name == layout.by) and cells.nunique() <= _MOST_LABELS:
            codes, found = labels_of(cells)
            labels[name] = Counter(dict(zip([None, *found], np.bincount(codes + 1), strict=True)))
    return TableCounts(len(y), y.min(initial=np.inf), labels)


def _drawn(partition: pd.DataFrame, number: int, layout: Layout, draw: Draw) -> pd.DataFrame:
    frame = layout.check(partition).frame
    return frame[draw.mask(frame, number, layout.by)]
