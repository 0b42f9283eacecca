"""The forecasting tasks of `benchmarks.panels`, and how a method is scored on one."""

import json
import time
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.protocol import measure

LEVEL = 0.9


class Task(NamedTuple):
    name: str
    h: int
    season: int
    freq: str
    known: list[str]
    cutoffs: list[str]
    holidays: str | None
    table: pd.DataFrame


def read_tasks(folder):
    listed = json.loads((folder / "tasks.json").read_text())
    return {
        task["name"]: Task(**task, table=pd.read_parquet(folder / f"{task['name']}.parquet"))
        for task in listed
    }


def split(task, cutoff):
    """Return the rows up to the cutoff, and the next h, of the series that have them all."""
    table = task.table.sort_values(["unique_id", "ds"])
    times = pd.date_range(cutoff, periods=task.h + 1, freq=task.freq)
    counts = table[table["ds"].isin(times)].groupby("unique_id").size()
    table = table[table["unique_id"].isin(counts.index[counts == len(times)])]
    return table[table["ds"] <= times[0]], table[table["ds"].isin(times[1:])]


def scales(task, past):
    """Return each series' mean absolute seasonal difference."""
    changes = past.groupby("unique_id")["y"].diff(task.season).abs()
    return changes.groupby(past["unique_id"]).mean()


def forecasts(method, task):
    """A method returns a point, a lower and an upper bound for each row of the future."""
    parts, seconds = [], 0.0
    for cutoff in task.cutoffs:
        past, future = split(task, cutoff)
        start = time.perf_counter()
        result = np.asarray(method(task, past, future.drop(columns="y")), float)
        seconds += time.perf_counter() - start
        result = result.clip(0) if past["y"].min() >= 0 else result
        scale = future["unique_id"].map(scales(task, past))
        parts.append(
            future.assign(
                cutoff=cutoff,
                scale=scale,
                **dict(zip(["point", "lo", "hi"], result.T, strict=True)),
            )
        )
    return pd.concat(parts).query("scale > 0"), seconds


def scores(rows):
    y, point, lower, upper = rows[["y", "point", "lo", "hi"]].div(rows["scale"], axis=0).T.values
    return measure(np.column_stack([lower, upper]), y, LEVEL) | {"mase": np.abs(y - point).mean()}
