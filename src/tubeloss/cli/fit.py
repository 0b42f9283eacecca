"""`tubeloss fit`."""

import shlex
import warnings
from pathlib import Path
from typing import Any

import pyarrow as pa

import tubeloss
from tubeloss.cli.giveaways import find_giveaways
from tubeloss.cli.inputs import known_targets, rows_of, whole_table, without_total
from tubeloss.cli.options import Roles
from tubeloss.cli.outputs import check_model_output
from tubeloss.cli.roles import feature_frame, fit_arguments, resolved
from tubeloss.cli.source import Source
from tubeloss.cli.terminal import note, progress
from tubeloss.data.schema import UnusedColumnWarning
from tubeloss.descriptions import (
    column_lines,
    forward_lines,
    group_lines,
    held_out_summary,
    new_value_lines,
)
from tubeloss.maths.checks import check_choice, first_few
from tubeloss.maths.conformal import check_enough_rows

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
        arguments = fit_arguments(reader, roles, X, y)
        conventions = reader.conventions.to_remember()
    # The file's text is larger than the numbers, and fitting needs the room.
    del reader
    pa.default_memory_pool().release_unused()
    # The summary names the columns that were not used.
    with progress(), warnings.catch_warnings(action="ignore", category=UnusedColumnWarning):
        model.fit(X, y, **arguments)
    save_and_describe(model, roles, conventions, find_giveaways(X, y), output)


def save_and_describe(
    model: Any, roles: Roles, conventions: dict[str, Any], giveaways: list[str], output: Path
) -> None:
    model.check_level()  # A model short of rows must not be saved.
    model.file_conventions_ = conventions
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
    note(f"Learned {roles.target} from {model.summary_.rows:,} rows. Saved {output}.")
    print(
        "\n".join(
            [
                held_out_summary(model),
                *new_value_lines(model),
                *group_lines(model),
                *forward_lines(model),
            ]
        )
    )
