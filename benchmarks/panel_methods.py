"""The methods of `benchmarks.panels`. Each gives a point and both bounds for every future row."""

from functools import cache, partial

import holidays
import numpy as np

from benchmarks.panel_tasks import LEVEL
from benchmarks.protocol import THREADS
from tubeloss import TubeForecaster

_TAIL = round((1 - LEVEL) / 2, 6)


def fitted_tubeloss(task, past, **settings):
    model = TubeForecaster(
        task.h,
        confidence_level=LEVEL,
        future_features=task.known,
        holidays=task.holidays,
        n_jobs=THREADS,
        random_state=0,
        **settings,
    )
    return model.fit(past)


def tubeloss(task, past, future, **settings):
    return (
        fitted_tubeloss(task, past, **settings).predict(future if task.known else None).iloc[:, -3:]
    )


def with_holidays(task, table):
    if not task.holidays:
        return table
    days = holidays.country_holidays(task.holidays, years=table["ds"].dt.year.unique().tolist())
    return table.assign(is_holiday=table["ds"].dt.date.isin(set(days)) * 1.0)


@cache
def chronos_pipeline():
    import torch
    from chronos import BaseChronosPipeline

    torch.set_num_threads(THREADS)
    return BaseChronosPipeline.from_pretrained("amazon/chronos-2", device_map="cpu")


def chronos_2(task, past, future):
    past, future = (with_holidays(task, part) for part in (past, future))
    result = chronos_pipeline().predict_df(
        past.groupby("unique_id").tail(2048),
        future_df=future if future.shape[1] > 2 else None,
        prediction_length=task.h,
        quantile_levels=[0.5, _TAIL, 1 - _TAIL],
        id_column="unique_id",
        timestamp_column="ds",
        target="y",
    )
    return future[["unique_id", "ds"]].merge(result).iloc[:, -3:]


def mlforecast(task, past, future):
    """LightGBM on scaled lags, dates and the features, with mlforecast's conformal intervals."""
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.target_transforms import LocalStandardScaler
    from mlforecast.utils import PredictionIntervals

    past, future = (with_holidays(task, part) for part in (past, future))
    shortest = past.groupby("unique_id").size().min()
    model = MLForecast(
        LGBMRegressor(n_jobs=THREADS, verbose=-1, random_state=0),
        freq=task.freq,
        lags=sorted({*range(1, 8), task.season, 2 * task.season}),
        date_features=["hour", "dayofweek", "month"],
        target_transforms=[LocalStandardScaler()],
    )
    windows = int(np.clip(shortest // 3 // task.h, 2, 5))
    intervals = PredictionIntervals(n_windows=windows, h=task.h)
    model.fit(past, prediction_intervals=intervals, static_features=[], dropna=False)
    X_df = future if future.shape[1] > 2 else None
    result = model.predict(task.h, level=[round(100 * LEVEL)], X_df=X_df)
    return future[["unique_id", "ds"]].merge(result).iloc[:, -3:]


METHODS = {
    "tubeloss": tubeloss,
    "tubeloss, chronos": partial(tubeloss, model="chronos"),
    "tubeloss, fast": partial(tubeloss, preset="fast"),
    "Chronos-2": chronos_2,
    "mlforecast": mlforecast,
}
