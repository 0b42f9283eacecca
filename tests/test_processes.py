"""Thread limits that a process is given, and forks."""

import os
import subprocess
import sys

import joblib
import pytest
from threadpoolctl import threadpool_limits

from tubeloss.threads import thread_count

FORK = """
import os, signal, threading, numpy as np
from tubeloss import TubeRegressor, threads
from tubeloss.caching import cached_property

class Slow:
    @cached_property
    def value(self):
        return self is not first or has_begun.set() or may_end.wait()

def hold_every_lock():
    with threads.start_workers(2), threads._ONE_BLAS_THREAD._lock:
        first.value

X = np.random.default_rng(0).normal(size=(200, 2))
model = TubeRegressor(preset="fast").fit(X, X[:, 0])
first, has_begun, may_end = Slow(), threading.Event(), threading.Event()
threading.Thread(target=hold_every_lock).start()
has_begun.wait()
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(int(not (Slow().value and model.predict_interval(X).shape == (200, 2))))
may_end.set()
assert os.waitpid(child, 0)[1] == 0
"""


def test_openmp_limits_are_followed_unless_n_jobs_is_given(monkeypatch, house_model):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(1):
        assert thread_count(None) == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert [thread_count(n_jobs) for n_jobs in (None, 3, -1)] == [1, 3, joblib.cpu_count()]


def test_a_joblib_worker_takes_its_share_of_the_cores():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(thread_count)(None)]) == [1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows cannot fork.")
def test_a_fork_while_another_thread_predicts():
    subprocess.run([sys.executable, "-c", FORK], check=True)
