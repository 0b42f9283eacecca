"""`tubeloss forecast`."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tubeloss.cli.inputs import whole_table
from tubeloss.cli.outputs import check_output, check_report
from tubeloss.cli.source import Source
from tubeloss.cli.terminal import note, progress
from tubeloss.cli.times import times_in
from tubeloss.data.labels import fold
from tubeloss.data.schema import Schema
from tubeloss.descriptions import backtest_lines
from tubeloss.files.values import Reader
from tubeloss.files.writing import check_format, write_frame
from tubeloss.maths.checks import first_few
from tubeloss.series.backtest_result import Backtest
from tubeloss.series.columns import Columns, columns_known_ahead
from tubeloss.series.future import MissingFutureError
from tubeloss.series.groups import plain_values
from tubeloss.storage.atomic import replacing

_PLOT_FORMATS = (".png", ".svg", ".pdf")
_PLOTTED_SERIES = 6


class Total(NamedTuple):
    steps: int | None
    over: str
    by: list[str]


class Question(NamedTuple):
    """What to write. Quantiles come without bounds, unless an option ``asks_for_bounds``."""

    side: str
    quantiles: list[float] | None
    asks_for_bounds: bool
    total: Total | None

    @property
    def by(self) -> list[str]:
        return self.total.by if self.total else []

    def columns(self, forecaster: Any) -> dict[str, Any]:
        has_level = self.quantiles and self.asks_for_bounds
        level = 100 * forecaster.confidence_level if has_level else None
        return {"level": level, "side": self.side, "quantiles": self.quantiles}

    def answer(self, forecaster: Any, X_df: pd.DataFrame | None) -> pd.DataFrame:
        columns = self.columns(forecaster)
        if self.total:
            return forecaster.predict_total(X_df, **columns, **self.total._asdict())
        return forecaster.predict(X_df, **columns)


def run_forecast(
    forecaster: Any,
    source: Source,
    question: Question,
    future: Path | None,
    output: Path | None,
    plot: Path | None,
    report: Path | None,
    backtest_windows: int,
) -> None:
    read_holidays(forecaster, source)
    with ExitStack() as stack:
        reader = stack.enter_context(whole_table(source))
        future_reader = stack.enter_context(whole_table(source.beside(future))) if future else None
        if total := question.total:
            question = question._replace(total=_with_static(forecaster, reader, total))
        table, X_df = read_tables(forecaster, reader, future_reader)
        keys = {
            name: _as_typed(reader, table[name])
            for name in question.by
            if name != forecaster.id_col
        }
    with progress():
        result = answer_with_last_rows(
            forecaster, X_df, lambda: question.answer(forecaster.fit(table), X_df)
        )
    for name, typed in keys.items():
        result[name] = result[name].map(typed)
    seasons = " and ".join(map(str, forecaster.season_lengths_))
    found = f"seasons of {seasons} steps" if seasons else "no season"
    count = len(result) if total else len(result) // forecaster.h
    noun = "total" + "s" * (count > 1) if total else "series"
    note(f"Forecast {count:,} {noun}, with {found}.")
    made_up_ids = [] if forecaster.id_col in table else [forecaster.id_col]
    write_frame(result.drop(columns=made_up_ids, errors="ignore"), output)
    if output:
        note(f"Wrote {len(result):,} rows to {output}.")
    forecast = result
    if (plot or report) and (total or question.quantiles):  # Pictures show each step's bounds.
        with warnings.catch_warnings(action="ignore"):  # The answer has given them.
            forecast = forecaster.predict(X_df, side=question.side)
    if plot:
        _save_fans(forecaster, forecast, plot)
    backtest = _backtest(forecaster, table, backtest_windows) if backtest_windows else None
    if backtest:
        note("\n".join(backtest_lines(backtest)))
    if report:
        from tubeloss.report.pages import write_forecast

        write_forecast(forecaster, forecast, backtest, report, source.label)
        note(f"Wrote {report}.")


def read_holidays(forecaster: Any, source: Source) -> None:
    if path := _holiday_file(forecaster):
        with whole_table(source.beside(path)) as listed:
            times, names = listed.dates(listed.find("ds")), listed.verbatim(listed.find("holiday"))
        forecaster.set_params(holidays=pd.DataFrame({"ds": times, "holiday": names}))


def _holiday_file(forecaster: Any) -> Path | None:
    """No country's code has a dot in it."""
    return Path(forecaster.holidays) if "." in (forecaster.holidays or "") else None


def _with_static(forecaster: Any, reader: Reader, total: Total) -> Total:
    """Name the --by columns as the table does, and make them static."""
    by = [reader.find(name) for name in total.by]
    static = [reader.find(name) for name in forecaster.static_features or []]
    further = [name for name in by if fold(name) != fold(forecaster.id_col)]
    forecaster.set_params(static_features=list(dict.fromkeys(static + further)))
    return total._replace(by=by)


def _as_typed(reader: Reader, values: pd.Series) -> dict[Any, Any]:
    """Map a column's values to its cells, so that a group such as 007 is not written as 7.0."""
    distinct = values.dropna().drop_duplicates()
    typed = reader.verbatim(str(values.name))[distinct.index]
    return dict(zip(plain_values(distinct), typed, strict=True))


def answer_with_last_rows(forecaster: Any, X_df: Any, answer: Callable[[], Any]) -> Any:
    """Without --future, use the features in the table's last rows if they reach far enough."""
    in_last_rows = forecaster.future_features if X_df is None else []
    if not in_last_rows:
        return answer()
    found = f"The last rows have no {forecaster.target_col}"
    try:
        forecast = answer()
    except MissingFutureError as error:
        note(f"{found}, but lack {error.steps}. Not used: {first_few(in_last_rows, 20)}.")
        forecaster.set_params(future_features=[])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The last rows have no")  # The note says so.
            return answer()
    note(f"{found}, so they are the future. Known in advance: {first_few(in_last_rows, 20)}.")
    return forecast


def check_outputs(
    forecaster: Any,
    source: Source,
    future: Path | None,
    output: Path | None,
    plot: Path | None,
    report: Path | None,
) -> None:
    inputs = [source.path, *filter(None, [future, _holiday_file(forecaster)])]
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


def read_tables(
    forecaster: Any, reader: Reader, future: Reader | None
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Read both files, and give the forecaster the columns' names as they stand there."""
    find = reader.find
    time, target = find(forecaster.time_col), find(forecaster.target_col)
    has_ids = forecaster.id_col != "unique_id" or "unique_id" in reader.names
    ids = [find(forecaster.id_col)] if has_ids else []
    static = [find(name) for name in forecaster.static_features or []]
    table = pd.DataFrame({time: times_in(reader, time), target: reader.target(target)})
    for name in ids:
        table[name] = reader.verbatim(name)
    X_df, known = None, []
    if future:
        listed = [find(name) for name in future.names]
        known = [name for name in listed if name not in [time, target, *ids, *static]]
        if not known:
            raise ValueError("The --future file has no columns besides the time and the series.")
    elif table[target].hasnans:
        cells = table.assign(
            **{name: reader.verbatim(name) for name in reader.names if name not in table}
        )
        roles = Columns(ids[0] if ids else "unique_id", time, target, [], static, None, None, None)
        known = columns_known_ahead(cells, roles)
    for name in static + known:
        table[name] = reader.infer(name)
    if future:
        columns = Schema.infer(table[known], True).columns
        X_df = pd.DataFrame({column.name: future.like(column) for column in columns})
        X_df[time] = times_in(future, future.find(time), after=table[time])
        for name in ids:
            X_df[name] = future.verbatim(future.find(name))
    forecaster.set_params(
        time_col=time, target_col=target, future_features=known, static_features=static
    )
    forecaster.set_params(**({"id_col": ids[0]} if ids else {}))
    return table, X_df


def _backtest(forecaster: Any, table: pd.DataFrame, asked: int) -> Backtest | None:
    """Backtest on as many of the windows as the history allows."""
    longest = forecaster.history_[forecaster.id_col].value_counts().max()
    windows = max(min(asked, (longest - 1) // forecaster.h), 1)
    while True:
        try:
            with warnings.catch_warnings(action="ignore"):  # The forecast has given the others.
                warnings.filterwarnings("default", ".* windows are left out")
                result: Backtest = forecaster.evaluate(table, n_windows=windows)
        except ValueError as error:
            if windows == 1:
                note(f"There is no backtest, as too little history comes before it. {error}")
                return None
            windows = windows * 3 // 4
        else:
            if windows < asked:
                note(
                    f"The history is too short for {asked} windows, so the backtest has {windows}."
                )
            return result


def _save_fans(forecaster: Any, forecast: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    from tubeloss.report.figures import fan_drawer
    from tubeloss.report.series import recent_means

    history = forecaster.history_
    ids = recent_means(forecaster, history, forecast).index
    drawn = ids[:_PLOTTED_SERIES]
    figure = Figure(figsize=(10, 1 + 2.5 * len(drawn)), layout="constrained")
    for ax, series in zip(figure.subplots(len(drawn), squeeze=False)[:, 0], drawn, strict=True):
        fan_drawer(forecaster, history, forecast, series)(ax=ax)
        if len(ids) > 1:
            ax.set_title(str(series), loc="left", parse_math=False)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)
    which = "the largest " * (len(drawn) < len(ids))
    note(f"Drew {which}{len(drawn)} of {len(ids):,} series in {path}.")
