"""Which series a forecast's report shows: the largest, and the worst in the backtest."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

from tubeloss.report.figures import Picture, fan_drawer, series_pictures
from tubeloss.series.backtest_result import Backtest

_LISTED, _DRAWN = 10, 3
_RECENT_STEPS = 48


class Section(NamedTuple):
    title: str
    caption: str
    table: pd.DataFrame | None
    pictures: list[Picture]


def recent_means(forecaster: Any, history: pd.DataFrame, forecast: pd.DataFrame) -> pd.Series:
    """Return the recent mean of each series in the forecast, the largest in size first."""
    id_col = forecaster.id_col
    recent = history[history[id_col].isin(forecast[id_col])].groupby(id_col).tail(_RECENT_STEPS)
    means = recent.groupby(id_col, sort=False)[forecaster.target_col].mean()
    return means.sort_values(key=abs, ascending=False, kind="stable")


def series_sections(
    forecaster: Any, forecast: pd.DataFrame, backtest: Backtest | None
) -> list[Section]:
    history = forecaster.history_
    means = recent_means(forecaster, history, forecast)

    def pictures(ids: Iterable[Any]) -> list[Picture]:
        return [
            picture
            for series in ids
            for picture in series_pictures(
                series, len(means) == 1, fan_drawer(forecaster, history, forecast, series), backtest
            )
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
