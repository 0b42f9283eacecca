"""Intervals at 99% from fits at 90%, against a quantile forest, for docs/benchmarks/tables.md."""

import argparse
import warnings
from pathlib import Path

import pandas as pd
from quantile_forest import RandomForestQuantileRegressor

from benchmarks.pages import fill, geometric_mean, markdown
from benchmarks.peers import as_numbers
from benchmarks.protocol import LEVEL, THREADS, measure, read_tables, splits
from tubeloss import TubeRegressor

HIGH = 0.99


def compare(X, y):
    _, X, y, X_test, y_test = next(splits(X.drop(columns="pickup", errors="ignore"), y))
    X, y, X_test, y_test = X[:12_000], y[:12_000], X_test[:4000], y_test[:4000]
    model = TubeRegressor(LEVEL, n_jobs=THREADS, random_state=0).fit(X, y)
    ours = measure(model.predict_interval(X_test, HIGH), y_test, HIGH)
    X, X_test = as_numbers(X, X_test)
    forest = RandomForestQuantileRegressor(
        min_samples_leaf=3, max_features=0.5, n_jobs=THREADS, random_state=0
    )
    peer = measure(forest.fit(X, y).predict(X_test, [(1 - HIGH) / 2, (1 + HIGH) / 2]), y_test, HIGH)
    return {
        "Coverage": ours["coverage"],
        "The forest's": peer["coverage"],
        "Score over the forest's": ours["score"] / peer["score"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds tabular/ and everyday/")
    warnings.simplefilter("ignore", UserWarning)
    data = parser.parse_args().data
    tables = [*read_tables(data / "tabular"), *read_tables(data / "everyday")]
    results = pd.DataFrame({name: compare(X, y) for name, X, y in tables}).T
    results.loc["Mean"] = [*results.mean().iloc[:-1], geometric_mean(results.iloc[:, -1])]
    fill("tables.md", "high level", markdown(results.map("{:.3f}".format)))


if __name__ == "__main__":
    main()
