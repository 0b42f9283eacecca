"""Spare rows on a cluster. A shard is a random part of every partition, however those are sorted.

The workers read and encode its pieces side by side, and one of them then learns from it. These
are ordinary tasks, which Dask runs again if it loses a worker.
"""

import logging
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from distributed import Client, get_worker

from tubeloss.data.fingerprint import Fingerprint
from tubeloss.data.rows import Rows
from tubeloss.data.spare import Piece, Shard, SpareEncoder, SpareRows, learn_shard
from tubeloss.distributed.cluster import results
from tubeloss.distributed.survey import Draw, Layout, group_keys
from tubeloss.maths.checks import Ints
from tubeloss.threads import Workers, start_workers, thread_count

logger = logging.getLogger(__name__)


class Table(NamedTuple):
    """A distributed table, and the sample that was ``drawn`` from it."""

    client: Client
    partitions: list[Any]
    n_rows: int
    layout: Layout
    draw: Draw
    drawn: pd.DataFrame


@dataclass
class ClusterRows(SpareRows):
    table: Table
    n_jobs: int | None
    # Whoever asks for a cluster wants all rows used, however little weight the trees have.
    least_weight = 0.0

    def shards(self, training: Ints) -> Iterator[Shard]:
        table = self.table
        groups = group_keys(table.drawn[table.layout.groups]) if table.layout.groups else None
        encoder = dask.delayed(self._encoder(training, groups), traverse=False)
        n_spare = table.n_rows - len(table.drawn)
        ends = np.interp([0, *self._shard_ends(n_spare)], [0, n_spare], [table.draw.share, 1])
        for number, span in enumerate(pairwise(ends)):
            pieces = [
                dask.delayed(_piece)(partition, i, table.layout, table.draw, span, encoder)
                for i, partition in enumerate(table.partitions)
            ]
            yield partial(self._run, number, pieces)

    def _run(self, number: int, pieces: list[Any], learn: Callable[..., Any], _: Workers) -> Any:
        logger.info("Learning from shard %d on the cluster", number + 1)
        client = self.table.client
        task = dask.delayed(_learn)(dask.delayed(learn, traverse=False), pieces, self.n_jobs)
        with warnings.catch_warnings():
            # The model travels in the graph, because scattered data is lost with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            future = client.compute(task)
        ((result, self._fingerprints[number]),) = results(client, [future])
        return result


def _piece(
    partition: pd.DataFrame,
    number: int,
    layout: Layout,
    draw: Draw,
    span: tuple[float, float],
    encoder: SpareEncoder,
) -> Piece:
    frame, y, weight = layout.check(partition)
    chosen = draw.spare_mask(frame, number, layout.by, *span)
    groups = group_keys(frame[layout.groups][chosen]) if layout.groups else None
    return encoder.encode(frame[chosen], y[chosen], weight[chosen], groups)


def _learn(
    learn: Callable[[Rows, Workers], Any], pieces: list[Piece], n_jobs: int | None
) -> tuple[Any, Fingerprint | None]:
    with start_workers(min(thread_count(n_jobs), get_worker().state.nthreads)) as workers:
        return learn_shard(learn, pieces, workers)
