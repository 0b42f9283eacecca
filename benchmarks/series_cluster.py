"""Forecast many series in one process and on a local Dask cluster."""

import argparse
import json
import resource
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.pages import fill, machine, markdown
from benchmarks.processes import mebibytes, run_job

DAYS, H, FILE_ROWS = 100, 14, 2_000_000
OPTIONS = f"--time ds --target y --static kind --horizon {H} --level 0.9"
RUNS = {"One process": "--jobs 1", "`--workers 2`": "--workers 2 --jobs 2"}


def write(folder, count):
    """Daily sales of slow and fast items. Each file holds some days of every series."""
    count, rng = int(count), np.random.default_rng(0)
    kinds = rng.choice(8, count, p=np.arange(1, 9) / 36)
    items = pd.DataFrame({"unique_id": [f"item {i:07}" for i in range(count)]})
    items["kind"] = pd.Categorical.from_codes(kinds, list("ABCDEFGH"))
    level, weeks = rng.normal(1.5, 1.5, count), rng.normal(0, 0.25, (7, 8))
    starts = rng.integers(DAYS - 10, size=count) * (rng.random(count) < 0.1)
    Path(folder, "sales").mkdir()
    days = []
    for day, date in enumerate(pd.date_range("2024-01-01", periods=DAYS + H)):
        level += rng.normal(0, 0.01, count) * (1 + kinds)
        rate = np.exp(level + weeks[day % 7, kinds]) * rng.gamma(12, 1 / 12, count)
        days.append(items.assign(ds=date, y=rng.poisson(rate))[starts <= day])
        if day == DAYS - 1 or (day < DAYS and len(days) * count >= FILE_ROWS):
            pd.concat(days).to_parquet(Path(folder, "sales", f"{day:03}.parquet"), index=False)
            days = []
    pd.concat(days).to_parquet(Path(folder, "actual.parquet"), index=False)
    return {}


def command(folder, options):
    from tubeloss.cli.app import main

    output = Path(folder, "forecast.parquet")
    sys.argv = ["tubeloss", "forecast", f"{folder}/sales", "-o", str(output)]
    sys.argv += f"{OPTIONS} {options}".split()
    output.unlink(missing_ok=True)
    with suppress(SystemExit):
        main()
    if not output.exists():
        raise SystemExit(1)
    own, workers = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return {
        "peak": mebibytes(own.ru_maxrss),
        "worker": mebibytes(workers.ru_maxrss),
        "seconds": sum(usage.ru_utime + usage.ru_stime for usage in (own, workers)),
    }


def score(folder):
    """Errors are divided by each series' mean, plus 1."""
    from tubeloss.metrics import interval_score

    actual, forecast = (
        pd.read_parquet(Path(folder, f"{n}.parquet")) for n in ("actual", "forecast")
    )
    rows = actual.merge(forecast, on=["unique_id", "ds"], validate="1:1")
    if len(rows) != len(actual):
        raise SystemExit("Some steps have no forecast.")
    scale = rows.groupby("unique_id")["y"].transform("mean") + 1
    y, lower, upper = (rows[name] / scale for name in ("y", "tube-lo-90", "tube-hi-90"))
    is_inside = y.between(lower, upper)
    return {
        "score": interval_score(y, lower, upper, 0.9),
        "coverage": is_inside.mean(),
        "lowest": is_inside.groupby(rows["kind"]).mean().min(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=200_000)
    count, table, module = parser.parse_args().series, {}, "benchmarks.series_cluster"
    with tempfile.TemporaryDirectory() as folder:
        run_job(module, "write", folder, count)
        for name, options in RUNS.items():
            costs, scores = (
                run_job(module, "command", folder, options),
                run_job(module, "score", folder),
            )
            table[name] = {
                "Score": f"{scores['score']:.4f}",
                "Coverage": f"{scores['coverage']:.3f}",
                "Lowest of any kind": f"{scores['lowest']:.3f}",
                "CPU seconds": f"{costs['seconds']:.0f}",
                "Client's peak MiB": f"{costs['peak']:,.0f}",
                "A worker's": f"{costs['worker']:,.0f}" if "workers" in options else "",
            }
    text = markdown(pd.DataFrame(table).T.rename_axis(f"{count:,} series"))
    fill("scaling-out.md", "forecast cluster", f"{text}\n\n{machine('lightgbm', 'dask')}")


if __name__ == "__main__":
    if job := {"write": write, "command": command, "score": score}.get("".join(sys.argv[1:2])):
        print(json.dumps(job(*sys.argv[2:])))
    else:
        main()
