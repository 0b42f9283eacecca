"""Forecasters by name. Each gives (n, 2) bounds in the order of series, then time."""

import time
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.protocol import THREADS
from tubeloss import TubeForecaster
from tubeloss.maths.loss import Tube

LEVEL = 0.95
TRAINING_SECONDS = []


@dataclass(frozen=True)
class QuantilePair:
    lower: object
    upper: object
    r = 0.5

    def predict(self, cases, workers):
        return between(
            [self.lower.predict(cases, workers).lower, self.upper.predict(cases, workers).upper]
        )


def between(ends):
    middle, half = np.mean(ends, axis=0), np.maximum(np.ptp(ends, axis=0), 0.3) / 2
    return Tube(middle - half, middle, middle + half, middle)


class HeadForecaster(TubeForecaster):
    """The same inputs, LSTM and calibration, with any heads: one network for each."""

    heads = ()

    def _refine(self, training, settings, rng, workers):
        import benchmarks.claims.networks  # noqa: F401  It defines the quantile heads.
        from tubeloss.series.network_refiner import fit_network_refiner

        start = time.perf_counter()
        fits = []
        for head in self.heads:
            with patch("tubeloss.series.network_refiner._HEAD", head):
                fits.append(fit_network_refiner("lstm", training, settings, rng, workers))
        TRAINING_SECONDS.append(time.perf_counter() - start)
        if len(fits) == 1:
            return fits[0]
        pair = QuantilePair(*(fit.model for fit in fits))
        return fits[0]._replace(model=pair, tube=between([fits[0].tube.lower, fits[1].tube.upper]))


def tubeloss(train, test, h, seasons, model="auto", heads=None):
    """With `h=1`, every test point is forecast from the points before it, without a refit."""
    cls = HeadForecaster if heads else TubeForecaster
    forecaster = cls(
        h, model, season_length=seasons[0] if h > 1 else None, n_jobs=THREADS, random_state=0
    )
    forecaster.heads = heads
    if h > 1:
        return forecaster.fit(train).predict().iloc[:, -2:].to_numpy()
    return forecaster.cross_validation(joined(train, test), len(test)).iloc[:, -2:].to_numpy()


def joined(train, test):

    return pd.concat([train, test], ignore_index=True)


def statistical(make_model, train, test, h, seasons):
    from statsforecast import StatsForecast

    model = make_model(seasons)
    if h > 1:
        result = StatsForecast([model], freq=1, n_jobs=THREADS).forecast(h, train, level=[95])
        return result.iloc[:, -2:].to_numpy()
    y = joined(train, test)["y"].to_numpy(float)
    model.fit(y[: len(train)])
    # A thousand points of history are plenty to run the fitted filter forward.
    ahead = [model.forward(y[:end][-1000:], 1, level=[95]) for end in range(len(train), len(y))]
    return np.array([[step["lo-95"][0], step["hi-95"][0]] for step in ahead])


def auto_ets(seasons):
    from statsforecast.models import AutoETS

    return AutoETS(season_length=seasons[0] if seasons[0] <= 24 else 1)


def mstl(seasons):
    from statsforecast.models import MSTL

    return MSTL(season_length=seasons)


def mlforecast(train, test, h, seasons):
    """LightGBM on scaled, differenced lags, with mlforecast's conformal intervals."""
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.target_transforms import Differences, LocalStandardScaler
    from mlforecast.utils import PredictionIntervals

    season, shortest = seasons[0], train.groupby("unique_id").size().min()
    is_long = shortest > 10 * season
    lags = sorted({*range(1, 13), *([season, 2 * season, *seasons] if is_long else [])})
    model = MLForecast(
        LGBMRegressor(n_estimators=200, n_jobs=THREADS, verbose=-1, random_state=0),
        freq=1,
        lags=lags,
        target_transforms=[
            Differences([season if is_long and h > 1 else 1]),
            LocalStandardScaler(),
        ],
    )
    # Each series needs that many whole windows; the shortest monthly ones allow only two halves.
    windows = int(np.clip((shortest // 3) // h, 2, 100))
    reach = h if windows * h + 2 < shortest else 1
    model.fit(
        train,
        prediction_intervals=PredictionIntervals(n_windows=windows if reach == h else 10, h=reach),
        dropna=False,
    )
    if h > 1:
        return model.predict(h, level=[95]).iloc[:, -2:].to_numpy()
    bounds = []
    for row in range(len(test)):
        bounds.append(model.predict(1, level=[95]).iloc[0, -2:].to_numpy(float))
        model.update(test.iloc[[row]])
    return np.array(bounds)


OURS = {
    "tubeloss": tubeloss,
    "T-LSTM": partial(tubeloss, model="lstm", heads=["centred"]),
    "T-LSTM (plain)": partial(tubeloss, model="lstm", heads=["plain"]),
    "Q-LSTM (two networks)": partial(
        tubeloss, model="lstm", heads=["lower quantile", "upper quantile"]
    ),
    "Q-LSTM (two heads)": partial(tubeloss, model="lstm", heads=["two heads"]),
}
METHODS = OURS | {
    "AutoETS": partial(statistical, auto_ets),
    "MSTL": partial(statistical, mstl),
    "mlforecast": mlforecast,
}
