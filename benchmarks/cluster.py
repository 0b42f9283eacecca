"""Compare the Dask fit with local ones, and write the table in docs/benchmarks/scaling-out.md."""

import json
import resource
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.pages import fill, machine, markdown
from benchmarks.processes import mebibytes, run_job

PARTITION_ROWS = 250_000
# What the client holds of a table with up to 25 features.
SAMPLE_ROWS = 400_000
CASES = [("sales", 4_000_000), ("rules", 2_000_000), ("orders", 1_000_000), ("skewed", 10_000_000)]
FITS = {"sample": "local, on a sample", "dask": "Dask", "local": "local, on all"}


def sales(n, seed):
    """Each shop has good weeks and good products of its own."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(0)
    shop, week, product = (rng.integers(count, size=n) for count in (800, 150, 300))
    price = rng.lognormal(sigma=0.3, size=n)
    level = fixed.normal(size=(800, 150))[shop, week] + fixed.normal(size=(800, 300))[shop, product]
    X = pd.DataFrame({"shop": shop, "week": week, "product": product, "price": price})
    return X, 30 + 3 * level - 5 * np.log(price) + rng.gamma(4, size=n)


def rules(n, seed):
    """The sum of 300 rules, each with thresholds on three of 12 features."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(0)
    x, y = rng.random((12, n)), rng.normal(size=n)
    for _ in range(300):
        is_met = x[fixed.choice(12, 3, replace=False)] < fixed.uniform(0.1, 0.9, (3, 1))
        y += fixed.normal() * is_met.all(axis=0)
    return x.T, y


def rows(source, n, seed):
    from benchmarks.large import make_table
    from benchmarks.speed.inputs import orders

    X, y = {"sales": sales, "rules": rules, "orders": orders, "skewed": make_table}[source](n, seed)
    return pd.DataFrame(X).rename(columns=str).assign(y=y)


def write(source, folder, n):
    """The table of orders is sorted by a feature that matters, across its files."""
    whole = rows(source, n, 10).sort_values("x2") if source == "orders" else None
    for start in range(0, n, PARTITION_ROWS):
        end = start + PARTITION_ROWS
        part = rows(source, PARTITION_ROWS, 10 + start) if whole is None else whole[start:end]
        part.to_parquet(Path(folder, f"{start:012}.parquet"), index=False)
    return {}


def local(source, folder, n, most_rows=None):
    from tubeloss import TubeRegressor

    start, share = time.perf_counter(), (most_rows or n) / n
    files = sorted(Path(folder).iterdir())
    X = pd.concat(pd.read_parquet(file).sample(frac=share, random_state=0) for file in files)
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
            for job, label in FITS.items():
                figures = run_job("benchmarks.cluster", job, source, folder, n)
                table.append(
                    {
                        "Table": f"{source}, {n:,} rows",
                        "Fit": label,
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
        sample = partial(local, most_rows=SAMPLE_ROWS)
        job = {"write": write, "sample": sample, "local": local, "dask": dask}[sys.argv[1]]
        print(json.dumps(job(sys.argv[2], sys.argv[3], int(sys.argv[4]))))
