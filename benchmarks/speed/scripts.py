"""What the commands are timed against: short scripts with pandas, a peer and joblib."""

import json
import logging
import sys
import time
from pathlib import Path

import joblib
import pandas as pd

from benchmarks.speed import inputs
from benchmarks.speed.methods import PEERS


def read(path):
    return pd.read_parquet(path) if path.endswith(".parquet") else pd.read_csv(path)


def write_inputs(source, size):
    """Write the files that the commands read, into the working folder."""
    if source == "shops":
        inputs.shops(int(size), 1).to_csv("train.csv", index=False)
        return
    for name, seed in [("train", 1), ("new", 2)]:
        table = pd.concat(getattr(inputs, source)(int(size), seed), axis=1)
        table.to_csv(f"{name}.csv", index=False)
    table.to_parquet("new.parquet")


def fit(peer):
    X = read("train.csv")
    y = X.pop("y")
    PEERS[peer]().fit(X, y).save("peer.joblib")


def predicted(path):
    table = read(path)
    table[["lower", "upper"]] = joblib.load("peer.joblib").predict_interval(table.drop(columns="y"))
    return table


def predict(path):
    table = predicted(path)
    if path.endswith(".parquet"):
        table.to_parquet("out.parquet")
    else:
        table.to_csv("out.csv", index=False)


def evaluate():
    table = predicted("new.csv")
    print(table["y"].between(table["lower"], table["upper"]).mean())


def forecast(peer):
    table = pd.read_csv("train.csv", parse_dates=["ds"])
    PEERS[peer]().fit(table).predict().to_csv("out.csv", index=False)


def time_reading():
    """Print the best of three times for pandas, and for our reader with every column typed."""
    from tubeloss.cli.inputs import whole_table
    from tubeloss.cli.source import Source

    def ours():
        with whole_table(Source(Path("train.csv"))) as reader:
            return [reader.infer(name) for name in reader.names]

    def seconds(work):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    readers = [ours, lambda: read("train.csv")]
    print(json.dumps([min(seconds(work) for _ in range(3)) for work in readers]))


if __name__ == "__main__":
    logging.disable(logging.INFO)  # MAPIE logs every crossed bound.
    jobs = [write_inputs, fit, predict, evaluate, forecast, time_reading]
    {job.__name__: job for job in jobs}[sys.argv[1]](*sys.argv[2:])
