"""False alarms and power of `evaluate`'s verdict, by simulation."""

import argparse

import numpy as np
import pandas as pd
from scipy.special import ndtri

from benchmarks.pages import fill, markdown
from tubeloss import Evaluation
from tubeloss.evaluation import coverage_range

LEVEL = 0.9
BOUND = ndtri((1 + LEVEL) / 2)


def table(rng, rows, days):
    columns = {f"x{i}": rng.normal(size=rows) for i in range(8)}
    columns["carrier"] = pd.Categorical(rng.integers(0, 20, rows))
    columns["day"] = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(0, days, rows), "D")
    return pd.DataFrame(columns)


def judged(X, errors, **settings):
    """Evaluate the intervals that are right for standard normal errors."""
    rows = pd.DataFrame({"actual": errors, "prediction": 0.0, "lower": -BOUND, "upper": BOUND})
    return Evaluation(rows, X, LEVEL, {}, **settings)


def with_shocks(rng, clusters, share, memory=0.0):
    """Return standard normal errors, with a share of their variance common to each cluster."""
    shocks = rng.normal(size=clusters.max() + 1)
    for i in range(1, len(shocks)):
        shocks[i] = memory * shocks[i - 1] + np.sqrt(1 - memory**2) * shocks[i]
    return np.sqrt(share) * shocks[clusters] + np.sqrt(1 - share) * rng.normal(size=len(clusters))


def covering(errors, coverage):
    return errors * BOUND / ndtri((1 + coverage) / 2)


def by_day(rows, days, share=0.0, memory=0.0, weak=LEVEL, is_dated=True):
    def simulate(rng):
        X = table(rng, rows, days).sort_values("day", ignore_index=True)
        errors = with_shocks(rng, pd.factorize(X["day"])[0], share, memory)
        errors = covering(errors, np.where(X["carrier"] == 0, weak, LEVEL))
        return judged(X if is_dated else X.drop(columns="day"), errors)

    return simulate


def a_little_off(rng):
    X = table(rng, 100_000, 365).assign(store=pd.Categorical(rng.integers(0, 300, 100_000)))
    off = np.where(X["store"].cat.codes % 2, 0.01, -0.01) + 0.01 * np.sign(X["x0"])
    return judged(X, covering(rng.normal(size=len(X)), LEVEL + off))


def by_customer(rng):
    X = table(rng, 2000, 365).assign(customer=rng.integers(0, 100, 2000))
    return judged(X, with_shocks(rng, X["customer"].to_numpy(), 0.5), entity="customer")


def breaking(rng):
    X = table(rng, 5000, 100)
    is_late = X["day"].rank(pct=True) > 0.85
    return judged(X, covering(rng.normal(size=len(X)), np.where(is_late, 0.7, LEVEL)))


RIGHT = {
    "300 independent rows": by_day(300, 365),
    "5,000 independent rows": by_day(5000, 365),
    "100,000 rows, 300 more labels, slices up to 2 points off": a_little_off,
    "5,000 rows on 7 days, 30% shared by day": by_day(5000, 7, 0.3),
    "5,000 rows on 60 days, 30% shared by day": by_day(5000, 60, 0.3),
    "The same, sorted, without the dates": by_day(5000, 60, 0.3, is_dated=False),
    "365 days, 50% shared, each like the last (0.9)": by_day(5000, 365, 0.5, 0.9),
    "2,000 rows of 100 customers, 50% shared": by_customer,
}
WRONG = {
    "One of 20 labels at 80%, on 100 rows": by_day(2000, 365, weak=0.8),
    "On 300 rows": by_day(6000, 365, weak=0.8),
    "On 1,000 rows": by_day(20_000, 365, weak=0.8),
    "On 1,000 rows of 7 days, 30% shared by day": by_day(20_000, 7, 0.3, weak=0.8),
    "The last 15% of 5,000 rows at 70%": breaking,
}


def right_model(result):
    low, high = result.coverage_range
    plain_low, plain_high = coverage_range(result.is_covered.sum(), len(result.rows))
    return {
        "Called short": result.verdict == "short",
        "For a slice": len(result.short_slices) > 0,
        "Range holds 90%": low <= LEVEL <= high,
        "The binomial range does": plain_low <= LEVEL <= plain_high,
        "Length over the binomial's": (high - low) / (plain_high - plain_low),
    }


def wrong_model(result):
    return {"The slice is named": result.short_slices["column"].isin(["carrier", "day"]).any()}


def means(cases, measure, runs):
    rng = np.random.default_rng(0)
    found = {
        name: pd.DataFrame([measure(simulate(rng)) for _ in range(runs)]).astype(float).mean()
        for name, simulate in cases.items()
    }
    return markdown(pd.DataFrame(found).T.map("{:.2f}".format))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs = parser.parse_args().runs
    fill("verdicts.md", "false alarms", means(RIGHT, right_model, runs))
    fill("verdicts.md", "power", means(WRONG, wrong_model, runs))


if __name__ == "__main__":
    main()
