"""Time one method on one input through Python, and print the figures as JSON."""

import json
import logging
import sys
import tempfile
import time
import warnings
from pathlib import Path

import joblib
import numpy as np

import tubeloss
from benchmarks.speed import inputs
from benchmarks.speed.methods import HORIZON, METHODS, PEERS


def timed(work, most_runs=1, budget=3.0):
    """Return the result and the median time of as many runs as the budget allows."""
    times = []
    while len(times) < most_runs and sum(times) < budget:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return result, float(np.median(times))


def saved_and_loaded(method, model, first_use):
    """Loading counts until the first answer, as some models finish it only then."""
    load = joblib.load if method in PEERS else tubeloss.load
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        model.save(path)
        return {"load": timed(lambda: first_use(load(path)), 3)[1], "bytes": path.stat().st_size}


def quality(y, bounds):
    lower, upper = np.asarray(bounds, float).T
    return {"coverage": np.mean((lower <= y) & (y <= upper)), "width": np.mean(upper - lower)}


def table_job(method, source, size):
    make = getattr(inputs, source)
    METHODS[method]().fit(*make(200, 3))  # Imports are no part of fitting.
    (X, y), (X_new, y_new) = make(size, 1), make(max(size // 5, min(size, 10_000)), 2)
    model, fit = timed(lambda: METHODS[method]().fit(X, y))
    bounds, batch = timed(lambda: model.predict_interval(X_new), 5)
    row = X_new[:1]
    return {
        "fit": fit,
        "batch": batch / len(y_new),
        "one": timed(lambda: model.predict_interval(row), 200)[1],
        **saved_and_loaded(method, model, lambda loaded: loaded.predict_interval(row)),
        **quality(y_new, bounds),
    }


def series_job(method, size):
    METHODS[method]().fit(inputs.shops(2, 3))
    table = inputs.shops(size, 1, 365 + HORIZON)
    is_past = table["ds"] < "2024"
    model, fit = timed(lambda: METHODS[method]().fit(table[is_past]))
    forecast, batch = timed(model.predict, 5)
    return {
        "fit": fit,
        "batch": batch / len(forecast),
        **saved_and_loaded(method, model, lambda loaded: loaded.predict()),
        **quality(table["y"][~is_past].to_numpy(), forecast.iloc[:, -2:]),
    }


if __name__ == "__main__":
    logging.disable(logging.INFO)  # MAPIE logs every crossed bound.
    warnings.simplefilter("ignore")
    method, source, size = *sys.argv[1:3], int(sys.argv[3])
    figures = series_job(method, size) if source == "shops" else table_job(method, source, size)
    print(json.dumps(figures))
