"""`tubeloss fit`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import tubeloss
from tubeloss.cli.inputs import known_targets, rows_of, whole_table, without_total
from tubeloss.cli.options import Roles, Source, check_model_output
from tubeloss.cli.summary import column_lines, forward_lines, group_lines, held_out_summary
from tubeloss.cli.terminal import note, progress
from tubeloss.files.cells import find_name
from tubeloss.files.values import Reader
from tubeloss.maths.checks import check_choice, first_few
from tubeloss.maths.conformal import check_enough_rows
from tubeloss.parts.giveaways import find_giveaways

_LEARNERS = {
    "default": ("TubeRegressor", ["default", "fast"]),
    "kernel": ("KernelTubeRegressor", ["default"]),
    "neural": ("NeuralTubeRegressor", ["default", "paper"]),
    "text": ("TextPairTubeRegressor", ["default"]),
}


def make_estimator(learner: str, preset: str, **params: Any) -> Any:
    name, presets = _LEARNERS[learner]
    check_choice(f"For the {learner} model, --preset", preset, presets)
    return getattr(tubeloss, name)(**params, **({} if preset == "default" else {"preset": preset}))


def run_fit(model: Any, source: Source, roles: Roles, output: Path) -> None:
    check_model_output(output, source.path)
    with whole_table(source) as reader:
        roles = resolved(roles, reader.names)
        reader = without_total(reader, roles.target)
        y = known_targets(reader, roles.target)
        check_enough_rows(len(y), model.confidence_level)
        X = rows_of(feature_frame(reader, roles), y)
        arguments = _arguments(reader, roles, X, y)
        conventions = reader.conventions.to_remember()
    # The file's text is larger than the numbers, and fitting needs the room.
    del reader
    pa.default_memory_pool().release_unused()
    with progress():
        model.fit(X, y, **arguments)
    save_and_describe(model, roles, conventions, find_giveaways(X, y), output)


def save_and_describe(
    model: Any, roles: Roles, conventions: dict[str, Any], giveaways: list[str], output: Path
) -> None:
    model.fitted_.check_level(model.confidence_level)  # A model short of rows must not be saved.
    model.fitted_ = replace(model.fitted_, conventions=conventions)
    model.save(output)
    for line in column_lines(model):
        note(line)
    if roles.left_out:
        note(f"Left out as asked ({len(roles.left_out)}): {first_few(roles.left_out, 8)}")
    if giveaways:
        drops = " ".join(f"--drop {shlex.quote(name)}" for name in giveaways[:8])
        note(
            f"Warning: {' and '.join(giveaways[:8])} {'give' if giveaways[1:] else 'gives'} "
            f"{roles.target} away almost exactly. Unless that is known when you predict, the "
            f"intervals are far too narrow: fit again with {drops}"
        )
    note(f"Learned {roles.target} from {model.fitted_.n_rows:,} rows. Saved {output}.")
    print("\n".join([held_out_summary(model), *group_lines(model), *forward_lines(model)]))


def resolved(roles: Roles, names: list[str]) -> Roles:
    """Spell each named column as the table does, and list the features."""

    def find(name: str | None) -> Any:
        return None if name is None else find_name(name, names)

    def find_all(entries: list[str]) -> list[str]:
        return [name for entry in entries for name in _listed(entry, names)]

    target, group, weight, by = map(find, [roles.target, roles.group, roles.weight, roles.by])
    dropped, pair = find_all(roles.drop), list(map(find, roles.text_pair or []))
    chosen = pair or find_all(roles.features)
    if pair and (len({*pair, target}) < 3 or roles.features or dropped):
        raise ValueError(
            "--text-pair needs two different columns, neither of them the target, and takes no "
            "--features or --drop."
        )
    if target in [*chosen, *dropped, group, weight, by]:
        raise ValueError(f"{target!r} is the target, and can have no other role.")
    others = [
        name for name in names if name not in (target, weight) and (name != group or name == by)
    ]
    features = [name for name in dict.fromkeys(chosen or others) if name not in dropped]
    if not features:
        raise ValueError("No column is left to learn from.")
    time = (
        roles.time if roles.time == "auto" else None if roles.time == "none" else find(roles.time)
    )
    if time not in (None, "auto", *features):
        raise ValueError(f"--time {time} must be among the columns that are learned from.")
    left_out = [] if pair else [name for name in names if name not in {target, *features}]
    return Roles(
        target,
        features,
        dropped,
        find_all(roles.categorical),
        group,
        weight,
        by,
        time,
        roles.text_pair,
        left_out,
    )


def _listed(entry: str, names: list[str]) -> list[str]:
    """An entry is one column's name, which may hold commas, or else a list of names."""
    try:
        return [find_name(entry, names)]
    except ValueError:
        return [find_name(part.strip(), names) for part in entry.split(",")]


def feature_frame(reader: Reader, roles: Roles) -> pd.DataFrame:
    if roles.text_pair:
        return pd.DataFrame({name: reader.verbatim(name) for name in roles.features})
    headers = dict(zip(reader.names, reader.cells.headers, strict=True))

    def read(name: str) -> pd.Series:
        if name in roles.categorical:
            return reader.labels(name, [])
        # An unnamed column that never repeats numbers the rows, and tells how they were sorted.
        if not headers[name].strip() and reader.cells.series(name).is_unique:
            return pd.Series(np.nan, reader.cells.rows)
        try:
            return reader.infer(name)
        except ValueError as error:
            quoted = shlex.quote(name)
            raise ValueError(
                f"{error} Or give --categorical {quoted} or --drop {quoted}."
            ) from error

    return pd.DataFrame({name: read(name) for name in roles.features}, copy=False)


def _arguments(reader: Reader, roles: Roles, X: pd.DataFrame, y: pd.Series) -> dict[str, Any]:
    arguments: dict[str, Any] = {"time_col": roles.time}
    if roles.by:
        only_by = roles._replace(features=[roles.by], text_pair=None)
        arguments["calibrate_by"] = (
            roles.by if roles.by in X else rows_of(feature_frame(reader, only_by)[roles.by], y)
        )
    if roles.group:
        arguments["groups"] = groups = rows_of(reader.labels(roles.group, ["NA"]), y)
        _refuse(groups.isna(), f"--group {roles.group} is empty")
    if roles.weight:
        arguments["sample_weight"] = weights = rows_of(reader.numbers(roles.weight), y)
        _refuse(~(weights >= 0), f"--weight {roles.weight} is empty or negative")
        if len(zeros := weights.index[weights == 0]):
            note(f"Left out {len(zeros):,} rows of weight 0: {first_few(zeros)}")
    return arguments


def _refuse(is_bad: pd.Series, complaint: str) -> None:
    if is_bad.any():
        raise ValueError(f"{complaint} in rows {first_few(is_bad.index[is_bad])}.")
