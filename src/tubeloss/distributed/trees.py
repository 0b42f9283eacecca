"""The centre's trees, trained on every row by LightGBM's data-parallel learner."""

import logging
import socket
import warnings
from dataclasses import dataclass, field
from operator import getitem
from typing import Any
from urllib.parse import urlparse

import dask
import numpy as np
import pandas as pd
from distributed import Client, get_worker, secede

from tubeloss.data.fingerprint import Fingerprint, hash_rows
from tubeloss.data.rows import Rows
from tubeloss.data.sample import Sample
from tubeloss.data.schema import Schema
from tubeloss.data.target import Target
from tubeloss.distributed.cluster import ClusterError, WorkerLost, finish, live_workers, results
from tubeloss.distributed.survey import Draw, Layout, group_keys
from tubeloss.learners.centre.log_transform import LogTransform
from tubeloss.learners.target_encoding import TargetEncoding
from tubeloss.learners.trees import Job
from tubeloss.learners.trees.shard import Piece, ShardError, train_shard
from tubeloss.maths.checks import Ints

logger = logging.getLogger(__name__)

_ATTEMPTS = 3
_SOCKET_MINUTES = 5


@dataclass(frozen=True)
class _Encoding:
    """How a worker turns a partition into training rows."""

    layout: Layout
    draw: Draw
    schema: Schema
    target: Target
    target_encoding: TargetEncoding | None
    transform: LogTransform
    start: float
    job: Job
    mean_weight: float
    # Hashes of the rows and groups that are held out, which must not be trained on anywhere.
    held_keys: Ints

    def split_rows(self, partition: pd.DataFrame, number: int, n_workers: int) -> list[Any]:
        """Return a piece for each worker, and last the partition's fingerprint.

        LightGBM takes each feature's bins from one worker's rows, so every worker must hold a
        fair share of every partition, however the table is sorted.
        """
        frame, y, weight = self.layout.check(partition)
        X, y = self.schema.encode(frame, warn=False), self.target.standardise(y)
        hashes = hash_rows(X, y)[1]
        is_held = pd.Index(hashes).isin(self.held_keys)
        if self.layout.groups:
            is_held |= pd.Index(group_keys(frame[self.layout.groups])).isin(self.held_keys)
        kept = ~(is_held | self.draw.mask(frame, number, self.layout.by))
        X = self.job.select(
            self.target_encoding.apply(X[kept]) if self.target_encoding else X[kept]
        )
        pieces = Piece(
            X, self.transform.forward(y[kept]) - self.start, weight[kept] / self.mean_weight
        ).split(n_workers)
        return [*pieces, Fingerprint.of(hashes) if len(hashes) else None]


@dataclass
class ClusterTrees:
    """``drawn`` is the sample that the client holds. Its training rows join all the others."""

    client: Client
    partitions: list[Any]
    layout: Layout
    draw: Draw
    drawn: pd.DataFrame
    n_jobs: int | None
    fingerprints: list[Fingerprint] = field(default_factory=list)

    def train(
        self,
        sample: Sample,
        target_encoding: TargetEncoding | None,
        rows: Rows,
        transform: LogTransform,
        start: float,
        job: Job,
        train: Ints,
    ) -> str:
        logger.info("Training the trees on the cluster")
        layout, schema, target = self.layout, sample.schema, sample.target
        mean_weight = float(self.layout.check(self.drawn).weight[sample.positions].mean())
        held = self._held_keys(schema, target, sample.positions[train])
        encoding = _Encoding(
            layout,
            self.draw,
            schema,
            target,
            target_encoding,
            transform,
            start,
            job,
            mean_weight,
            held,
        )
        own = Piece(
            job.select(rows.X[train]), transform.forward(rows.y[train]) - start, rows.weight[train]
        )
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return self._attempt(encoding, own)
            except (WorkerLost, ShardError) as error:
                failure = error
                if attempt < _ATTEMPTS:
                    warnings.warn(f"{error} Training starts again.", RuntimeWarning, stacklevel=1)
        raise ClusterError(f"Training failed {_ATTEMPTS} times. The last cause: {failure}")

    def _held_keys(self, schema: Schema, target: Target, training: Ints) -> Ints:
        y = target.standardise(self.layout.check(self.drawn).y)
        keys = [hash_rows(schema.encode(self.drawn, warn=False), y)[1]]
        keys += [group_keys(self.drawn[self.layout.groups])] if self.layout.groups else []
        # A key on both sides is no copy, but one of a few cases that come again and again.
        return np.concatenate([np.setdiff1d(kind, kind[training]) for kind in keys])

    def _attempt(self, encoding: _Encoding, own: Piece) -> str:
        client, workers = self.client, live_workers(self.client)
        shared, n_workers = dask.delayed(encoding, traverse=False), len(workers)
        splits = [
            dask.delayed(_Encoding.split_rows)(shared, part, i, n_workers)
            for i, part in enumerate(self.partitions)
        ]
        futures = client.compute(
            [dask.delayed(getitem)(split, i) for split in splits for i in range(n_workers + 1)]
        )
        shards = []
        try:
            # All pieces first: a worker that waits for its peers must have nothing else to do.
            finish(client, futures, workers)
            prints = results(client, futures[n_workers :: n_workers + 1], workers)
            self.fingerprints = list(filter(None, prints))
            jobs = _networked(client, encoding.job, list(workers))
            for worker, (address, piece) in enumerate(
                zip(workers, own.split(n_workers), strict=True)
            ):
                sent = client.scatter([piece], workers=[address], hash=False, timeout=30)
                pieces = [*sent, *futures[worker :: n_workers + 1]]
                threads = (
                    workers[address]
                    if (self.n_jobs or -1) < 0
                    else min(workers[address], self.n_jobs or 1)
                )
                arguments = jobs[worker], pieces, threads
                shards.append(client.submit(_shard, *arguments, workers=[address], pure=False))
            return str(results(client, shards, workers)[0])
        except OSError as error:  # A lost worker can also show as a closed connection.
            if isinstance(error, ClusterError) or set(workers) <= set(live_workers(client)):
                raise
            raise WorkerLost(f"A worker was lost ({error}).") from error
        finally:
            for future in [*shards, *futures]:
                future.release()


def _networked(client: Client, job: Job, addresses: list[str]) -> list[Job]:
    if len(addresses) == 1:
        return [job]
    ports = client.run(_free_port, workers=addresses)
    hosts = [socket.gethostbyname(str(urlparse(address).hostname)) for address in addresses]
    machines = ",".join(f"{host}:{ports[a]}" for host, a in zip(hosts, addresses, strict=True))
    network = {"tree_learner": "data", "pre_partition": True, "time_out": _SOCKET_MINUTES}
    network |= {"machines": machines, "num_machines": len(addresses)}
    return [
        job._replace(params=job.params | network | {"local_listen_port": ports[address]})
        for address in addresses
    ]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def _shard(job: Job, pieces: list[Piece], threads: int) -> str:
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    secede()  # Waiting for peers must not hold a slot that another fit's shard needs.
    return train_shard(job, pieces, threads, lambda: task.state == "cancelled")
