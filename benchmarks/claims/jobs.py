"""Run an experiment's trials side by side, and keep each result so that a rerun can resume."""

import itertools
import time
from functools import cache

import numpy as np
import pandas as pd
from joblib import Memory, Parallel, delayed

from benchmarks.claims.methods import make


class Lab:
    def __init__(self, data, results):
        self.data = data
        self.memory = Memory(results, verbose=0)

    def run(self, trial, **grid):
        """Return one row for each combination of the arguments, with what `trial` measured."""
        settings = [dict(zip(grid, v, strict=True)) for v in itertools.product(*grid.values())]
        print(f"{trial.__name__}: {len(settings)} trials", flush=True)
        cached = self.memory.cache(trial)
        results = Parallel(n_jobs=2)(delayed(cached)(**setting) for setting in settings)
        return pd.DataFrame([s | r for s, r in zip(settings, results, strict=True)])


@cache
def warm_up():
    """Keep imports and first-call costs out of the times."""
    X = np.random.default_rng(0).random((50, 2))
    make("Tube", 0, max_steps=2).fit(X, X[:, 0])


def timed_fit(model, X, y):
    """Return CPU time, as trials run side by side."""
    warm_up()
    start = time.process_time()
    model.fit(X, y)
    return time.process_time() - start


def spread(values, digits=2):
    """Show the mean and standard deviation over seeds."""
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


def verdict(*parts_hold):
    return "Holds" if all(parts_hold) else "In part" if any(parts_hold) else "Does not hold"
