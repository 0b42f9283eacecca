"""What the two reports say."""

import os
from typing import Any

import jinja2
import pandas as pd

from tubeloss import __version__
from tubeloss.evaluation import Evaluation
from tubeloss.report.figures import Picture, evaluation_pictures, fan_pictures
from tubeloss.storage.atomic import replacing
from tubeloss.wording import amount, percent, shown

_MISS_FEATURES = 6
_MOST_GROUPS = 30
_ADVICE = {
    "short": "Do not rely on these intervals as they are. Recalibrate on fresh rows, or fit again.",
    "above": "The intervals are safe on rows like these, and wider than they need to be.",
}


def write_evaluation(result: Evaluation, path: str | os.PathLike[str], source: str = "") -> None:
    """Write the page for what an estimator's ``evaluate`` returned. ``source`` names the rows."""
    advice = _ADVICE.get(result.verdict or "", "")
    _write(path, result, f"Intervals for {result.target}", source, advice, [], has_row_numbers=True)


def write_forecast(
    forecaster: Any,
    forecast: pd.DataFrame,
    backtest: Evaluation,
    path: str | os.PathLike[str],
    source: str = "",
) -> None:
    """Write the page for a forecast, with the verdict of the forecaster's ``evaluate``."""
    count = forecast[forecaster.id_col].nunique()
    fans = list(fan_pictures(forecaster, forecast))
    advice = (
        f"This is a backtest: past forecasts of {forecaster.h} steps, each made without the values "
        "that it predicts. Misses come in runs, and the confidence interval allows for that."
    )
    if len(fans) < count:
        advice += f" The first {len(fans)} of {count:,} series are drawn."
    _write(
        path,
        backtest,
        f"Forecast of {backtest.target}",
        source,
        advice,
        fans,
        has_row_numbers=False,
    )


def _write(
    path: str | os.PathLike[str],
    result: Evaluation,
    title: str,
    source: str,
    advice: str,
    first_pictures: list[Picture],
    has_row_numbers: bool,
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tubeloss.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"amount": amount, "percent": percent, "shown": shown}
    misses = result.worst_misses()
    telling = result.width_drivers.index if result.predict_interval else result.features.columns
    groups = None if result.groups is None else result.by(result.groups)
    page = environment.get_template("page.html").render(
        title=title,
        source=source,
        result=result,
        advice=advice,
        weak_spots=result.weak_spots() if result.verdict in ("holds", "above") else [],
        pictures=[*first_pictures, *evaluation_pictures(result)],
        groups=groups if groups is None else groups.nsmallest(_MOST_GROUPS, "high"),
        group_count=0 if groups is None else len(groups),
        misses=misses,
        miss_features=result.features[telling[:_MISS_FEATURES]].iloc[misses["place"]],
        has_row_numbers=has_row_numbers,
        version=__version__,
    )
    with replacing(path) as file:
        file.write(page.encode())
