"""What a local forecaster is given, and what it gives back."""

from typing import NamedTuple, Protocol

import numpy as np

from tubeloss.maths.checks import Floats


class LocalForecast(NamedTuple):
    """``forecast`` and its standard error ``scale`` are (windows, h).

    ``errors`` are the latest one-step errors, and ``cost`` their negative log likelihood.
    """

    forecast: Floats
    scale: Floats
    errors: Floats
    cost: Floats


class LocalForecaster(Protocol):
    def forecast(self, windows: Floats, h: int) -> LocalForecast:
        """``windows`` has a row for each origin, without gaps, and ends with that origin."""


def mean_forecast(forecasters: list[LocalForecaster], windows: Floats, h: int) -> LocalForecast:
    forecasts = [forecaster.forecast(windows, h) for forecaster in forecasters]
    shortest = min(each.errors.shape[1] for each in forecasts)
    aligned = (each._replace(errors=each.errors[:, -shortest:]) for each in forecasts)
    return LocalForecast(*(np.mean(part, axis=0) for part in zip(*aligned, strict=True)))
