"""The peers. Each takes training rows and test features and returns (n, 2) bounds.

Two are imported late, so that they do not count toward MAPIE's memory.
"""

import math
from functools import partial

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from mapie.regression import (
    ConformalizedQuantileRegressor,
    CrossConformalizedQuantileRegressor,
    CrossConformalRegressor,
)

from benchmarks.protocol import LEVEL, THREADS


def as_numbers(X, X_test):
    """Dates as seconds, categories as codes and gaps as medians: what every peer accepts."""
    if isinstance(X, np.ndarray):
        return X, X_test
    both = pd.concat([X, X_test], ignore_index=True)
    for name, column in both.items():
        if pd.api.types.is_datetime64_any_dtype(column):
            both[name] = (column - column.min()).dt.total_seconds()
        elif not pd.api.types.is_numeric_dtype(column):
            both[name] = pd.factorize(column, sort=True)[0]
    numbers = both.fillna(both[: len(X)].median()).to_numpy(float)
    return numbers[: len(X)], numbers[len(X) :]


def last_quarter(X, y):
    cut = len(y) * 3 // 4
    return X[:cut], y[:cut], X[cut:], y[cut:]


def conformal_quantile(scores):
    return np.sort(scores)[math.ceil((len(scores) + 1) * LEVEL) - 1]


def lightgbm(trees, seed, **options):
    return LGBMRegressor(
        n_estimators=trees, n_jobs=THREADS, random_state=seed, verbose=-1, **options
    )


def mapie_cqr(X, y, X_test, seed, trees=100):
    X_fit, y_fit, X_held, y_held = last_quarter(X, y)
    model = ConformalizedQuantileRegressor(
        lightgbm(trees, seed, objective="quantile", alpha=0.5), confidence_level=LEVEL
    )
    model.fit(X_fit, y_fit).conformalize(X_held, y_held)
    return model.predict_interval(X_test, symmetric_correction=True)[1][:, :, 0]


def mapie_cross_cqr(X, y, X_test, seed):
    model = CrossConformalizedQuantileRegressor(
        lightgbm(300, seed, objective="quantile", alpha=0.5), confidence_level=LEVEL, cv=5
    )
    return model.fit_conformalize(X, y).predict_interval(X_test)[1][:, :, 0]


def mapie_cv_plus(X, y, X_test, seed):
    model = CrossConformalRegressor(
        lightgbm(300, seed), confidence_level=LEVEL, method="plus", cv=5, random_state=seed
    )
    return model.fit_conformalize(X, y).predict_interval(X_test)[1][:, :, 0]


def quantile_forest(X, y, X_test, seed):
    from quantile_forest import RandomForestQuantileRegressor

    X_fit, y_fit, X_held, y_held = last_quarter(X, y)
    forest = RandomForestQuantileRegressor(n_jobs=THREADS, random_state=seed).fit(X_fit, y_fit)
    tails = [(1 - LEVEL) / 2, (1 + LEVEL) / 2]
    lower, upper = forest.predict(X_held, quantiles=tails).T
    margin = conformal_quantile(np.maximum(lower - y_held, y_held - upper))
    return forest.predict(X_test, quantiles=tails) + np.array([-margin, margin])


def catboost_gaussian(X, y, X_test, seed):
    from catboost import CatBoostRegressor

    X_fit, y_fit, X_held, y_held = last_quarter(X, y)
    model = CatBoostRegressor(
        loss_function="RMSEWithUncertainty",
        thread_count=THREADS,
        random_seed=seed,
        verbose=False,
        allow_writing_files=False,
    ).fit(X_fit, y_fit)
    mean, variance = model.predict(X_held).T
    factor = conformal_quantile(np.abs(y_held - mean) / np.sqrt(variance))
    mean, variance = model.predict(X_test).T
    return mean[:, None] + factor * np.sqrt(variance)[:, None] * [-1, 1]


def large_cqr(X, y, X_test, seed, threads=THREADS):
    """The peer for large tables: CQR on 600 trees of 63 leaves, with labels as categories."""
    both = pd.concat([X, X_test], ignore_index=True)
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    cut, bounds = len(y) * 9 // 10, []
    for alpha in ((1 - LEVEL) / 2, (1 + LEVEL) / 2):
        model = lightgbm(600, seed, objective="quantile", alpha=alpha, num_leaves=63)
        bounds.append(model.set_params(n_jobs=threads).fit(both[:cut], y[:cut]).predict(both[cut:]))
    held, test = np.split(np.column_stack(bounds), [len(y) - cut])
    margin = conformal_quantile(np.maximum(held[:, 0] - y[cut:], y[cut:] - held[:, 1]))
    return test + np.array([-margin, margin])


def on_numbers(peer, X, y, X_test, seed):
    X, X_test = as_numbers(X, X_test)
    return peer(X, y, X_test, seed)


PEERS = {
    name: partial(on_numbers, peer)
    for name, peer in {
        "mapie_cqr": mapie_cqr,
        "mapie_cqr_500": partial(mapie_cqr, trees=500),
        "mapie_cross_cqr": mapie_cross_cqr,
        "mapie_cv_plus": mapie_cv_plus,
        "quantile_forest": quantile_forest,
        "catboost_gaussian": catboost_gaussian,
    }.items()
}
