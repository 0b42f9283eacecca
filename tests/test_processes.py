"""Thread limits that a process is given, forks, and a missing PyTorch."""

import os
import subprocess
import sys

import joblib
import pytest
from threadpoolctl import threadpool_limits

from tubeloss.threads import thread_count

HIDE_TORCH = """
import sys
class NoTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, NoTorch())
"""
FIT_EACH = """
import tubeloss
X, y = [[i] for i in range(20)], [i % 7 for i in range(20)]
for name in ["TubeRegressor", "KernelTubeRegressor", "NeuralTubeRegressor"]:
    getattr(tubeloss, name)().fit(X, y)
    print(name)
"""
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
print(f"child:{os.waitpid(child, 0)[1]}")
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


@pytest.fixture(scope="module")
def fresh_process():
    """One new interpreter serves both tests, as its imports take longer than they do."""
    script = HIDE_TORCH + (FORK if hasattr(os, "fork") else "") + FIT_EACH
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows cannot fork.")
def test_a_fork_while_another_thread_predicts(fresh_process):
    assert "child:0" in fresh_process.stdout.split(), fresh_process.stderr


def test_without_torch_only_the_network_fails_and_says_what_to_install(fresh_process):
    assert fresh_process.stdout.split()[-2:] == ["TubeRegressor", "KernelTubeRegressor"]
    assert fresh_process.stderr.endswith('pip install ".[torch]"\n')
