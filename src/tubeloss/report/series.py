"""Which series a forecast's report shows: the largest, and the worst in the backtest."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tubeloss import plot
from tubeloss.report.figures import Picture, series_pictures
from tubeloss.series.backtest_result import Backtest
from tubeloss.series.ids import series_ids

_LISTED, _DRAWN = 10, 3
_RECENT_STEPS = 48


class Section(NamedTuple):
    title: str
    caption: str
    table: pd.DataFrame | None
    pictures: list[Picture]


class Fans:
    """Draws each series' latest values and, if there is one, its forecast."""

    def __init__(self, forecaster: Any, forecast: pd.DataFrame | None) -> None:
        self._time, self._target = forecaster.time_col, forecaster.target_col
        self._history: pd.DataFrame = _by_id(forecaster.history_, forecaster.id_col)
        self._forecast = None if forecast is None else _by_id(forecast, forecaster.id_col)

    def recent_means(self) -> pd.Series:
        """Return the recent mean of each series in the forecast, the largest in size first."""
        values = self._history[self._target]
        if self._forecast is not None:
            values = values[values.index.isin(self._forecast.index)]
        means = values.groupby(level=0).tail(_RECENT_STEPS).groupby(level=0, sort=False).mean()
        return means.sort_values(key=abs, ascending=False, kind="stable")

    def drawer(self, series: Any) -> Callable[..., Any] | None:
        """Return a function that draws one series' fan on ``ax``."""
        if self._forecast is None:
            return None
        past, ahead = (frame[frame.index == series] for frame in (self._history, self._forecast))
        return partial(plot.forecast_fan, past, ahead, self._time, self._target)


def _by_id(frame: pd.DataFrame, id_col: str | list[str]) -> pd.DataFrame:
    return frame.set_axis(np.asarray(series_ids(frame, id_col)))


def series_sections(
    forecaster: Any, forecast: pd.DataFrame | None, backtest: Backtest | None
) -> list[Section]:
    fans = Fans(forecaster, forecast)
    means = fans.recent_means()

    def pictures(ids: Iterable[Any]) -> list[Picture]:
        return [
            picture
            for series in ids
            for picture in series_pictures(series, len(means) == 1, fans.drawer(series), backtest)
        ]

    if len(means) == 1:
        return [Section("", "", None, pictures(means.index))]
    title = "The largest series"
    caption = f"Of {len(means):,} series, ranked by the mean of their last {_RECENT_STEPS} steps."
    if backtest is None:
        return [Section(title, caption, None, pictures(means.index[: 2 * _DRAWN]))]
    table = means.to_frame("recent").join(backtest.by_series(), how="inner")
    largest = means.index[:_DRAWN]
    sections = [Section(title, caption, table.head(_LISTED), pictures(largest))]
    worst = table.dropna(subset="mae_ratio").sort_values("mae_ratio", ascending=False)
    if len(means) > _DRAWN and len(worst):
        caption = "Ranked by their mean absolute error, divided by the naive forecast's."
        others = [series for series in worst.index[:_DRAWN] if series not in largest]
        sections.append(Section("The worst series", caption, worst.head(_LISTED), pictures(others)))
    return sections
