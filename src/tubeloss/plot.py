"""Plots of intervals and forecasts.

Each function draws on ``ax``, or on a new figure, and returns the matplotlib axes.
"""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import FuncFormatter, PercentFormatter

from tubeloss.evaluation import Evaluation, parts_of
from tubeloss.maths.checks import first_few
from tubeloss.series.backtest_result import Backtest
from tubeloss.wording import percent, shortened

__all__ = [
    "calibration",
    "coverage_by_feature",
    "coverage_by_width",
    "forecast_fan",
    "intervals",
    "past_forecasts",
    "width_drivers",
]

_BLUE, _RED, _GREY = "#1f77b4", "#c8401a", "0.35"
_LONGEST_LABEL = 36


def intervals(result: Evaluation, ax: Axes | None = None, most_rows: int = 150) -> Axes:
    """Draw a random sample of the intervals with the actual values, in order of prediction.

    Parameters
    ----------
    result : Evaluation
        What an estimator's ``evaluate`` returned.
    ax : Axes, optional
        Where to draw.
    most_rows : int, default=150
        The size of the sample.
    """
    ax = _prepared(ax)
    rows = result.rows.assign(is_covered=result.is_covered)
    rows = rows.sample(min(most_rows, len(rows)), random_state=0).sort_values("prediction")
    places, hit = np.arange(1, len(rows) + 1), rows["is_covered"].to_numpy()
    label = f"{percent(result.confidence_level)} {result.bounds_name}"
    width, ends = np.clip(250 / len(rows), 1.5, 6), [rows["lower"], rows["upper"]]
    if result.side != "both":  # The open side runs to the edge of the values shown.
        drawn = rows[["actual", "prediction", result.side]].to_numpy()
        ends = [rows[result.side], drawn.min() if result.side == "upper" else drawn.max()]
    ax.vlines(places, *ends, color=_BLUE, alpha=0.35, lw=width, label=label)
    ax.plot(places[hit], rows["actual"][hit], ".", color="0.15", markersize=4, label="inside")
    ax.plot(places[~hit], rows["actual"][~hit], "x", color=_RED, markersize=5, label="missed")
    ax.set_xlabel(f"{len(rows):,} of {len(result.rows):,} rows, in order of prediction")
    ax.set_xticks([])
    _label_target(ax, result.target)
    _legend_above(ax)
    return ax


def calibration(result: Evaluation, ax: Axes | None = None) -> Axes:
    """Draw observed against promised coverage. Points under the diagonal fall short.

    Parameters
    ----------
    result, ax
        As in `intervals`.
    """
    ax = _prepared(ax)
    promised, observed = np.array(list(result.curve.items())).T
    low, high = result.range_of(observed)
    ends = [min(promised.min(), 0.5), 1]
    ax.plot(ends, ends, "--", color=_GREY, linewidth=1, label="as promised")
    errors = [observed - low, high - observed]
    ax.errorbar(
        promised, observed, errors, fmt="o-", color=_BLUE, ms=4, label="observed, 95% range"
    )
    ax.set(xlabel="Promised coverage", ylabel="Observed coverage")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    _legend_above(ax)
    return ax


def coverage_by_width(result: Evaluation, ax: Axes | None = None) -> Axes:
    """Draw coverage from the narrowest intervals to the widest.

    Parameters
    ----------
    result, ax
        As in `intervals`.
    """
    # Single precision merges widths that differ only by rounding.
    parts = parts_of(pd.Series(result.widths, dtype="float32"))
    return _coverage_dots(result, result.by(parts), result.width_name.capitalize(), ax)


def coverage_by_feature(result: Evaluation, feature: str, ax: Axes | None = None) -> Axes:
    """Draw coverage for a column's commonest labels or fifths of its values, and its short slices.

    Parameters
    ----------
    result, ax
        As in `intervals`.
    feature : str
        Any column of the evaluated table.
    """
    return _coverage_dots(result, result.with_short_slices(feature), feature, ax)


def width_drivers(result: Evaluation, ax: Axes | None = None, count: int = 8) -> Axes:
    """Draw the features that move the width most, as `Evaluation.width_drivers` finds them.

    Parameters
    ----------
    result, ax
        As in `intervals`.
    count : int, default=8
        The most features to draw.
    """
    ax = _prepared(ax)
    drivers = result.width_drivers.head(count)
    ax.barh(range(len(drivers)), drivers, color=_BLUE, height=0.6)
    _label_rows(ax, drivers.index)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlim(0, max(1.05 * drivers.to_numpy().max(initial=0), 0.01))
    ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel(f"Change in {result.width_name} when shuffled")
    return ax


def forecast_fan(
    history: pd.DataFrame,
    forecast: pd.DataFrame,
    time_col: str = "ds",
    target_col: str = "y",
    ax: Axes | None = None,
) -> Axes:
    """Draw one series' recent history, its forecast, and a band for each level.

    Quantiles that mirror each other, such as 0.1 and 0.9, make a band. A bound or a quantile
    without a partner is a line.

    Parameters
    ----------
    history : DataFrame
        One series' past rows.
    forecast : DataFrame
        That series' rows of what `TubeForecaster.predict` returned.
    time_col : str, default="ds"
        The column of times, in both frames.
    target_col : str, default="y"
        The column of values in ``history``.
    ax : Axes, optional
        Where to draw.
    """
    if forecast[time_col].duplicated().any():
        raise ValueError("The forecast holds several series. Select the rows of one.")
    ax = _prepared(ax, (9, 3.5))
    recent = history.sort_values(time_col).tail(max(4 * len(forecast), 48))
    ax.plot(recent[time_col], recent[target_col], color="0.25", linewidth=1, label="history")
    bands, lines = _bands_and_lines(forecast)
    _draw_forecast(ax, forecast[time_col], forecast["tube"], bands)
    for (label, line), dashes in zip(lines.items(), cycle(["--", ":", "-."])):
        marker = "_" if len(forecast) == 1 else ""
        ax.plot(forecast[time_col], line, ls=dashes, marker=marker, color=_BLUE, lw=1, label=label)
    _label_times(ax, forecast[time_col])
    _label_target(ax, target_col)
    _legend_above(ax)
    return ax


def past_forecasts(result: Backtest, series: Any = None, ax: Axes | None = None) -> Axes:
    """Draw one series' forecasts in a backtest over time, against the actual values.

    Parameters
    ----------
    result : Backtest
        What `TubeForecaster.evaluate` returned.
    series : str or int, optional
        The id of the series, if the backtest has several.
    ax : Axes, optional
        Where to draw.
    """
    rows = result.rows.assign(is_covered=result.is_covered).join(result.forecasts)
    rows = rows if series is None else rows[rows["series"] == series]
    if rows["series"].nunique() != 1:
        ids = first_few(map(repr, result.forecasts["series"].drop_duplicates()))
        raise ValueError(f"series must be one of the backtest's ids: {ids}; got {series!r}.")
    ax = _prepared(ax, (9, 3.5))
    ax.plot(rows["time"], rows["actual"], ".-", color="0.25", lw=1, ms=3, label="actual")
    for _, window in rows.groupby("cutoff"):
        band = {f"{percent(result.confidence_level)} interval": (window["lower"], window["upper"])}
        _draw_forecast(ax, window["time"], window["prediction"], band)
    missed = rows[~rows["is_covered"]]
    ax.plot(missed["time"], missed["actual"], "x", color=_RED, markersize=6, label="missed")
    _label_times(ax, rows["time"])
    _label_target(ax, result.target)
    _legend_above(ax)
    return ax


def _bands_and_lines(forecast: pd.DataFrame) -> tuple[dict[str, Any], dict[str, pd.Series]]:
    """Return the pairs of bounds, the narrowest first, and the single ones, by their labels."""
    lows, highs, quantiles = (
        {
            float(name.removeprefix(prefix)): column
            for name, column in forecast.items()
            if str(name).startswith(prefix)
        }
        for prefix in ("tube-lo-", "tube-hi-", "tube-q-")
    )
    bands = {f"{p:g}% interval": (lows.pop(p), highs.pop(p)) for p in sorted({*lows} & {*highs})}
    for low in sorted(quantiles, reverse=True):
        if low < 50 and (high := round(100 - low, 8)) in quantiles:
            bands[f"{low:g}% to {high:g}%"] = quantiles.pop(low), quantiles.pop(high)
    kinds = {"lower bound": lows, "upper bound": highs, "quantile": quantiles}
    lines = {f"{p:g}% {kind}": line for kind, left in kinds.items() for p, line in left.items()}
    return bands, lines


def _draw_forecast(
    ax: Axes, times: pd.Series, points: pd.Series, bands: dict[str, tuple[pd.Series, pd.Series]]
) -> None:
    is_single = len(times) == 1
    ax.plot(times, points, "o" if is_single else "-", color=_BLUE, label="forecast")
    for depth, (label, band) in enumerate(bands.items()):
        alpha = 0.3 / (1 + depth)
        if is_single:
            ax.vlines(times, *band, color=_BLUE, alpha=alpha, linewidth=8, label=label)
        else:
            ax.fill_between(times, *band, color=_BLUE, alpha=alpha, linewidth=0, label=label)


def _label_times(ax: Axes, times: pd.Series) -> None:
    if times.dtype.kind == "M":
        locator = AutoDateLocator(tz=times.dt.tz, minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, tz=times.dt.tz))  # type: ignore[no-untyped-call]


def _coverage_dots(result: Evaluation, table: pd.DataFrame, title: str, ax: Axes | None) -> Axes:
    ax = _prepared(ax)
    places = np.arange(len(table))
    colours = np.where(table["is_short"], _RED, _BLUE).tolist()
    label = f"promised {percent(result.confidence_level)}"
    ax.axvline(result.confidence_level, linestyle="--", color=_GREY, linewidth=1, label=label)
    ax.hlines(places, table["low"], table["high"], color=colours, alpha=0.5, linewidth=2)
    for is_short, style, name in [(False, "o", "observed"), (True, "X", "short")]:
        if (chosen := (table["is_short"] == is_short).to_numpy()).any():
            colour = _RED if is_short else _BLUE
            ax.plot(
                table["coverage"][chosen],
                places[chosen],
                style,
                color=colour,
                label=name,
                clip_on=False,
            )
    _label_rows(ax, table.index)
    lowest = min(table["low"].min(), result.confidence_level - 0.1)
    ax.set_xlim(lowest - 0.02, 1.01)
    ax.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set_xlabel("Coverage, with its 95% range")
    ax.set_ylabel(_as_label(title), parse_math=False)
    _legend_above(ax)
    return ax


def _prepared(ax: Axes | None, size: tuple[float, float] = (6, 3.8)) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _label_rows(ax: Axes, names: pd.Index) -> None:
    # Without parse_math=False, text between two dollar signs would be read as a formula.
    ax.set_yticks(range(len(names)), [_as_label(name) for name in names], parse_math=False)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)


def _label_target(ax: Axes, name: str) -> None:
    ax.set_ylabel(_as_label(name), parse_math=False)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))


def _legend_above(ax: Axes) -> None:
    handles, labels = ax.get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))
    ax.legend(
        once.values(),
        once.keys(),
        frameon=False,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=4,
        borderaxespad=0,
        columnspacing=1,
        handlelength=1.4,
        handletextpad=0.4,
    )


def _as_label(label: object) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in str(label))
    return shortened(text, _LONGEST_LABEL)
