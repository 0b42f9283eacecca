"""Simulated tables that cross a kind of target, a trait and a size.

Each cell knows its true distribution, so its width can be set against the true interval's.
"""

import argparse
import warnings
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.pages import fill, markdown
from benchmarks.protocol import LEVEL
from tubeloss import TubeRegressor, metrics

SIZES = {50: 40, 500: 10, 5000: 3, 50_000: 1}  # Rows, and the seeds that are averaged.
TEST_ROWS, TRUE_ROWS, DRAWS = 3000, 300, 1000
# Each draws targets around a signal, of any shape.
TARGETS = {
    "normal": lambda m, rng: 10 + 2 * m + rng.normal(size=m.shape),
    "skewed": lambda m, rng: np.exp(0.5 * m + 0.8 * rng.normal(size=m.shape)),
    "heavy tails": lambda m, rng: 2 * m + rng.standard_t(2, m.shape),
    "mostly zero": lambda m, rng: (
        (rng.random(m.shape) < 1 / (1 + np.exp(1.7 - m))) * rng.lognormal(5 + 0.2 * m)
    ),
    "counts": lambda m, rng: rng.poisson(np.exp(0.5 + 0.5 * m)) * 1.0,
    "0 or 1": lambda m, rng: (rng.random(m.shape) < 1 / (1 + np.exp(1 - m))) * 1.0,
}


def plain(X, signal, n, rng):
    """A trait returns the table, the signal, its unknowable part, and that part's size."""
    return X, signal, 0, 0


def new_entities(X, signal, n, rng):
    """Five rows a customer, who has a number and an income. The test rows' customers are new."""
    who = np.arange(len(X)) // np.where(np.arange(len(X)) < n, 5, 1)
    number, income, effect = rng.permutation(len(X)), *rng.normal(size=(2, len(X)))
    X = X.assign(customer=number[who], income=income[who])
    return X, signal + 0.8 * effect[who], 0.8 * effect[who], 0.8


def new_labels(X, signal, n, rng):
    """Ten rows a shop, named by text. The test rows' shops are new."""
    shop = np.arange(len(X)) // np.where(np.arange(len(X)) < n, 10, 1)
    effect = 0.8 * rng.normal(size=len(X))[shop]
    return X.assign(shop=[f"shop {i}" for i in shop]), signal + effect, effect, 0.8


def new_blanks(X, signal, n, rng):
    """The strongest feature is blank in every test row, and in no training row."""
    return X.assign(a=X["a"].where(X.index < n)), signal, 0.8 * X["a"].to_numpy(), 0.8


def drift(X, signal, n, rng):
    """Two years with a trend and a wander; the test rows are the next ten weeks."""
    day = np.r_[np.sort(rng.integers(0, 730, n)), rng.integers(730, 800, len(X) - n)]
    walk = rng.normal(0, 0.012, 800).cumsum()
    X = X.assign(date=pd.Timestamp("2021-03-01") + pd.to_timedelta(day, "D"))
    return X, signal + (day - 730) / 500 + walk[day], walk[day] - walk[729], 0.07


def rare_class(X, signal, n, rng):
    """A labelled 3% of the rows lie far above the others."""
    is_rare = rng.random(len(X)) < 0.03
    return X.assign(kind=np.where(is_rare, "rare", "usual")), signal + 4 * is_rare, 0, 0


TRAITS = [plain, new_entities, new_labels, new_blanks, drift, rare_class]


def shortest_width(draws):
    """Return the mean width of each row's shortest interval that holds the level."""
    ordered, inside = np.sort(draws, axis=1), int(LEVEL * DRAWS)
    return (ordered[:, inside - 1 :] - ordered[:, : DRAWS - inside + 1]).min(axis=1).mean()


def run_cell(target, trait, n, seed):
    warnings.simplefilter("ignore", UserWarning)
    rng = np.random.default_rng([seed, n])
    X = pd.DataFrame(rng.normal(size=(n + TEST_ROWS, 4)), columns=list("abcd"))
    X, signal, hidden, hidden_size = trait(
        X, (0.8 * X["a"] + 0.6 * np.sin(2 * X["b"])).to_numpy(), n, rng
    )
    y = TARGETS[target](signal, rng)
    lower, upper = (
        TubeRegressor(LEVEL, n_jobs=1, random_state=seed)
        .fit(X[:n], y[:n])
        .predict_interval(X[n:])
        .T
    )
    known = (signal - hidden)[n : n + TRUE_ROWS, None]
    true_width = shortest_width(
        TARGETS[target](known + rng.normal(0, hidden_size, (TRUE_ROWS, DRAWS)), rng)
    )
    return {
        "target": target,
        "trait": trait.__name__.replace("_", " "),
        "rows": n,
        "coverage": metrics.coverage(y[n:], lower, upper),
        "width": np.mean((upper - lower)[:TRUE_ROWS]) / true_width,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", choices=SIZES, default=list(SIZES))
    cells = product(TARGETS, TRAITS, sizes := parser.parse_args().rows)
    jobs = [delayed(run_cell)(*cell, seed) for cell in cells for seed in range(SIZES[cell[2]])]
    results = (
        pd.DataFrame(Parallel(2)(jobs)).groupby(["trait", "rows", "target"], sort=False).mean()
    )
    text = results["coverage"].map("{:.3f}".format) + " / " + results["width"].map("{:.2f}".format)
    is_wrong = (results["coverage"] < LEVEL - 0.02) | (results["width"] > 2)
    table = text.mask(is_wrong, "**" + text + "**").unstack(sort=False).reset_index("rows")
    if sizes == list(SIZES):
        fill("tables.md", "stress", markdown(table.rename_axis(None)))
    else:
        print(markdown(table))


if __name__ == "__main__":
    main()
