"""A report's plots, as images inside the page."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from tubeloss import plot
from tubeloss.evaluation import Evaluation

_MOST_FEATURES = 4
_SHOWN_SERIES = 6
# The browser draws the text, in any script. The salt makes equal plots equal files.
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "tubeloss", "font.size": 9.5}


class Picture(NamedTuple):
    title: str
    caption: str
    source: str


def evaluation_pictures(result: Evaluation) -> Iterator[Picture]:
    yield _picture(
        "Intervals and actual values",
        "Each bar is one row's interval. Crosses are values that it missed.",
        partial(plot.intervals, result),
    )
    yield _picture(
        "Observed against promised coverage",
        "Points on the dashed line keep their promise. Points under it fall short.",
        partial(plot.calibration, result),
    )
    yield _picture(
        "Coverage by width",
        "Narrow intervals should hold as often as wide ones.",
        partial(plot.coverage_by_width, result),
    )
    if result.predict_interval and result.width_drivers.sum() > 0:
        yield _picture(
            "What makes intervals wide",
            "How far a row's width moves when it gets another row's value of the feature.",
            partial(plot.width_drivers, result),
        )
    for name in result.most_uneven(_MOST_FEATURES):
        yield _picture(
            f"Coverage by {name}",
            "A cross marks a part that is short by more than luck explains.",
            partial(plot.coverage_by_feature, result, name),
        )


def fan_drawers(forecaster: Any, forecast: pd.DataFrame) -> dict[str, Callable[..., Any]]:
    """Return, for each of the first few series, a function that draws its fan on ``ax``."""
    history, id_col = forecaster.history_, forecaster.id_col
    return {
        str(series): partial(
            plot.forecast_fan,
            history[history[id_col] == series],
            forecast[forecast[id_col] == series],
            forecaster.time_col,
            forecaster.target_col,
        )
        for series in forecast[id_col].unique()[:_SHOWN_SERIES]
    }


def fan_pictures(forecaster: Any, forecast: pd.DataFrame) -> Iterator[Picture]:
    drawers = fan_drawers(forecaster, forecast)
    for series, draw in drawers.items():
        title = f"Forecast for {series}" if len(drawers) > 1 else "Forecast"
        yield _picture(title, "The latest values, then the forecast inside its interval.", draw)


def _picture(title: str, caption: str, draw: Callable[..., Any]) -> Picture:
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(5, 3.3), layout="constrained")
        draw(ax=figure.subplots())
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
    return Picture(title, caption, source)
