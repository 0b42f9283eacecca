"""Score sums over steps and series on the ten tasks, for docs/benchmarks/forecasts.md."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory
from scipy import stats

from benchmarks.pages import fill, geometric_mean, markdown
from benchmarks.panel_methods import fitted_tubeloss
from benchmarks.panel_tasks import LEVEL, read_tasks, scales, split
from benchmarks.protocol import measure

PAGE = "forecasts.md"
BOUNDS = [f"tube-{side}-{100 * LEVEL:g}" for side in ("lo", "hi")]
TRIPS_CUTOFFS = [f"{year}-10-01" for year in range(2004, 2016)]
LEAD_TIME, SERVICE = 3, 0.95


def fits(task, **settings):
    """Yield each cutoff's model, past, features ahead, and future with each step's bounds."""
    for cutoff in task.cutoffs:
        past, future = split(task, cutoff)
        model = fitted_tubeloss(task, past, **settings)
        X_df = future.drop(columns="y") if task.known else None
        yield model, past, X_df, future.merge(model.predict(X_df))


def totals(fit, keys, **question):
    """Put each total's bounds beside its actual value and its parts' added bounds."""
    model, _, X_df, future = fit
    added = future.groupby(keys)[["y", *BOUNDS]].sum().set_axis(["y", "lo", "hi"], axis=1)
    return model.predict_total(X_df, **question).join(added, on=keys).assign(scale=1.0)


def judged(parts):
    rows = pd.concat(parts).query("scale > 0")
    ours, added = (
        measure(
            rows[bounds].div(rows["scale"], axis=0).values, rows.eval("y / scale").values, LEVEL
        )
        for bounds in (BOUNDS, ["lo", "hi"])
    )
    return {
        "Totals": len(rows),
        "Coverage": ours["coverage"],
        "Added bounds' coverage": added["coverage"],
        "Score over added bounds'": ours["score"] / added["score"],
    }


def sums(name, folder):
    task, over_steps, over_series = read_tasks(folder)[name], [], []
    for fit in fits(task):
        rows = totals(fit, "unique_id")
        over_steps.append(rows.assign(scale=rows["unique_id"].map(scales(task, fit[1]))))
        over_series.append(totals(fit, "ds", over="series"))
    return judged(over_steps), judged(over_series)


def trips(folder):
    task = read_tasks(folder)["trips"]
    parts = task.table["unique_id"].str.split("/")
    table = task.table.assign(state=parts.str[0], purpose=parts.str[-1], country="Australia")
    static = ["country", "state", "purpose"]
    fitted = list(fits(task._replace(table=table, cutoffs=TRIPS_CUTOFFS), static_features=static))
    return {
        f"By {column}, {period}": judged(
            totals(fit, [column, *times], over=over, by=column) for fit in fitted
        )
        for column in static
        for period, over, times in [("each quarter", "series", ["ds"]), ("two years", "both", [])]
    }


def negative_binomial_stock(past, months, services):
    """The textbook rule: independent months, with each item's own mean and variance."""
    sales = past.groupby("unique_id").tail(months).groupby("unique_id")["y"]
    mean = np.maximum(sales.mean().to_numpy(), 1e-9)
    chance = mean / np.maximum(sales.var().to_numpy(), 1.0001 * mean)
    return stats.nbinom.ppf(services[:, None], LEAD_TIME * mean * chance / (1 - chance), chance)


def stock(folder):
    fitted = list(fits(read_tasks(folder)["carparts"]))
    asked, column = {"level": 100 * SERVICE, "side": "upper"}, f"tube-hi-{100 * SERVICE:g}"

    def in_lead_time(rows, name):
        return rows.groupby("unique_id").head(LEAD_TIME).groupby("unique_id")[name].sum()

    demand = np.concatenate([in_lead_time(future, "y") for *_, future in fitted])
    models = [model for model, *_ in fitted]
    ours = np.concatenate(
        [model.predict_total(steps=LEAD_TIME, **asked)[column] for model in models]
    )
    added = np.concatenate([in_lead_time(model.predict(**asked), column) for model in models])
    rules, services = {"`predict_total`": ours, "Added bounds": added}, np.arange(800, 1000) / 1000
    for name, months in [("all months", 1000), ("the last 12 months", 12)]:
        stocks = np.hstack([negative_binomial_stock(fit[1], months, services) for fit in fitted])
        achieved = (stocks >= demand).mean(axis=1)
        as_good = min(np.searchsorted(achieved, (ours >= demand).mean()), len(services) - 1)
        for place in (np.searchsorted(services, SERVICE), as_good):
            rules[f"Negative binomial on {name}, set to {services[place]:.1%}"] = stocks[place]
    return {
        name: {"Service": f"{(units >= demand).mean():.3f}", "Units an item": f"{units.mean():.2f}"}
        for name, units in rules.items()
    }


def shown(results, with_mean=False):
    table = pd.DataFrame(results).T
    if with_mean:
        count, *coverages, score = table
        means = [table[count].sum(), *table[coverages].mean(), geometric_mean(table[score])]
        table.loc["All"] = means
    return markdown(table.map("{:.3f}".format).assign(Totals=table["Totals"].astype(int)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds panels/")
    parser.add_argument("--results", default=".results", help="where finished trials are kept")
    arguments = parser.parse_args()
    folder, cached = arguments.data.resolve() / "panels", Memory(arguments.results, verbose=0).cache
    warnings.simplefilter("ignore")
    tasks = read_tasks(folder)
    results = {name: cached(sums)(name, folder) for name in tasks}
    panels = [name for name, task in tasks.items() if task.table["unique_id"].nunique() > 1]
    fill(PAGE, "over-steps", shown({name: results[name][0] for name in tasks}, with_mean=True))
    fill(PAGE, "over-series", shown({name: results[name][1] for name in panels}, with_mean=True))
    fill(PAGE, "trips", shown(cached(trips)(folder)))
    fill(PAGE, "stock", markdown(pd.DataFrame(cached(stock)(folder)).T))


if __name__ == "__main__":
    main()
