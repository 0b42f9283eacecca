"""The tables, how they are split, and what is measured on each split."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

LEVEL = 0.9
THREADS = 2
TARGETS = {
    "abalone": "rings",
    "california": "median_house_value",
    "insurance": "charges",
    "mpg": "mpg",
    "taxis": "tip",
}
DATES = {"taxis": ["pickup"]}


def read_tables(folder: Path):
    """Yield (name, features, target) for each CSV file; the target defaults to `target`."""
    for path in sorted(folder.glob("*.csv")):
        table = pd.read_csv(path, parse_dates=DATES.get(path.stem, False))
        target = table.pop(TARGETS.get(path.stem, "target"))
        yield path.stem, table, target.to_numpy(float)


def splits(X, y):
    """Yield (seed, X, y, X_test, y_test): 80/20, three seeds under 5,000 rows, else one."""
    for seed in range(3 if len(y) < 5000 else 1):
        order = np.random.default_rng(seed).permutation(len(y))
        train, test = np.split(order, [int(0.8 * len(y))])
        yield seed, X.iloc[train], y[train], X.iloc[test], y[test]


def timed_bounds(method, X, y, X_test, seed):
    start = time.perf_counter()
    bounds = method(X, y, X_test, seed)
    seconds = time.perf_counter() - start
    return (np.maximum(bounds, 0) if y.min() >= 0 else bounds), seconds
