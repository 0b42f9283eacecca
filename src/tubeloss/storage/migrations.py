"""Bring saved state up to today's format: one function for each version, on plain data.

The tags and fields of the `stored` classes are the format, and so is what they compute. Nothing
else in the package knows of older formats.
"""

from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.special import ndtr

from tubeloss.storage.container import check_version
from tubeloss.storage.records import map_children

Record = SimpleNamespace


def migrated(plain: Any, version: int) -> Any:
    check_version(version)
    for step in _STEPS[version - 1 :]:
        plain = _each_record(step, plain)
    return plain


def migrated_params(kind: str, params: dict[str, Any], version: int) -> dict[str, Any]:
    """Give the settings that came later the values that older estimators acted on."""
    is_old_forecaster = kind == "forecaster" and version < 4
    return {"holidays": None, "preset": "default"} | params if is_old_forecaster else params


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
            record.tag = "default_model"
            if encoding := old.pop("levels"):
                model = Record(**old)
                old.clear()
                old.update(tag="target_encoded", encoding=encoding, model=model)
        case "column":
            record.unseen_code = np.nan  # These models take an unseen label for a blank.
        case "pair_tube":
            record.probe = None
        case "point_model":
            record.encoding = old.pop("embedding")
        case "calibration":
            record._thinnest_half = vars(record._calibrator).pop("thinnest_half")
        case "calibrator":
            record.groups = None
        case "fitted":
            record.support = _support(record.schema, record.support)
            _list_routes(record)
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


def _support(schema: Record, old: Record | None) -> Record:
    """Format 1 kept no training ranges, and neither format knew which columns had blanks."""
    n_labels = np.array(
        [len(c.levels) or np.inf for c in schema.columns if c.kind != "unused"], float
    )
    low, high = (old.low, old.high) if old else np.full((2, len(n_labels)), np.nan)
    blanks = dict.fromkeys(["lacks_blanks", "had_no_blanks"], np.zeros(len(n_labels), bool))
    return Record(tag="support", low=low, high=high, n_labels=n_labels, **blanks)


def _list_routes(fitted: Record) -> None:
    """One model served all rows, with one knot. Later rows could have harder scores."""
    old, forward, nothing = vars(fitted), fitted.forward, np.empty(0)
    calibrator, groups, thinnest = old.pop("calibrator"), old.pop("segments"), 1e-300
    if calibrator:
        thinnest = vars(calibrator).pop("thinnest_half") / fitted.target.spread
        calibrator.groups = groups
    tails = Record(
        tag="tails",
        level=fitted.level,
        thinnest_half=thinnest,
        stretch=1.0,
        slopes=None,
        extremes=(0.0, 0.0),
    )
    distribution = Record(
        tag="distribution",
        tails=tails,
        two_part=None,
        correction=None,
        reads_tube=False,
        is_mixture=False,
        has_mixture_mean=False,
    )
    view = Record(
        tag="view",
        hidden=np.arange(0),
        follows_time=False,
        stretch_ends=nothing,
        period=None,
        time_effect=None,
    )
    predictor = Record(
        tag="predictor",
        model=old.pop("model"),
        distribution=distribution,
        target=fitted.target,
        view=view,
        drift=None,
    )
    shared = {
        "tag": "route",
        "calibrator": calibrator,
        "held_out": old.pop("held_out"),
        "reserve": None,
        "for_new_entities": False,
    }
    fitted.entities = None
    fitted.routes = [
        Record(**shared, predictor=predictor, for_later_rows=False, harder_scores=nothing)
    ]
    if forward:
        scores = vars(forward).pop("scores")
        forward.is_applied = len(scores) > 0
        later = Record(**shared, predictor=None, for_later_rows=True, harder_scores=scores)
        fitted.routes += [later] * forward.is_applied


def _from_3_to_4(record: Record) -> None:
    match record.tag:
        case "clock":
            record.open_slots, record.custom_offset = [], None
        case "series_table":
            record.source = record.future_rows = None
        case "forecast_state":  # The model was of another design, and is fitted anew.
            table = record.table
            vars(record).clear()
            vars(record).update(tag="forecast_history", table=table)


def _from_4_to_5(record: Record) -> None:
    match record.tag:
        case "boosted":
            record.later_forests, record.crosses, record.new_values = [], [], []
        case "default_model":
            record.encoding = None
        case "smoothers":
            record.additive = None
        case "reserve":
            record.group_ratios = np.tile(record.group_ratios, (2, 1))
        case "series_table":
            record.static_values = dict(_static_labels(record))
        case "fitted":
            _add_distributions(record)
        case "pair_kernel":
            record.comparison, record.summary_weight = "products", 0.1
        case "pair_tube":
            record.network = _pair_network(record.network)


def _pair_network(mlp: Record) -> Record:
    """The same weights, for the text pairs' own network, which needs no torch."""
    state, layers = mlp.state, range(len(mlp.hidden) + 1)
    return Record(
        tag="pair_network",
        ranges=np.array([[-np.inf], [np.inf]]),
        embedding=mlp.embedding,
        weights=[state[f"body.weights.{layer}"] for layer in layers],
        biases=[state[f"body.biases.{layer}"] for layer in layers],
        start=state["start"],
        mean=state["mean"],
        unit=mlp.unit,
        is_residual=False,
        r=round(float(state["r"].mean()), 6),
    )


def _static_labels(table: Record) -> Iterator[tuple[str, list[Any]]]:
    """Only categories can be read back exactly from their codes."""
    place = 0
    for column in table.static_schema.columns if table.static_schema else []:
        if column.kind == "category":
            codes = np.nan_to_num(table.static[:, place], nan=-1).astype(int)
            if (codes < len(column.levels)).all():
                yield column.name, [[*column.levels, None][code] for code in codes]
        place += {"date": 4, "unused": 0}.get(column.kind, 1)


def _add_distributions(record: Record) -> None:
    # These models have no distributions of their own. A row's signed score serves as its deviate,
    # in a unit that brings the largest to 4, so that one-sided bounds stay what they were.
    routes = record.routes
    scores = [np.r_[r.calibrator.scores if r.calibrator else 0, r.harder_scores] for r in routes]
    unit = max(np.abs(each[np.isfinite(each)]).max(initial=16) for each in scores) / 4
    knots = np.unique(np.r_[-4 * unit, -16:17, 4 * unit])
    shares = ndtr(knots / unit)
    for route in routes:
        if route.predictor:
            shape = {"scores": knots, "shares": shares, "step": 0.0, "mass": None, "forest": None}
            route.predictor.shape = Record(tag="shape", heaps=[], **shape)
        harder = np.sort(vars(route).pop("harder_scores"))
        route.harder = np.array([harder, harder / unit])
        route.quantiles = route.calibrator and _quantile_calibrator(route.calibrator, unit)
        route.shared_errors = route.calibrator and Record(
            tag="shared_errors",
            bias=None,
            covariance=np.array([[2 / len(route.calibrator.scores)]]),
            clusters=[],
            group_covariance=0.0,
            group_size=1.0,
            group_share=0.0,
            period_biases=np.empty(0),
        )
    record.recent = None


def _quantile_calibrator(calibrator: Record, unit: float) -> Record:
    grid, groups = calibrator.grid.values, calibrator.groups
    step, origin = (round(float(grid[1] - grid[0]), 9), float(grid[0])) if len(grid) else (0.0, 0.0)
    low, high = calibrator.limits
    return Record(
        tag="quantile_calibrator",
        scores=np.clip(calibrator.scores / unit, -64, 64),
        groups=groups
        and Record(**vars(groups) | {"scores": np.clip(groups.scores / unit, -64, 64)}),
        values=Record(tag="target_values", step=step, origin=origin, low=low, high=high),
    )


def _from_5_to_6(record: Record) -> None:
    match record.tag:
        case "forecast_state":
            record.last_update = record.conventions = None
        case "column":
            record.unit = ""
        case "forward" | "period":
            record.calendar = None


_STEPS = [_from_1_to_2, _from_2_to_3, _from_3_to_4, _from_4_to_5, _from_5_to_6]
