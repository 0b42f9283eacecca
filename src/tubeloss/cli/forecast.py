"""`tubeloss forecast`."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from tubeloss.cli.forecast_answer import Outputs, Question, save_fans, write_answer
from tubeloss.cli.inputs import whole_table
from tubeloss.cli.options import Layout
from tubeloss.cli.series_tables import read_first_tables, read_holidays
from tubeloss.cli.source import Source
from tubeloss.cli.terminal import note, progress
from tubeloss.descriptions import backtest_lines
from tubeloss.files.cells import find_name
from tubeloss.files.writing import check_room
from tubeloss.maths.checks import first_few
from tubeloss.series.backtest_result import Backtest
from tubeloss.series.future import MissingFutureError


def run_forecast(
    forecaster: Any,
    source: Source,
    layout: Layout,
    future: Path | None,
    question: Question,
    outputs: Outputs,
    backtest_windows: int,
) -> None:
    read_holidays(forecaster, source)
    with ExitStack() as stack:
        reader = stack.enter_context(whole_table(source))
        future_reader = stack.enter_context(whole_table(source.beside(future))) if future else None
        if question.total:
            ids = {name.casefold() for entry in layout.ids for name in [entry, *entry.split(",")]}
            groups = [name for name in question.total.by if name.casefold() not in ids]
            layout = layout._replace(static=[*layout.static, *groups])
        table, X_df, layout = read_first_tables(forecaster, layout, reader, future_reader)
        conventions = reader.conventions.to_remember()
    question = with_own_names(question, [*layout.ids, *forecaster.static_features])
    if layout.ids and not question.total:
        check_room(outputs.table, table.groupby(layout.ids, observed=True).ngroups * forecaster.h)
    with progress():
        answer = answer_with_last_rows(
            forecaster, X_df, lambda: question.answer(forecaster.fit(table), X_df)
        )
    if outputs.model:
        own = {"time": layout.time, "is_wide": layout.is_wide, "levels": question.levels}
        forecaster.file_conventions_ = conventions | own | {"sheet": source.reading.sheet}
        forecaster.save(outputs.model)
        note(f"Saved {outputs.model}.")
    write_answer(forecaster, question, answer, outputs.table)
    if outputs.plot or outputs.report:
        answer = question.each_step(forecaster, X_df, answer)
    if outputs.plot:
        save_fans(forecaster, answer, outputs.plot)
    backtest = None
    if backtest_windows and (
        backtest := run_backtest(forecaster, table, backtest_windows, side=question.side)
    ):
        note("\n".join(backtest_lines(backtest)))
    if outputs.report:
        from tubeloss.report.pages import write_forecast

        write_forecast(forecaster, answer, backtest, outputs.report, source.label)
        note(f"Wrote {outputs.report}.")


def with_own_names(question: Question, names: list[str]) -> Question:
    """Spell the --by columns as the forecaster does."""
    if question.total is None:
        return question
    by = [find_name(name, names, "id or --static column") for name in question.total.by]
    return question._replace(total=question.total._replace(by=by))


def answer_with_last_rows(forecaster: Any, X_df: Any, answer: Callable[[], Any]) -> Any:
    """Without --future, use the features in the table's last rows if they reach far enough."""
    in_last_rows = forecaster.future_features if X_df is None else []
    if not in_last_rows:
        with future_in_shell_words(forecaster):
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


@contextmanager
def future_in_shell_words(forecaster: Any) -> Iterator[None]:
    try:
        yield
    except MissingFutureError as error:
        raise ValueError(
            f"The forecast needs the future values of {first_few(forecaster.future_features)}, "
            f"and they are lacking for {error.steps}. Give a file that has them for every step."
        ) from None


def run_backtest(
    forecaster: Any, table: pd.DataFrame, asked: int, **judging: Any
) -> Backtest | None:
    """Backtest on as many of the windows as the history allows."""
    longest = int(forecaster.fitted_.table.whole().panel.lengths.max())
    windows = max(min(asked, (longest - 1) // forecaster.h), 1)
    while True:
        try:
            with warnings.catch_warnings(action="ignore"):  # The forecast has given the others.
                warnings.filterwarnings("default", ".* windows are left out")
                result: Backtest = forecaster.evaluate(table, n_windows=windows, **judging)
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
