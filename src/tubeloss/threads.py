"""One pool of threads for all the work.

NumPy and SciPy each bring a BLAS whose idle threads spin, and the two slow each other several
times over. So BLAS is held to one thread, and whole tasks (folds, chunks of rows) share the
cores. That also keeps results the same for any number of threads.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

import joblib
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Workers:
    count: int = 1
    pool: ThreadPoolExecutor | None = None

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Run the tasks side by side. A task must not call this again."""
        items = list(items)
        spread = self.pool.map if self.pool and len(items) > 1 else map
        return list(spread(task, items))

    def map_rows(
        self, task: Callable[[NDArray[Any]], NDArray[Any]], rows: NDArray[Any], chunk: int = 2048
    ) -> NDArray[Any]:
        """Apply ``task`` to chunks of rows and join the results."""
        parts = chunks(max(len(rows), 1), chunk)
        return np.concatenate(self.map(lambda part: task(rows[part]), parts))


def chunks(count: int, size: int) -> list[slice]:
    """Cut ``count`` positions into slices of at most ``size``."""
    return [slice(start, start + size) for start in range(0, count, size)]


def thread_count(n_jobs: int | None) -> int:
    """Resolve ``n_jobs``: -1 is every core that the CPU quota allows, and None follows OpenMP."""
    if n_jobs is None:
        return _openmp_threads()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, _usable_cores() + 1 + int(n_jobs))


@contextmanager
def start_workers(n_jobs: int | None) -> Iterator[Workers]:
    count = thread_count(n_jobs)
    with _ONE_BLAS_THREAD, ThreadPoolExecutor(count) as pool:
        yield Workers(count, pool if count > 1 else None)


def _openmp_threads() -> int:
    """Follow OMP_NUM_THREADS, which joblib's workers set, and any limit from threadpoolctl."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    most = int(asked) if asked.isdecimal() and int(asked) else _usable_cores()
    allowed = [each.num_threads for each in _libraries("openmp").lib_controllers]
    return min(most, max(allowed, default=most))


@cache
def _usable_cores() -> int:
    return int(joblib.cpu_count())


@cache
def _libraries(kind: str) -> Any:
    return ThreadpoolController().select(user_api=kind)


class _SharedBlasLimit:
    """The limit is global to the process: the first caller sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._callers == 0:
                self._limit.enter_context(_libraries("blas").limit(limits=1))
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers = max(self._callers - 1, 0)  # A fork may have come in between.
            if self._callers == 0:
                self._limit.close()

    def after_fork(self) -> None:
        """The threads that held the lock, or the limit, do not exist in a child process."""
        self._lock, self._callers = threading.Lock(), 0
        self._limit.close()


_ONE_BLAS_THREAD = _SharedBlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ONE_BLAS_THREAD.after_fork)
