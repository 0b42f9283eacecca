"""Reach a cluster, and wait on it without ever hanging."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import dask.dataframe as dd
from distributed import Client, Future, KilledWorker, LocalCluster, get_client, wait

from tubeloss.threads import thread_count

_POLL_SECONDS = 0.5
# How long a cluster may be without any worker, as while a nanny restarts one.
_PATIENCE_SECONDS = 60.0


class ClusterError(OSError):
    """Dask gave up on a task, lost its scheduler, or had no worker for a minute."""


def check_frame(frame: Any) -> None:
    if not isinstance(frame, dd.DataFrame):
        raise ValueError(f"frame must be a Dask data frame; got {type(frame).__name__}.")


@contextmanager
def connected(scheduler: str | None, workers: int | None, n_jobs: int | None) -> Iterator[Client]:
    """Connect to ``scheduler``, or start ``workers`` processes, or else use the current client."""
    if scheduler:
        with Client(scheduler, timeout=15) as client:
            yield client
        return
    if workers is None and (current := _current_client()):
        yield current
        return
    with (
        LocalCluster(
            n_workers=workers or 1,
            threads_per_worker=max(1, thread_count(n_jobs) // (workers or 1)),
            processes=workers is not None,
            host="127.0.0.1",
            protocol="tcp",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def live_workers(client: Client) -> dict[str, int]:
    """Return each worker's threads by its address. If there are none, wait a while for one."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (threads := _threads(client)):
        if time.monotonic() > deadline:
            raise ClusterError(f"The cluster has had no workers for {_PATIENCE_SECONDS:g} seconds.")
        time.sleep(_POLL_SECONDS)
    return threads


def results(client: Client, futures: list[Future]) -> list[Any]:
    """Wait for the futures. Raise as soon as one fails, or if the cluster stays without workers."""
    fetched = []
    _finish(client, futures)
    for future in futures:
        while True:  # A finished result can still be lost with its worker, and is then made again.
            with suppress(TimeoutError):
                fetched.append(future.result(_PATIENCE_SECONDS))
                break
            _finish(client, [future])
    return fetched


def _current_client() -> Client | None:
    with suppress(ValueError):
        return get_client()
    return None


def _finish(client: Client, futures: list[Future]) -> None:
    while live_workers(client):
        try:
            for future in futures:
                if future.status in ("error", "cancelled"):
                    future.result()
            if all(future.status == "finished" for future in futures):
                return
            with suppress(TimeoutError):
                wait(futures, _POLL_SECONDS)
        except (KilledWorker, CancelledError) as error:
            raise ClusterError(f"The cluster gave up on a task: {error}") from error


def _threads(client: Client) -> dict[str, int]:
    if client.status != "running":
        raise ClusterError("The connection to the scheduler was lost.")
    return dict(client.nthreads())
