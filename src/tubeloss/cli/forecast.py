"""`tubeloss forecast`."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tubeloss import metrics
from tubeloss.cli.inputs import open_table
from tubeloss.cli.options import Source, check_output
from tubeloss.cli.terminal import amount, note, percent, progress
from tubeloss.files.cells import check_format, write_table
from tubeloss.files.values import Reader
from tubeloss.parts.atomic import replacing
from tubeloss.parts.schema import ISO_DATE, Schema
from tubeloss.series.clock import Clock

_PLOT_FORMATS = (".png", ".svg", ".pdf")
_PLOTTED_SERIES = 6


def run_forecast(
    forecaster: Any,
    source: Source,
    future: Path | None,
    output: Path | None,
    plot: Path | None,
    backtest_windows: int,
) -> None:
    for path in filter(None, [output, plot]):
        check_output(path, source.path, *filter(None, [future]))
    if output:
        check_format(output)
    if plot and plot.suffix.lower() not in _PLOT_FORMATS:
        raise ValueError(f"--plot must end in one of {', '.join(_PLOT_FORMATS)}; got {plot}.")
    reader = open_table(source)
    future_reader = open_table(source._replace(path=future, na=None)) if future else None
    table, X_df = _read(forecaster, reader, future_reader)
    with progress():
        forecast = forecaster.fit(table).predict(X_df)
    seasons = " and ".join(map(str, forecaster.season_lengths_))
    found = f"seasons of {seasons} steps" if seasons else "no season"
    count = len(forecast) // forecaster.h
    note(f"Forecast {count:,} series, with {found}.")
    if backtest_windows:
        note(_backtest_summary(forecaster, table, backtest_windows))
    if plot:
        _save_fans(forecaster, forecast, plot)
    has_ids = forecaster.id_col in table
    write_table(forecast if has_ids else forecast.drop(columns=forecaster.id_col), output)
    if output:
        note(f"Wrote {len(forecast):,} rows to {output}.")


def _read(
    forecaster: Any, reader: Reader, future: Reader | None
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Read both files, and give the forecaster the columns' names as they stand there."""
    find = reader.cells.find
    time, target = find(forecaster.time_col), find(forecaster.target_col)
    has_ids = forecaster.id_col != "unique_id" or "unique_id" in reader.cells.frame
    ids = [find(forecaster.id_col)] if has_ids else []
    static = [find(name) for name in forecaster.static_features or []]
    table = pd.DataFrame({time: _times(reader, time), target: reader.target(target)})
    for name in ids:
        table[name] = reader.names(name)
    X_df, known = None, []
    if future:
        listed = [find(name) for name in future.cells.frame]
        known = [name for name in listed if name not in [time, target, *ids, *static]]
        if not known:
            raise ValueError("The --future file has no columns besides the time and the series.")
    for name in static + known:
        table[name] = reader.infer(name)
    if future:
        columns = Schema.infer(table[known], True).columns
        X_df = pd.DataFrame({column.name: future.like(column) for column in columns})
        X_df[time] = _times(future, future.cells.find(time), after=table[time])
        for name in ids:
            X_df[name] = future.names(future.cells.find(name))
    forecaster.set_params(
        time_col=time, target_col=target, future_features=known, static_features=static
    )
    forecaster.set_params(**({"id_col": ids[0]} if ids else {}))
    return table, X_df


def _times(reader: Reader, name: str, after: pd.Series | None = None) -> pd.Series:
    """Where days and months could be swapped, take the reading that gives a regular series."""
    cells = reader.cells.frame[name]
    if len(cells) == 0:
        raise ValueError("The table has a header but no rows.")
    if reader.cells.delimiter is None:
        return cells
    text = cells.str.strip()
    if not reader.date_format and text.str.fullmatch(r"-?\d+(\.0*)?").mean() > 0.5:
        return reader.numbers(name)
    if not reader.date_format and text.str.fullmatch(ISO_DATE.pattern).all():
        return text.astype(object)  # The forecaster parses these itself, with their offsets.

    def gaps(reading: pd.Series) -> float:
        earlier = [] if after is None else [pd.to_datetime(after)]
        times = pd.DatetimeIndex(pd.concat([*earlier, reading]).dropna().unique()).sort_values()
        try:
            return float(
                np.ptp(Clock.infer(times, np.zeros(len(times), int)).ticks(times)) / len(times)
            )
        except ValueError:
            return np.inf

    return reader.dates(name, cost=gaps)


def _backtest_summary(forecaster: Any, table: pd.DataFrame, windows: int) -> str:
    with warnings.catch_warnings(action="ignore"):  # The forecast has given them already.
        result = forecaster.cross_validation(table, n_windows=windows, step_size=forecaster.h)
    y, (lower, upper) = result[forecaster.target_col], result.to_numpy()[:, -2:].T
    return (
        f"Backtest over {windows} windows: the {percent(forecaster.confidence_level)} intervals "
        f"held {metrics.coverage(y, lower, upper):.1%} of {len(y):,} values.\n"
        f"Their average width was {amount(metrics.mean_width(lower, upper))}."
    )


def _save_fans(forecaster: Any, forecast: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    from tubeloss.plot import forecast_fan

    history, id_col = forecaster.history_, forecaster.id_col
    ids = forecast[id_col].unique()
    shown = ids[:_PLOTTED_SERIES]
    figure = Figure(figsize=(10, 1 + 2.5 * len(shown)), layout="constrained")
    for ax, series in zip(figure.subplots(len(shown), squeeze=False)[:, 0], shown, strict=True):
        past, ahead = (frame[frame[id_col] == series] for frame in (history, forecast))
        forecast_fan(past, ahead, forecaster.time_col, forecaster.target_col, ax)
        if len(ids) > 1:
            ax.set_title(str(series), loc="left", parse_math=False)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)
    note(f"Drew {len(shown)} of {len(ids):,} series in {path}.")
