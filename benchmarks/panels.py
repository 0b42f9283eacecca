"""Run tubeloss, Chronos-2 and mlforecast on ten tasks, for docs/benchmarks/forecasts.md."""

import argparse
import warnings
from pathlib import Path

import pandas as pd
from joblib import Memory

from benchmarks.pages import fill, geometric_mean, machine, markdown
from benchmarks.panel_methods import METHODS
from benchmarks.panel_tasks import forecasts, read_tasks, scores, split

PAGE, PEER = "forecasts.md", "Chronos-2"
HELD_OUT = ["cheese", "groceries", "trips"]


def trial(method, name, folder):
    rows, seconds = forecasts(METHODS[method], read_tasks(folder)[name])
    return scores(rows) | {"seconds": seconds}


def warm_up(method, task):
    """Keep imports and the loading of models out of the times."""
    past, future = split(task, task.cutoffs[0])
    few = past["unique_id"].unique()[:2]
    past, future = (part[part["unique_id"].isin(few)] for part in (past, future))
    METHODS[method](task, past, future.drop(columns="y"))


def summary(own, peer):
    score, mase = (own[name] / peer[name] for name in ("score", "mase"))
    return {
        "Score": f"{geometric_mean(score):.2f}",
        "Worst task": f"{score.max():.2f}",
        "On the three": f"{geometric_mean(score[HELD_OUT]):.2f}",
        "MASE": f"{geometric_mean(mase):.2f}",
        "Coverage": f"{own['coverage'].mean():.3f}",
        "Lowest": f"{own['coverage'].min():.2f}",
        "Seconds": f"{own['seconds'].sum():.0f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds panels/")
    parser.add_argument("--results", default=".results", help="where finished trials are kept")
    arguments = parser.parse_args()
    folder, cached = (
        arguments.data.resolve() / "panels",
        Memory(arguments.results, verbose=0).cache(trial),
    )
    warnings.simplefilter("ignore")
    tasks, results = read_tasks(folder), {}
    for method in METHODS:
        warm_up(method, tasks["retail"])
        results[method] = pd.DataFrame({name: cached(method, name, folder) for name in tasks}).T
        print(method, results[method].round(3), sep="\n", flush=True)
    peer = results[PEER]
    totals = {method: summary(own, peer) for method, own in results.items()}
    fill(PAGE, "tasks", markdown(pd.DataFrame(totals).T))
    cells = {
        method: (own["score"] / peer["score"]).map("{:.2f}".format)
        + own["coverage"].map(" ({:.2f})".format)
        for method, own in results.items()
    }
    cells["MASE of tubeloss"] = (results["tubeloss"]["mase"] / peer["mase"]).map("{:.2f}".format)
    fill(PAGE, "by-task", markdown(pd.DataFrame(cells)))
    fill(PAGE, "tasks-machine", machine("chronos-forecasting", "mlforecast", "lightgbm", "torch"))


if __name__ == "__main__":
    main()
