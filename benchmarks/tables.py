"""Run tubeloss and six peers on the tables, and write docs/benchmarks/tables.md."""

import argparse
import logging
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import large
from benchmarks.ours import ABLATIONS, OURS
from benchmarks.pages import fill, geometric_mean, machine, markdown
from benchmarks.peers import PEERS
from benchmarks.protocol import measure, read_tables, splits, timed_bounds, unseen_tables
from tubeloss.metrics import coverage_by_width

METHODS = OURS | ABLATIONS | PEERS
PAGE = "tables.md"
FIFTHS = list(range(5))


def run(tables):
    """Return the mean over seeds for each method and table, with seconds summed."""
    records = []
    for table, X, y in tables:
        print(table, end=" ", flush=True)
        for seed, X_train, y_train, X_test, y_test in splits(X, y):
            for name, method in METHODS.items():
                bounds, seconds = timed_bounds(method, X_train, y_train, X_test, seed)
                fifths = dict(enumerate(coverage_by_width(y_test, *bounds.T)))
                labels = {"method": name, "table": table, "rows": len(y), "seconds": seconds}
                records.append(labels | measure(bounds, y_test) | fifths)
    grouped = pd.DataFrame(records).groupby(["method", "table"], sort=False)
    results = grouped.mean().assign(seconds=grouped["seconds"].sum())
    best = results.loc[list(PEERS)].groupby("table").min()
    return results.assign(
        width_ratio=results["width"] / best["width"], score_ratio=results["score"] / best["score"]
    )


def by_method(results):
    def summary(rows):
        return {
            "Coverage": f"{rows['coverage'].mean():.3f}",
            "Lowest": f"{rows['coverage'].min():.3f}",
            "Width": f"{geometric_mean(rows['width_ratio']):.2f}",
            "Median width": f"{rows['width_ratio'].median():.2f}",
            "Narrowest on": f"{(rows['width_ratio'] < 1).sum()} of {len(rows)}",
            "Score": f"{geometric_mean(rows['score_ratio']):.2f}",
            "Coverage by fifths of width": " ".join(f"{v:.2f}" for v in rows[FIFTHS].mean()),
            "Seconds": f"{rows['seconds'].sum():.1f}",
        }

    summaries = pd.DataFrame({name: summary(results.loc[name]) for name in METHODS}).T
    summaries.loc[list(PEERS), "Narrowest on"] = ""
    return summaries.rename(columns={"Narrowest on": "Beats every peer on"})


def by_table(results):
    ours, peers = results.loc["tubeloss"], results.loc[list(PEERS)]
    narrowest = peers.loc[peers["width"].groupby("table").idxmin()].reset_index("method")
    columns = {
        "Rows": ours["rows"].map("{:,.0f}".format),
        "Coverage": ours["coverage"].map("{:.3f}".format),
        "Width": ours["width_ratio"].map("{:.2f}".format),
        "Score": ours["score_ratio"].map("{:.2f}".format),
        "Narrowest peer": narrowest["method"],
        "Its coverage": narrowest["coverage"].map("{:.3f}".format),
    }
    return pd.DataFrame(columns).rename_axis(None)


def warm_up():
    """Keep imports and first-call costs out of every method's time."""
    X = pd.DataFrame(np.random.default_rng(0).random((200, 2)))
    for method in METHODS.values():
        method(X, X.sum(axis=1).to_numpy(), X, 0)


def main():
    suites = ["tabular", "everyday", "unseen", "large"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds tabular/ and everyday/")
    parser.add_argument("--only", nargs="+", choices=suites, default=suites)
    arguments = parser.parse_args()
    logging.disable(logging.INFO)  # MAPIE logs every crossed bound.
    warnings.simplefilter("ignore", UserWarning)
    # First, because a child process starts with its parent's peak memory on record.
    if "large" in arguments.only:
        fill(PAGE, "large", markdown(large.run_all()))
    warm_up()
    for suite in (name for name in arguments.only if name != "large"):
        results = run(unseen_tables() if suite == "unseen" else read_tables(arguments.data / suite))
        fill(PAGE, suite, f"{markdown(by_method(results))}\n\n{markdown(by_table(results))}")
    fill(PAGE, "machine", machine("lightgbm", "mapie", "quantile-forest", "catboost"))


if __name__ == "__main__":
    main()
