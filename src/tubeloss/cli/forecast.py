"""`tubeloss forecast`."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from tubeloss.cli.inputs import whole_table
from tubeloss.cli.options import Source, check_output, check_report
from tubeloss.cli.terminal import note, progress
from tubeloss.data.schema import Schema
from tubeloss.data.times import ISO_DATE
from tubeloss.evaluation import Evaluation
from tubeloss.files.dates import gappiness
from tubeloss.files.numbers import matches
from tubeloss.files.values import Reader
from tubeloss.files.writing import check_format, write_frame
from tubeloss.storage.atomic import replacing
from tubeloss.wording import amount, percent

_PLOT_FORMATS = (".png", ".svg", ".pdf")


def run_forecast(
    forecaster: Any,
    source: Source,
    future: Path | None,
    output: Path | None,
    plot: Path | None,
    report: Path | None,
    backtest_windows: int,
) -> None:
    _check_outputs(output, plot, report, [source.path, *filter(None, [future])])
    with ExitStack() as stack:
        reader, future_reader = stack.enter_context(whole_table(source)), None
        if future:
            future_source = source._replace(path=future, na=None, sheet=None)
            future_reader = stack.enter_context(whole_table(future_source))
        table, X_df = _read(forecaster, reader, future_reader)
    with progress():
        forecast = forecaster.fit(table).predict(X_df)
    seasons = " and ".join(map(str, forecaster.season_lengths_))
    found = f"seasons of {seasons} steps" if seasons else "no season"
    note(f"Forecast {len(forecast) // forecaster.h:,} series, with {found}.")
    backtest = _backtest(forecaster, table, backtest_windows) if backtest_windows else None
    if plot:
        _save_fans(forecaster, forecast, plot)
    if report and backtest:
        from tubeloss.report.pages import write_forecast

        write_forecast(forecaster, forecast, backtest, report, source.label)
        note(f"Wrote {report}.")
    has_ids = forecaster.id_col in table
    write_frame(forecast if has_ids else forecast.drop(columns=forecaster.id_col), output)
    if output:
        note(f"Wrote {len(forecast):,} rows to {output}.")


def _check_outputs(
    output: Path | None, plot: Path | None, report: Path | None, inputs: list[Path]
) -> None:
    paths = [path for path in (output, plot, report) if path]
    for path in paths:
        check_output(path, *inputs)
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("-o, --plot and --report must name different files.")
    check_report(report)
    if output:
        check_format(output)
    if plot and plot.suffix.lower() not in _PLOT_FORMATS:
        raise ValueError(f"--plot must end in one of {', '.join(_PLOT_FORMATS)}; got {plot}.")


def _read(
    forecaster: Any, reader: Reader, future: Reader | None
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Read both files, and give the forecaster the columns' names as they stand there."""
    find = reader.find
    time, target = find(forecaster.time_col), find(forecaster.target_col)
    has_ids = forecaster.id_col != "unique_id" or "unique_id" in reader.names
    ids = [find(forecaster.id_col)] if has_ids else []
    static = [find(name) for name in forecaster.static_features or []]
    table = pd.DataFrame({time: _times(reader, time), target: reader.target(target)})
    for name in ids:
        table[name] = reader.verbatim(name)
    X_df, known = None, []
    if future:
        listed = [find(name) for name in future.names]
        known = [name for name in listed if name not in [time, target, *ids, *static]]
        if not known:
            raise ValueError("The --future file has no columns besides the time and the series.")
    for name in static + known:
        table[name] = reader.infer(name)
    if future:
        columns = Schema.infer(table[known], True).columns
        X_df = pd.DataFrame({column.name: future.like(column) for column in columns})
        X_df[time] = _times(future, future.find(time), after=table[time])
        for name in ids:
            X_df[name] = future.verbatim(future.find(name))
    forecaster.set_params(
        time_col=time, target_col=target, future_features=known, static_features=static
    )
    forecaster.set_params(**({"id_col": ids[0]} if ids else {}))
    return table, X_df


def _times(reader: Reader, name: str, after: pd.Series | None = None) -> pd.Series:
    """Where days and months could be swapped, take the reading that gives a regular series."""
    cells = reader.cells.series(name)
    if len(cells) == 0:
        raise ValueError("The table has a header but no rows.")
    if not reader.cells.is_text(name):
        return cells
    text, has_format = cells.str.strip(), reader.conventions.given_date_format is not None
    if not has_format and matches(text, r"-?\d+(\.0*)?").mean() > 0.5:
        return reader.numbers(name)
    if not has_format and matches(text, ISO_DATE.pattern).all():
        return text.astype(object)  # The forecaster parses these itself, with their offsets.

    earlier = [] if after is None else [pd.to_datetime(after)]
    return reader.dates(name, cost=lambda reading: gappiness(pd.concat([*earlier, reading])))


def _backtest(forecaster: Any, table: pd.DataFrame, windows: int) -> Evaluation:
    with warnings.catch_warnings(action="ignore"):  # The forecast has given the others already.
        warnings.filterwarnings("default", ".* windows are left out")
        result: Evaluation = forecaster.evaluate(table, n_windows=windows)
    note(
        f"Backtest: the {percent(result.confidence_level)} intervals held {result.coverage:.1%} "
        f"of {len(result.rows):,} values.\nTheir average width was {amount(result.mean_width)}. "
        f"{result.verdict_in_words}"
    )
    return result


def _save_fans(forecaster: Any, forecast: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    from tubeloss.report.figures import fan_drawers

    drawers, count = fan_drawers(forecaster, forecast), len(forecast) // forecaster.h
    figure = Figure(figsize=(10, 1 + 2.5 * len(drawers)), layout="constrained")
    axes = figure.subplots(len(drawers), squeeze=False)[:, 0]
    for ax, (series, draw) in zip(axes, drawers.items(), strict=True):
        draw(ax=ax)
        if count > 1:
            ax.set_title(series, loc="left", parse_math=False)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)
    note(f"Drew {len(drawers)} of {count:,} series in {path}.")
