"""A saved model of each kind for each format, and the answers that it must go on giving.

`python -m tests.released_models` writes them for a new format. Old ones are never written again.
"""

import warnings

import joblib
import numpy as np
import pandas as pd
import pytest

import tubeloss
from tests.helpers import ROOT, long_table, seasonal_panel
from tubeloss.storage.container import FORMAT_VERSION

RELEASED = ROOT / "tests/released"


def sales(n, seed):
    """Customers who come back, prices that drift, and a noisy region."""
    rng = np.random.default_rng(seed)
    days, customer = (
        np.sort(rng.integers(0, 700, n)) + 700 * seed,
        rng.integers(0, 60 + 30 * seed, n),
    )
    X = pd.DataFrame({"area": rng.uniform(30, 200, n).round(), "region": rng.choice(["a", "b"], n)})
    X["customer"] = [f"c{each}" for each in customer]
    X["sold"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d")
    noise = rng.gamma(2, np.where(X["region"] == "a", 5, 15))
    return X, 2 * X["area"] + 40 * np.sin(customer) + 0.2 * days + noise


def table_model(model, columns=("area", "region"), n=300, target=lambda y: y, **fitting):
    (X, y), (new, _) = sales(n, 0), sales(12, 1)
    rows = pd.concat([X[:8], new.assign(area=new["area"].mask(new.index == 0))])
    return model.fit(X[list(columns)], target(y), **fitting), rows[list(columns)]


def dated():
    columns = ["area", "region", "customer", "sold"]
    model = tubeloss.TubeRegressor(random_state=0)
    model, rows = table_model(model, columns, 500, calibrate_by="region")
    later, y = sales(400, 1)
    return model.update(later[20:120], y[20:120]), rows


def text():
    rng, words = np.random.default_rng(0), ["dog", "puppy", "car", "lorry", "stone", "rock"]
    a, b = rng.integers(6, size=(2, 120))
    X = pd.DataFrame(
        {"a": [f"a {words[i]} is here" for i in a], "b": [f"the {words[i]}" for i in b]}
    )
    y = 3 * (a // 2 == b // 2) + rng.random(120)
    return tubeloss.TextPairTubeRegressor(random_state=0).fit(X, y), X[:12]


def forecaster(kind):
    rng, df = np.random.default_rng(0), long_table(seasonal_panel(4, 104))
    df["promo"] = (rng.random(len(df)) < 0.2) * 1
    df["y"] = rng.poisson((df["y"] + 30 * df["promo"]) * np.repeat([1, 1, 0.3, 0.01], 104))
    df["shop"], df["item"] = np.repeat(list("aabb"), 104), np.repeat(list("xyxy"), 104)
    settings = {"id_col": ["shop", "item"], "future_features": ["promo"], "holidays": "US"}
    model = tubeloss.TubeForecaster(4, kind, random_state=0, **settings)
    model.fit(df[df["ds"] < "2020-04-05"]).update(df[df["ds"] < "2020-04-10"])
    return model, df.loc[df["ds"] >= "2020-04-10", ["shop", "item", "ds", "promo"]]


MAKERS = {
    "dated.tube": dated,
    "costs.tube": lambda: table_model(
        tubeloss.TubeRegressor(random_state=0), n=600, target=lambda y: (y - 400).clip(0)
    ),
    "large.tube": lambda: table_model(tubeloss.TubeRegressor(random_state=0), n=60_000),
    "pickled.joblib": lambda: table_model(tubeloss.TubeRegressor(preset="fast", random_state=0)),
    "kernel.tube": lambda: table_model(tubeloss.KernelTubeRegressor(random_state=0)),
    "forecaster.tube": lambda: forecaster("auto"),
    "neural.tube": lambda: table_model(tubeloss.NeuralTubeRegressor(random_state=0)),
    "lstm.tube": lambda: forecaster("lstm"),
    "text.tube": text,
}


def answers(model, rows):
    with warnings.catch_warnings(action="ignore"):  # Some rows are new on purpose.
        if isinstance(model, tubeloss.TubeForecaster):
            return model.predict(rows, [80, 95], quantiles=[0.3]).filter(like="tube")
        result = model.predict_frame(rows, [0.8, 0.9])
        result[["quantile_10", "quantile_70"]] = model.predict_quantiles(rows, [0.1, 0.7])
        return result


def check_saved(name, tolerance=1e-4):
    """Check this kind's file in every format. Today's format must have one."""
    paths = sorted(RELEASED.glob(f"format-*/{name}"))
    assert RELEASED / f"format-{FORMAT_VERSION}" / name in paths
    for path in paths:
        stored = pd.read_csv(path.with_suffix(".csv"))
        model = joblib.load(path) if path.suffix == ".joblib" else tubeloss.load(path)
        result = answers(model, stored)
        assert result.to_numpy() == pytest.approx(stored[list(result)].to_numpy(), rel=tolerance)


if __name__ == "__main__":
    folder = RELEASED / f"format-{FORMAT_VERSION}"
    folder.mkdir()
    for name, make in MAKERS.items():
        (model, rows), path = make(), folder / name
        joblib.dump(model, path) if path.suffix == ".joblib" else model.save(path)
        rows = rows.reset_index(drop=True)
        rows.join(answers(model, rows)).to_csv(path.with_suffix(".csv"), index=False)
