"""`predict`, `update` and `evaluate` with a forecaster that `forecast --save` wrote."""

from pathlib import Path
from typing import Any

from tubeloss.cli import evaluate
from tubeloss.cli.forecast import future_in_shell_words, run_backtest, with_own_names
from tubeloss.cli.forecast_answer import Outputs, Question, save_fans, span_of, write_answer
from tubeloss.cli.models import open_model
from tubeloss.cli.outputs import check_model_output, check_report
from tubeloss.cli.series_tables import read_later_future, read_later_table
from tubeloss.cli.source import Source
from tubeloss.cli.terminal import note, progress
from tubeloss.descriptions import history_line, update_line
from tubeloss.files.cells import find_name
from tubeloss.files.writing import check_room
from tubeloss.series.backtest import NoLaterValuesError

_WINDOWS = 3


def run_predict(
    model_path: Path, future: Source | None, question: Question, outputs: Outputs, jobs: int | None
) -> None:
    outputs.check(model_path, future.path if future else None)
    model = open_model(model_path, jobs)
    X_df = read_later_future(model, future) if future else None
    if not (question.levels or question.quantiles):
        question = question._replace(levels=model.file_conventions_.get("levels", []))
    columns = model.fitted_.table.columns
    question = with_own_names(question, list(dict.fromkeys(columns.ids + columns.static)))
    if not question.total:
        check_room(outputs.table, len(model.fitted_.table.ids) * model.h)
    with future_in_shell_words(model):
        answer = question.answer(model, X_df)
    write_answer(model, question, answer, outputs.table)
    if outputs.plot:
        save_fans(model, question.each_step(model, X_df, answer), outputs.plot)


def run_update(
    model_path: Path,
    source: Source,
    output: Path,
    target: str | None,
    is_wide: bool,
    jobs: int | None,
) -> None:
    check_model_output(output, source.path)
    model = open_model(model_path, jobs)
    model.update(read_later_table(model, source, target, is_wide)).save(output)
    note(f"Saved {output}.")
    print(f"{update_line(model)}\n{history_line(model)}")


def run_evaluate(
    model_path: Path,
    source: Source,
    target: str | None,
    is_wide: bool,
    question: evaluate.Question,
    jobs: int | None,
    as_json: bool,
    report: Path | None,
) -> str | None:
    """Return the verdict."""
    check_report(report, model_path, source.path)
    model = open_model(model_path, jobs)
    table = read_later_table(model, source, target, is_wide)
    judging: dict[str, Any] = {
        "confidence_level": question.level,
        "side": question.side,
        "by": question.by and find_name(question.by, list(table.drop(columns=model.target_col))),
        "tolerance": question.tolerance,
    }
    try:
        result = model.evaluate_forecasts(table, **judging)
        note(
            f"These are the model's forecasts for {span_of(result.forecasts['time'])}, "
            "beside the values that have come since its history ended."
        )
    except NoLaterValuesError:
        note(
            "The table has no values after the model's history, so this is a backtest: a model "
            "with the same settings forecasts the table's last horizons from the rows before them."
        )
        with progress():
            result = run_backtest(model, table, _WINDOWS, **judging)
        if result is None:
            raise ValueError("Give a table with later values, or with the whole history.") from None
    if report:
        from tubeloss.report.pages import write_forecast

        write_forecast(model, None, result, report, f"{model_path.name} on {source.label}")
        note(f"Wrote {report}.")
    evaluate.print_result(result, as_json)
    if not as_json:
        print(result.errors_in_words)
    return result.verdict
