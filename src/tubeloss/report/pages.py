"""The reports on an evaluation and on a forecast."""

import os
from typing import Any

import jinja2
import pandas as pd

from tubeloss import __version__
from tubeloss.evaluation import Evaluation
from tubeloss.evaluation.verdicts import weakest_first
from tubeloss.report.figures import evaluation_pictures
from tubeloss.report.series import series_sections
from tubeloss.series.backtest_result import Backtest
from tubeloss.storage.atomic import replacing
from tubeloss.wording import amount, percent, shown

_MISS_FEATURES = 6
_MOST_GROUPS = 30
_ADVICE = {
    "short": "The bounds miss too often. Recalibrate the model on fresh rows, or fit again.",
    "above": "The bounds are safe on rows like these, and wider than they need to be.",
}
_ADVICE_ON_SLICES = (
    "The bounds miss too often on those rows. If they share a label, calibrate the model by that "
    "column. If they are the latest rows, update it. Otherwise fit again, with more rows like them."
)


def write_evaluation(result: Evaluation, path: str | os.PathLike[str], source: str = "") -> None:
    """Write an evaluation as one HTML page: its verdict, short slices, plots and worst misses.

    Parameters
    ----------
    result : Evaluation
        What an estimator's ``evaluate`` returned.
    path : str or path
        The file to write.
    source : str, optional
        A line under the title, to say which model and rows these are.
    """
    is_in_slices = result.verdict != result.overall_verdict
    advice = _ADVICE_ON_SLICES if is_in_slices else _ADVICE.get(result.verdict or "", "")
    title = f"{result.bounds_name.capitalize()}s for {result.target}"
    _write(path, title=title, source=source, advice=advice, **_evaluation_parts(result))


def write_forecast(
    forecaster: Any,
    forecast: pd.DataFrame | None,
    backtest: Backtest | None,
    path: str | os.PathLike[str],
    source: str = "",
) -> None:
    """Write a forecast as one HTML page, with plots of the largest series and the backtest.

    Parameters
    ----------
    forecaster : TubeForecaster
        The fitted forecaster.
    forecast : DataFrame or None
        What its ``predict`` returned. With None, the page shows only the past forecasts.
    backtest : Backtest or None
        What its ``evaluate`` or ``evaluate_forecasts`` returned. With None, the page says that
        nothing was checked.
    path : str or path
        The file to write.
    source : str, optional
        A line under the title, to say which data this is.
    """
    advice = (
        f"This is a backtest: forecasts with a horizon of {forecaster.h} were made from earlier "
        "dates, and compared with what then happened."
    )
    _write(
        path,
        title=f"Forecast of {forecaster.target_col}",
        source=source,
        advice=advice,
        backtest=backtest,
        series_sections=series_sections(forecaster, forecast, backtest),
        **(_evaluation_parts(backtest) if backtest else {"result": None}),
    )


def _evaluation_parts(result: Evaluation) -> dict[str, Any]:
    misses = result.worst_misses()
    features = result.width_drivers.index if result.predict_interval else result.features.columns
    groups = None if result.groups is None else result.by(result.groups).pipe(weakest_first)
    return {
        "result": result,
        "slices": result.short_slices.head(_MOST_GROUPS),
        "pictures": list(evaluation_pictures(result)),
        "groups": groups if groups is None else groups.head(_MOST_GROUPS),
        "group_count": 0 if groups is None else len(groups),
        "bounds": ["lower", "upper"] if result.side == "both" else [result.side],
        "misses": misses,
        "miss_features": result.features[features[:_MISS_FEATURES]].iloc[misses["place"]],
    }


def _write(path: str | os.PathLike[str], **parts: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tubeloss.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"amount": amount, "percent": percent, "shown": shown}
    environment.filters |= {"share": "{:.1%}".format, "whole": "{:,}".format}
    defaults: dict[str, Any] = {"backtest": None, "series_sections": [], "version": __version__}
    page = environment.get_template("page.html").render(defaults | parts)
    with replacing(path) as file:
        file.write(page.encode())
