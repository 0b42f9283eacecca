"""A fitted model, or its backtest, in words."""

from typing import Any

import numpy as np

from tubeloss.calibration.groups import fewest_rows
from tubeloss.calibration.limits import has_auto_floor, resolve_limits
from tubeloss.maths.checks import first_few
from tubeloss.wording import amount, percent, shown

_KIND_LABELS = {
    "number": "Numbers",
    "category": "Categories",
    "date": "Dates",
    "duration": "Durations",
    "text": "Texts",
    "unused": "Not used, being empty or different in every row",
}
_DRIFT = 0.03
_METHODS = {
    "cross": "on {:,} out-of-fold errors",
    "split": "on {:,} rows set aside",
    "fresh": "on {:,} fresh rows, after the fit",
}


def description(model: Any) -> list[str]:
    is_table = hasattr(model, "predict_interval")
    return [" ".join(repr(model).split()), *(_table if is_table else _forecaster)(model)]


def column_lines(model: Any, limit: int = 8) -> list[str]:
    columns, lines = model.summary_.columns, []
    for kind, label in _KIND_LABELS.items():
        if names := [column.name for column in columns if column.kind == kind]:
            lines.append(f"{label} ({len(names)}): {first_few(names, limit)}")
    return lines


def held_out_summary(model: Any) -> str:
    check, level = model.held_out_, percent(model.confidence_level)
    if check is None:
        return f"There are too few rows to check the coverage of the {level} intervals."
    return (
        f"Held-out coverage: the {level} intervals held the true value in {check.coverage:.1%} "
        f"of {check.rows:,} rows.\nTheir average width was {amount(check.mean_width)}."
    )


def new_value_lines(model: Any) -> list[str]:
    return [
        f"For a {name} that training never saw, they held {check.coverage:.1%} of {check.rows:,} "
        f"rows, at an average width of {amount(check.mean_width)}."
        for name, check in model.held_out_new_.items()
    ]


def group_lines(model: Any, limit: int = 20) -> list[str]:
    name, own, pooled = model.summary_.calibrate_by, model.summary_.groups, model.pooled_groups_
    if name is None:
        return []
    lines = [f"Calibrated for each {name} ({len(own)}): {first_few(own, limit) or 'none'}"]
    if pooled:
        lines.append(
            f"Pooled, having under {fewest_rows(model.confidence_level)} calibration rows each, "
            f"and so without a promise of their own ({len(pooled)}): {first_few(pooled, limit)}"
        )
    return lines


def forward_lines(model: Any) -> list[str]:
    forward = model.forward_
    if forward is None:
        return []
    check = (
        f"Forward in time, by {forward.column}: fitted on earlier rows, the intervals held "
        f"{forward.coverage:.1%} of {forward.rows:,} later ones."
    )
    if not forward.is_applied:
        return [check, "The table does not drift, so later rows need nothing more."]
    cure = (
        f"The table changes over time, so rows dated after {forward.until} get a model of their "
        "own, with intervals that widen with the distance."
    )
    caution = "It may drift faster than it has so far: run `tubeloss evaluate` as values come in."
    return (
        [check, cure, caution]
        if forward.coverage < model.confidence_level - _DRIFT
        else [check, cure]
    )


def backtest_lines(result: Any) -> list[str]:
    low, high = result.coverage_range
    lines = [
        f"Backtest: the {percent(result.confidence_level)} {result.bounds_name}s held "
        f"{result.coverage:.1%} of {len(result.rows):,} values "
        f"(95% confidence interval: {low:.1%} to {high:.1%}).",
        f"Their average {result.width_name} was {amount(result.mean_width)}.",
        result.verdict_in_words,
        result.errors_in_words,
    ]
    for name in result.features_to_show(0):
        parts = (
            f"{part.Index}: {part.coverage:.0%}" + " (short)" * part.is_short
            for part in result.by_feature(name).itertuples()
        )
        lines.append(f"Coverage by {name}: {'; '.join(parts)}")
    return lines


def _table(model: Any) -> list[str]:
    summary = model.summary_
    codes = [
        f"{name}={value}" if name else value
        for name, values in model.file_conventions_.get("na", {}).items()
        for value in values
        if value
    ]
    return [
        f"Target: {summary.target or 'unnamed'}, learned from {summary.rows:,} rows",
        f"Level: {percent(model.confidence_level)}",
        _limits_line(summary.limits),
        f"Tube: r = {model.r_:.2f}, delta = {model.delta_:.3g}",
        "Calibration: "
        + _METHODS.get(summary.calibration, "none").format(summary.calibration_rows),
        *[f"Updated since with {summary.updated_rows:,} rows"] * (summary.updated_rows > 0),
        *column_lines(model, 200),
        *([f"Read as missing: {', '.join(codes)}"] if codes else []),
        *([held_out_summary(model)] if model.held_out_ else []),
        *new_value_lines(model),
        *group_lines(model, 200),
        *forward_lines(model),
    ]


def history_line(model: Any) -> str:
    table = model.fitted_.table.whole()
    panel = table.panel
    first, last = table.clock.times(np.array([panel.first_ticks.min(), panel.last_ticks.max()]))
    named_by = f", named by {' | '.join(table.columns.ids)}" * table.has_ids
    return f"History: {len(panel):,} series{named_by}, from {shown(first)} to {shown(last)}"


def update_line(model: Any) -> str:
    counts = model.last_update_
    return (
        f"Last update: {counted(counts.new_values, 'new value')}, "
        f"{counted(counts.revised_values, 'revised value')}, {counts.new_series:,} new series"
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _forecaster(model: Any) -> list[str]:
    columns, holidays = model.fitted_.table.columns, model.holidays
    facts = {
        "Seasons, in steps": first_few(model.season_lengths_) or "none",
        "Features known in advance": first_few(columns.future, 200),
        "Static features": first_few(columns.static, 200),
        "Holidays": holidays if isinstance(holidays, str | None) else "your own list",
    }
    return [
        f"Target: {model.target_col}, {counted(model.h, 'step')} ahead along {model.time_col}",
        f"Level: {percent(model.confidence_level)}",
        *([] if model.limits == "auto" else [_limits_line(model.limits)]),
        history_line(model),
        *([update_line(model)] if model.last_update_ else []),
        *(f"{name}: {fact}" for name, fact in facts.items() if fact),
    ]


def _limits_line(limits: Any) -> str:
    low, high = (amount(end) if np.isfinite(end) else "none" for end in resolve_limits(limits, 0))
    if has_auto_floor(limits):
        low += " for series that were never negative"
    return f"Limits: lowest {low}, highest {high}"
