"""The cost of an ensemble and of a large kernel fit."""

import tracemalloc

import pandas as pd

from benchmarks.claims.jobs import spread, timed_fit
from benchmarks.claims.methods import make
from benchmarks.large import make_table


def ensemble_cost(table, seed, folder):
    X = pd.read_csv(folder / f"{table}.csv")
    y = X.pop("target")
    one, five = (timed_fit(make("Tube", seed, n_members=n, n_jobs=2), X, y) for n in (1, 5))
    return five / one


def large_kernel_fit():
    X, y = make_table(100_000, seed=0)
    tracemalloc.start()
    seconds = timed_fit(make("kernel Tube", 0, n_jobs=2), X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 2**30


def describe_costs(lab):
    ratios = {
        table: [
            lab.memory.cache(ensemble_cost)(table, seed, lab.data / "tabular") for seed in range(3)
        ]
        for table in ("concrete", "kin8nm")
    }
    seconds, peak = lab.memory.cache(large_kernel_fit)()
    shown = " and ".join(
        f"{spread(values, 1)} times as long on {t}" for t, values in ratios.items()
    )
    return (
        f"- Against one network, five members take {shown}.\n"
        f"- The kernel machine fits 100,000 rows of 20 features in {seconds:.0f} CPU seconds, "
        f"and allocates {peak:.1f} GiB at its peak."
    )
