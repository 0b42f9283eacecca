"""Simulated inputs on which no default was tuned. Each takes a size and a seed."""

import numpy as np
import pandas as pd

WORDS = "river market engine window garden letter doctor bridge winter singer dog child".split()  # noqa: SIM905


def orders(n, seed):
    """Sixteen numbers, two of them with gaps, and four categories; noise that grows with two."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 16)).round(4)).add_prefix("x")
    y = 20 + 3 * np.tanh(X["x0"] * X["x1"]) + 2 * X["x2"].abs() + X["x3"] + 2 * (X["x4"] > 0.5)
    for name, count in {"region": 5, "channel": 3, "carrier": 12, "depot": 40}.items():
        codes = rng.integers(count, size=n)
        X[name] = pd.Categorical.from_codes(codes, [f"{name}{i}" for i in range(count)])
        y += np.sin(codes * 2.0)
    y += np.exp(0.4 * X["x5"]) * (1 + (X["channel"] == "channel0")) * rng.gamma(2, size=n)
    X.loc[rng.random(n) < 0.05, ["x3", "x9"]] = np.nan
    return X, y.round(3).rename("y")


def numbers(n, seed):
    """The same rows as an array, as users of the peers have them."""
    X, y = orders(n, seed)
    codes = {name: X[name].cat.codes for name in X.select_dtypes("category")}
    return X.assign(**codes).fillna(0).to_numpy(float), y.to_numpy()


def wide(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 1000), np.float32)
    y = X[:, ::100] @ np.linspace(2, 0.2, 10) + 2 * X[:, 1] * X[:, 2]
    y += np.exp(0.4 * X[:, 3]) * rng.gamma(2, size=n)
    return pd.DataFrame(X, copy=False).add_prefix("x"), pd.Series(y, name="y")


def catalogue(n, seed):
    """Two columns of 10,000 categories, with long tails, and one of them sets the price."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=10_000)
    X = pd.DataFrame(rng.normal(size=(n, 6)).round(4)).add_prefix("x")
    product, customer = (rng.random((2, n)) ** 2 * 10_000).astype(int)
    for name, codes in {"product": product, "customer": customer}.items():
        X[name] = pd.Categorical.from_codes(codes, [f"{name}{i}" for i in range(10_000)])
    y = 20 + 2 * effects[product] + X["x0"] + np.exp(0.4 * X["x1"]) * rng.gamma(2, size=n)
    return X, y.rename("y")


def pairs(n, seed):
    """The score is the number of words that two sentences share, with noise."""
    rng = np.random.default_rng(seed)
    first = rng.choice(WORDS, (n, 8))
    is_kept = rng.random((n, 8)) < rng.random((n, 1))
    second = np.where(is_kept, first, rng.choice(WORDS, (n, 8)))
    X = pd.DataFrame({"a": map(" ".join, first), "b": map(" ".join, second)})
    return X, pd.Series(is_kept.sum(axis=1) + rng.normal(0, 0.5, n), name="y")


def shops(n, seed, days=365):
    """``n`` daily series with a week, a wandering level and very different sizes."""
    rng = np.random.default_rng(seed)
    week = rng.normal(0, 0.15, (n, 7))[:, np.arange(days) % 7]
    level = rng.normal(4, 1, (n, 1)) + rng.normal(0, 0.01, (n, days)).cumsum(axis=1)
    y = np.exp(level + week + rng.normal(0, 0.08, (n, days))).round(2)
    ids, ds = np.repeat(np.arange(n), days), np.tile(pd.date_range("2023", periods=days), n)
    return pd.DataFrame({"unique_id": ids, "ds": ds, "y": y.ravel()})
