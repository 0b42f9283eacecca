"""From the columns that `fit`'s options name to the arguments that an estimator takes."""

import shlex
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.cli.inputs import rows_of
from tubeloss.cli.options import Roles
from tubeloss.cli.terminal import note
from tubeloss.files.cells import find_name
from tubeloss.files.values import Reader
from tubeloss.maths.checks import first_few


def resolved(roles: Roles, names: list[str]) -> Roles:
    """Spell each named column as the table does, and list the features."""

    def find(name: str | None) -> Any:
        return None if name is None else find_name(name, names)

    def find_all(entries: list[str]) -> list[str]:
        return [name for entry in entries for name in listed_names(entry, names)]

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
    time = None if roles.time == "none" else roles.time
    if time and time != "auto":
        parts = listed_names(time, names)
        time = ",".join(parts)
        if not set(parts) <= set(features):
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


def listed_names(entry: str, names: list[str]) -> list[str]:
    """An entry is one column's name, which may hold commas, or else a list of names."""
    try:
        return [find_name(entry, names)]
    except ValueError:
        return [find_name(part.strip(), names) for part in entry.split(",")]


def time_col(roles: Roles) -> str | list[str] | None:
    """Return --time as `fit` takes it."""
    if roles.time is None or roles.time == "auto" or roles.time in roles.features:
        return roles.time
    return roles.time.split(",")


def feature_frame(reader: Reader, roles: Roles) -> pd.DataFrame:
    if roles.text_pair:
        return pd.DataFrame({name: reader.verbatim(name) for name in roles.features})
    headers = dict(zip(reader.names, reader.cells.headers, strict=True))

    time = time_col(roles)
    parts = time if isinstance(time, list) else []

    def read(name: str) -> pd.Series:
        if name == time != "auto" and reader.holds_times(name):
            return reader.dates(name)
        if name in roles.categorical or name in parts:  # `fit` reads March as 3.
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


def fit_arguments(reader: Reader, roles: Roles, X: pd.DataFrame, y: pd.Series) -> dict[str, Any]:
    arguments: dict[str, Any] = {"time_col": time_col(roles)}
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
