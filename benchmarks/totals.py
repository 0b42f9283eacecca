"""Totals of table rows by simulation, for docs/benchmarks/decisions.md.

Every run fits on new rows, as the model's own error decides a large total.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.pages import fill, markdown
from benchmarks.protocol import LEVEL
from tubeloss import TubeRegressor

TRAINING_ROWS = 3000
# The rows in a total, and how many such totals a run makes.
SIZES = {10: 100, 100: 30, 1000: 6, 10_000: 1, 100_000: 1}


def features(n, rng):
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    X["region"] = pd.Categorical.from_codes(rng.integers(8, size=n), list("ABCDEFGH"))
    return X, 0.5 * X["a"] + 0.3 * np.sin(2 * X["b"]) + 0.1 * X["region"].cat.codes


def normal(n, rng, is_new):
    X, signal = features(n, rng)
    return X, 10 + 3 * signal + rng.normal(size=n)


def skewed(n, rng, is_new):
    X, signal = features(n, rng)
    return X, np.exp(signal + rng.normal(size=n))


def mostly_zero(n, rng, is_new):
    X, signal = features(n, rng)
    return X, (rng.random(n) < expit(signal - 2.7)) * np.exp(0.3 * X["c"] + rng.normal(size=n))


def shared_days(n, rng, is_new):
    """Each day has an effect of its own. Training has 300 days, and new rows come 100 to a day."""
    X, y = normal(n, rng, is_new)
    day = 300 + np.arange(n) // 100 % 120 if is_new else np.arange(n) * 300 // n
    X["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")
    return X, y + 0.6 * rng.normal(size=420)[day]


def wandering_level(n, rng, is_new):
    """The level takes a random step each day. New rows lie in the 30 days after training."""
    X, y = normal(n, rng, is_new)
    day = 300 + np.arange(n) // 100 % 30 if is_new else np.arange(n) * 300 // n
    X["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")
    steps = np.random.default_rng([1, rng.bit_generator.seed_seq.entropy]).normal(0, 0.05, 330)
    return X, y + steps.cumsum()[day]


def new_customers(n, rng, is_new):
    """Each customer has ten rows, and an effect of its own."""
    X, y = normal(n, rng, is_new)
    customer = np.arange(n) // 10
    X["customer"] = pd.Series(customer + 10**6 * is_new).map("c{}".format)
    return X, y + rng.normal(size=n)[customer]


CASES = {
    "Normal noise": normal,
    "Skewed": skewed,
    "90% zeros": mostly_zero,
    "Later days that err together": shared_days,
    "A wandering level": wandering_level,
    "New customers": new_customers,
}


def one_run(make, seed):
    rng, sizes = np.random.default_rng(seed), np.repeat(list(SIZES), list(SIZES.values()))
    model = TubeRegressor(LEVEL, preset="fast", random_state=seed).fit(
        *make(TRAINING_ROWS, rng, False)
    )
    X, y = make(sizes.sum(), rng, True)
    group, some = np.repeat(np.arange(len(sizes)), sizes), slice(-20_000, None)
    for by, rows, names in [
        (group, slice(None), map("{:,} rows".format, sizes)),
        ("region", some, ["A region's 2,500"] * 8),
    ]:
        total = model.predict_total(X[rows], by=by)
        actual = y[rows].groupby(X[rows][by] if isinstance(by, str) else by, observed=True).sum()
        yield from zip(names, actual.between(total["lower"], total["upper"]), strict=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=80)
    runs = parser.parse_args().runs
    warnings.simplefilter("ignore", UserWarning)
    results = {}
    for name, make in CASES.items():
        hits = pd.DataFrame([hit for seed in range(runs) for hit in one_run(make, seed)])
        results[name] = hits.groupby(0, sort=False)[1].mean().rename_axis(None)
        print(name, results[name].round(2).tolist(), flush=True)
    fill("decisions.md", "totals", markdown(pd.DataFrame(results).T.map("{:.2f}".format)))


if __name__ == "__main__":
    main()
