"""`tubeloss fit`."""

from pathlib import Path
from typing import Any

import pandas as pd

import tubeloss
from tubeloss.cli.inputs import known_targets, open_table
from tubeloss.cli.options import Source, check_output
from tubeloss.cli.terminal import amount, note, percent, progress
from tubeloss.files.values import Reader
from tubeloss.maths.checks import check_choice, first_few
from tubeloss.maths.conformal import check_enough_rows

_LEARNERS = {
    "default": ("TubeRegressor", ["default", "fast"]),
    "kernel": ("KernelTubeRegressor", ["default"]),
    "neural": ("NeuralTubeRegressor", ["default", "paper"]),
    "text": ("TextPairTubeRegressor", ["default"]),
}
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
_KIND_LABELS = {
    "number": "Numbers",
    "category": "Categories",
    "date": "Dates",
    "duration": "Durations",
    "text": "Texts",
    None: "Not used, being empty or different in every row",
}


def make_estimator(learner: str, preset: str, **params: Any) -> Any:
    name, presets = _LEARNERS[learner]
    check_choice(f"For the {learner} model, --preset", preset, presets)
    return getattr(tubeloss, name)(**params, **({} if preset == "default" else {"preset": preset}))


def run_fit(
    model: Any, source: Source, target: str, output: Path, text_pair: tuple[str, str] | None
) -> None:
    check_output(output, source.path)
    if output.suffix.lower() in _TABLE_SUFFIXES:
        raise ValueError(f"{output} looks like a table, but fit writes a model. Try model.tube.")
    reader = open_table(source)
    target = reader.cells.find(target)
    y = known_targets(reader, target)
    check_enough_rows(len(y), model.confidence_level)
    X = (_texts(reader, text_pair, target) if text_pair else _features(reader, target)).loc[y.index]
    with progress():
        model.fit(X, y)
    model.predict_interval(X.iloc[:0])  # A model that cannot reach the level must not be saved.
    model.save(output)
    kinds = {column.name: column.kind for column in model.fitted_.schema.used}
    for kind, label in _KIND_LABELS.items():
        names = [name for name in reader.cells.frame if name != target and kinds.get(name) == kind]
        if names and (kind or not text_pair):
            note(f"{label} ({len(names)}): {first_few(names, 8)}")
    note(f"Learned {target} from {len(y):,} rows. Saved {output}.")
    print(held_out_summary(model))


def _texts(reader: Reader, pair: tuple[str, str], target: str) -> pd.DataFrame:
    names = [reader.cells.find(name) for name in pair]
    if len({*names, target}) < 3:
        raise ValueError("--text-pair needs two different columns, and neither may be the target.")
    return pd.DataFrame({name: reader.names(name) for name in names})


def _features(reader: Reader, target: str) -> pd.DataFrame:
    frame = reader.cells.frame
    # An unnamed column that never repeats numbers the rows, and gives away how they were sorted.
    names = [
        name
        for name, header in zip(frame, reader.cells.headers, strict=True)
        if name != target and (header.strip() or not frame[name].is_unique)
    ]
    return pd.DataFrame({name: reader.infer(name) for name in names}, frame.index)


def held_out_summary(model: Any) -> str:
    check, level = model.held_out_, percent(model.confidence_level)
    if check is None:
        return f"There are too few rows to check the coverage of the {level} intervals."
    return (
        f"Held-out coverage: the {level} intervals held the true value in {check.coverage:.1%} "
        f"of {check.rows:,} rows.\nTheir average width was {amount(check.mean_width)}."
    )
