"""Plots. Each returns its matplotlib axes."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

__all__ = ["forecast_fan"]


def forecast_fan(
    history: pd.DataFrame,
    forecast: pd.DataFrame,
    time_col: str = "ds",
    target_col: str = "y",
    ax: Axes | None = None,
) -> Axes:
    """Draw one series' recent history, its forecast, and a band for each level.

    Parameters
    ----------
    history, forecast : data frame
        One series' rows, of the data and of what `TubeForecaster.predict` returned.
    """
    if forecast[time_col].duplicated().any():
        raise ValueError("The forecast holds several series. Select the rows of one.")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(9, 3.5), layout="constrained")[1]
    recent = history.sort_values(time_col).tail(max(4 * len(forecast), 48))
    ax.plot(recent[time_col], recent[target_col], color="0.25", linewidth=1, label="history")
    times, is_single = forecast[time_col], len(forecast) == 1
    ax.plot(times, forecast["tube"], "o" if is_single else "-", color="C0", label="forecast")
    levels = [name.removeprefix("tube-hi-") for name in forecast if name.startswith("tube-hi-")]
    for depth, level in enumerate(levels):
        band = times, forecast[f"tube-lo-{level}"], forecast[f"tube-hi-{level}"]
        alpha, label = 0.3 / (1 + depth), f"{level}% interval"
        if is_single:
            ax.vlines(*band, color="C0", alpha=alpha, linewidth=8, label=label)
        else:
            ax.fill_between(*band, color="C0", alpha=alpha, linewidth=0, label=label)
    if times.dtype.kind == "M":
        locator = AutoDateLocator(tz=times.dt.tz)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, tz=times.dt.tz))  # type: ignore[no-untyped-call]
    ax.set_ylabel(target_col, parse_math=False, wrap=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
