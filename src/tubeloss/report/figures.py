"""A report's plots, as images inside the page."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import matplotlib
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from tubeloss import plot
from tubeloss.evaluation import Evaluation
from tubeloss.series.backtest_result import Backtest

_MOST_FEATURES = 4
# Widths that differ by less than this share are all the same.
_ROUNDING = 1e-6
# The browser draws the text, in any script. The salt makes equal plots equal files.
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "tubeloss", "font.size": 9.5}


class Picture(NamedTuple):
    title: str
    caption: str
    source: str


def evaluation_pictures(result: Evaluation) -> Iterator[Picture]:
    bounds, width, is_pair = result.bounds_name, result.width_name, result.side == "both"
    spans = "intervals" if is_pair else "margins"
    yield _picture(
        f"{bounds.capitalize()}s and actual values",
        f"Each bar {'is' if is_pair else 'ends at'} one row's {bounds}. Crosses are values that it "
        "missed.",
        partial(plot.intervals, result),
    )
    yield _picture(
        "Observed against promised coverage",
        "Points under the dashed line cover less often than promised.",
        partial(plot.calibration, result),
    )
    yield _picture(
        f"Coverage by {width}",
        f"Narrow {spans} should cover the actual value as often as wide ones.",
        partial(plot.coverage_by_width, result),
    )
    if result.predict_interval and result.width_drivers.sum() > _ROUNDING:
        yield _picture(
            f"What makes {spans} wide",
            f"How much a row's {width} changes when the feature's values are shuffled among rows.",
            partial(plot.width_drivers, result),
        )
    for name in result.features_to_show(_MOST_FEATURES):
        yield _picture(
            f"Coverage by {name}",
            "A cross marks rows whose coverage is too low to be bad luck.",
            partial(plot.coverage_by_feature, result, name),
        )


def series_pictures(
    series: Any, is_alone: bool, draw_fan: Callable[..., Any] | None, backtest: Backtest | None
) -> Iterator[Picture]:
    suffix = "" if is_alone else f" for {series}"
    if draw_fan:
        caption = "The latest values, then the forecast inside its interval."
        yield _picture(f"Forecast{suffix}", caption, draw_fan)
    if backtest and (backtest.forecasts["series"] == series).any():
        yield _picture(
            f"Past forecasts{suffix}",
            "Each band was forecast from the values before it.",
            partial(plot.past_forecasts, backtest, series),
        )


def _picture(title: str, caption: str, draw: Callable[..., Any]) -> Picture:
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(5, 3.3), dpi=72)
        FigureCanvasSVG(figure)  # So the text is measured as it is drawn.
        draw(ax=figure.subplots())
        # Laid out once, here. With `layout="tight"`, saving would draw the figure twice.
        TightLayoutEngine(pad=0.6).execute(figure)
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
    return Picture(title, caption, source)
