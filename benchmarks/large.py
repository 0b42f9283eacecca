"""The large skewed table. Each method runs in a process of its own, for its peak memory."""

import json
import sys

import numpy as np
import pandas as pd

from benchmarks.processes import run_job
from benchmarks.protocol import measure, timed_bounds

ROWS = 1_000_000
SHORTEST_WIDTH = 7.15
METHODS = ["tubeloss", "tubeloss fast", "pinball bounds", "r=0.5", "mapie_cqr"]


def make_table(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 20))
    x = X.T
    centre = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    return X, centre + (0.5 + 3 * x[5]) * rng.lognormal(size=n)


def run_one(name):
    if name == "mapie_cqr":
        from benchmarks.peers import mapie_cqr as method
    else:
        from benchmarks.ours import ABLATIONS, OURS

        method = (OURS | ABLATIONS)[name]
    (X, y), (X_test, y_test) = make_table(ROWS * 4 // 5, seed=1), make_table(ROWS // 5, seed=2)
    bounds, seconds = timed_bounds(method, X, y, X_test, 0)
    result = measure(bounds, y_test)
    calm, noisy = X_test[:, 5] < 0.2, X_test[:, 5] > 0.8
    return {
        "Coverage": f"{result['coverage']:.3f}",
        "Calmest fifth": f"{measure(bounds[calm], y_test[calm])['coverage']:.3f}",
        "Noisiest fifth": f"{measure(bounds[noisy], y_test[noisy])['coverage']:.3f}",
        "Width over shortest": f"{result['width'] / SHORTEST_WIDTH:.2f}",
        "Interval score": f"{result['score']:.1f}",
        "Seconds": f"{seconds:.1f}",
    }


def run_all():
    results = pd.DataFrame({name: run_job(__name__, name) for name in METHODS}).T
    results["Peak MiB"] = results.pop("peak").map("{:.0f}".format)
    return results


if __name__ == "__main__":
    print(json.dumps(run_one(sys.argv[1])))
