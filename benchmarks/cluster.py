"""Compare the Dask fit with the local one, and write the table in docs/scaling-out.md."""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.pages import fill, machine, markdown
from benchmarks.processes import mebibytes, run_job

PARTITION_ROWS = 250_000
CASES = [("skewed", 1_000_000), ("skewed", 10_000_000), ("orders", 1_000_000)]


def rows(source, n, seed):
    from benchmarks.large import make_table
    from benchmarks.speed.inputs import orders

    X, y = orders(n, seed) if source == "orders" else make_table(n, seed)
    return pd.DataFrame(X).rename(columns=str).assign(y=y)


def write(source, folder, n):
    """The table of orders is sorted by a feature that matters, across its files."""
    whole = rows(source, n, 10).sort_values("x2") if source == "orders" else None
    for start in range(0, n, PARTITION_ROWS):
        end = start + PARTITION_ROWS
        part = rows(source, PARTITION_ROWS, 10 + start) if whole is None else whole[start:end]
        part.to_parquet(Path(folder, f"{start:012}.parquet"), index=False)
    return {}


def local(source, folder, _):
    from tubeloss import TubeRegressor

    start, X = time.perf_counter(), pd.read_parquet(folder)
    y = X.pop("y")
    return scored(TubeRegressor(random_state=0).fit(X, y), source, start)


def dask(source, folder, _):
    import dask.dataframe as dd

    from tubeloss import TubeRegressor, distributed
    from tubeloss.distributed.cluster import connected

    with connected(None, 2, None):
        start = time.perf_counter()
        model = distributed.fit(TubeRegressor(random_state=0), dd.read_parquet(folder), target="y")
        return scored(model, source, start)


def scored(model, source, start):
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    new = rows(source, 200_000, 2)
    result = model.evaluate(new, new["y"])
    figures = {"coverage": result.coverage, "width": result.mean_width}
    return figures | {"seconds": seconds, "peak": mebibytes(peak)}


def main():
    table = []
    for source, n in CASES:
        with tempfile.TemporaryDirectory() as folder:
            run_job("benchmarks.cluster", "write", source, folder, n)
            for job in ("local", "dask"):
                figures = run_job("benchmarks.cluster", job, source, folder, n)
                table.append(
                    {
                        "Table": f"{source}, {n:,} rows",
                        "Fit": job,
                        "Coverage": f"{figures['coverage']:.3f}",
                        "Width": f"{figures['width']:.2f}",
                        "Seconds": f"{figures['seconds']:.0f}",
                        "Client's peak MiB": f"{figures['peak']:,.0f}",
                    }
                )
    text = markdown(pd.DataFrame(table).set_index("Table"))
    fill("scaling-out.md", "cluster", f"{text}\n\n{machine('lightgbm', 'dask')}")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        job = {"write": write, "local": local, "dask": dask}[sys.argv[1]]
        print(json.dumps(job(sys.argv[2], sys.argv[3], int(sys.argv[4]))))
