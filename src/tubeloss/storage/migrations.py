"""Bring saved state up to today's format: one function for each version, on plain data.

The tags and fields of the `stored` classes are the format, and so is what they compute. Nothing
else in the package knows of older formats.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from tubeloss.storage.records import map_children, require

FORMAT_VERSION = 3
Record = SimpleNamespace


class ModelFileError(ValueError):
    """The file is not a model that this release can open."""


def check_version(version: int, name: object = "This model") -> None:
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{name} has format version {version}, newer than this release's {FORMAT_VERSION}. "
            "Upgrade tubeloss to open it."
        )
    require(version >= 1, "the format version")


def migrated(plain: Any, version: int) -> Any:
    check_version(version)
    for step in _STEPS[version - 1 :]:
        plain = _each_record(step, plain)
    return plain


def _each_record(step: Callable[[Record], None], value: Any) -> Any:
    """Apply ``step`` to a copy of every record, the innermost first."""
    if not isinstance(value, Record):
        return map_children(partial(_each_record, step), value)
    record = Record(**_each_record(step, vars(value)))
    step(record)
    return record


def _from_1_to_2(record: Record) -> None:
    added: dict[str, dict[str, Any]] = {
        "fitted": dict.fromkeys(
            ["segments", "forward", "support", "fresh_fingerprint", "conventions"]
        ),
        "centred_tube": {"levels": None},
        "forest": {"columns": None},
        "metric": {"is_rough": False},
    }
    vars(record).update(added.get(record.tag, {}) | vars(record))


def _from_2_to_3(record: Record) -> None:
    old = vars(record)
    match record.tag:
        case "centre":
            _list_members(record)
        case "centred_tube":
            record.tag, record.target_encoding = "default_model", old.pop("levels")
        case "tree_refiner":
            record.n_uncertainty = old.pop("n_signs")
        case "windows":
            record.forecasters = [Record(tag="smoothing", seasons=record.seasons, level_points=24)]
        case "fitted":
            record.calibration_groups = old.pop("segments")
            record.support = record.support or _unknown_ranges(record.schema)
    renamed = {
        "warp": "log_transform",
        "level_means": "target_encoding",
        "kernel_member": "smoothers",
        "segments": "group_scores",
    }
    record.tag = renamed.get(record.tag, record.tag)


def _list_members(centre: Record) -> None:
    """The members had fixed places: trees, the additive model, landmarks and neighbours."""
    old = vars(centre)
    members = [
        Record(tag="boosted", forest=old.pop("forest"), start=old.pop("start")),
        old.pop("additive"),
        Record(tag="similar_rows", by_metric=old.pop("kernels")),
    ]
    weights = np.split(old.pop("shares"), [1, 2])
    kept = [i for i in range(2) if weights[i].any()] + [2] * bool(members[2].by_metric)
    centre.members, centre.stacking_weights = [members[i] for i in kept], [weights[i] for i in kept]
    centre.transform = old.pop("warp")


def _unknown_ranges(schema: Record) -> Record:
    """Format 1 kept no training ranges, so only its labels can tell a row that is new."""
    used = [column for column in schema.columns if column.kind != "unused"]
    high = np.array([len(c.levels) if c.kind == "category" else np.nan for c in used], float)
    return Record(tag="support", low=0 * high, high=high)


_STEPS = [_from_1_to_2, _from_2_to_3]
