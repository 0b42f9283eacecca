"""One machine's part in LightGBM's data-parallel training, in a process of its own.

When a peer dies, LightGBM can spin on the closed socket forever, and a thread cannot be stopped.
A process can: this one ends as soon as its parent closes its input, or dies.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np

from tubeloss.data.outliers import find_outliers
from tubeloss.learners.objectives import Huber
from tubeloss.learners.trees.library import Job, new_booster, train, trees_of
from tubeloss.maths.checks import Floats

_POLL_SECONDS = 0.2


class Piece(NamedTuple):
    """Rows in a job's columns, with the targets that the trees are to fit."""

    X: Floats
    y: Floats
    weight: Floats

    def split(self, n_workers: int) -> list["Piece"]:
        return [
            Piece._make(part[worker::n_workers].copy() for part in self)
            for worker in range(n_workers)
        ]


class ShardError(RuntimeError):
    """The training process failed, often because a peer had."""


def train_shard(
    job: Job, pieces: list[Piece], threads: int, is_cancelled: Callable[[], bool]
) -> str:
    """Return the trees, which are the same on every machine."""
    # -P keeps a stray module in the working folder from standing in for a library.
    command = [sys.executable, "-P", "-m", __name__]
    with TemporaryFile() as output, TemporaryFile() as errors:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=errors)
        assert process.stdin
        try:
            with suppress(BrokenPipeError):  # Its messages below say why it has ended.
                count = sum(len(piece.y) for piece in pieces)
                for message in [(job, threads, count, pieces[0].X.shape[1]), *pieces, None]:
                    pickle.dump(message, process.stdin, protocol=5)
                process.stdin.flush()
            while process.poll() is None and not is_cancelled():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
        finally:
            process.kill()
            with suppress(BrokenPipeError):
                process.stdin.close()
        output.seek(0)
        errors.seek(0)
        if process.wait():
            last_line = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise ShardError(f"LightGBM ended with status {process.returncode}. {last_line}")
        return output.read().decode()


def _serve() -> None:
    job, threads, count, width = pickle.load(sys.stdin.buffer)
    rows, end = Piece(np.empty((count, width), np.float32), *np.empty((2, count))), 0
    while piece := pickle.load(sys.stdin.buffer):
        start, end = end, end + len(piece.y)
        for whole, part in zip(rows, piece, strict=True):
            whole[start:end] = part
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # LightGBM prints to standard output, which must carry the trees alone.
    result = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    is_outlier = find_outliers(rows.X, rows.y, job.select(job.categorical[None])[0])
    objective = Huber(rows.y, rows.weight, rows.weight * ~is_outlier)
    booster = new_booster(job, job.dataset(rows.X, threads), None, threads)
    with result:
        result.write(trees_of(train(job, booster, objective, np.arange(count))).encode())


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    _serve()
