"""What a table estimator learns, and how each row finds its route to an interval."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tubeloss.caching import cached_property
from tubeloss.calibration.forward import Forward
from tubeloss.calibration.groups import GroupScores
from tubeloss.calibration.held_out import HeldOut, check_held_out, check_row_count
from tubeloss.calibration.limits import Limits
from tubeloss.data.columns import Column
from tubeloss.data.fingerprint import Fingerprint
from tubeloss.data.sample import Features
from tubeloss.data.schema import Schema
from tubeloss.data.support import NEW_LABEL, Support
from tubeloss.data.target import Target
from tubeloss.maths.checks import SIDES, Floats, Ints, Mask, Side, check_choice, check_level
from tubeloss.storage.records import require, stored
from tubeloss.tables.entities import Entities
from tubeloss.tables.parts import Part, joined_results
from tubeloss.tables.recent import Recent
from tubeloss.tables.routes import Predictor, Route, imputed
from tubeloss.threads import Workers, chunks

# Rows are predicted in chunks of this many, to bound the memory.
_CHUNK_ROWS = 65_536
_MANY_LABELS = 30


class Summary(NamedTuple):
    """A model's ``summary_``, which describes the fields."""

    target: str | None
    rows: int
    limits: Limits
    columns: list[Column]
    needed_columns: list[Column]
    calibration: str
    calibration_rows: int
    calibrate_by: str | None
    groups: dict[str, int]
    updated_rows: int


@stored("fitted")
@dataclass(frozen=True)
class Fitted:
    """Everything that `fit` learns. The first route is the main one."""

    schema: Schema
    target: Target
    fingerprint: Fingerprint
    support: Support
    routes: list[Route]
    entities: Entities | None
    forward: Forward | None
    level: float
    delta: float
    limits: Limits
    method: str
    n_rows: int
    # Of the rows given to `conformalize`.
    fresh_fingerprint: Fingerprint | None = None
    # How the training file wrote numbers, dates and gaps, if the command line read it.
    conventions: dict[str, Any] | None = None
    # What `update` has taken in since.
    recent: Recent | None = None

    def check(self) -> None:
        require(len(self.support.low) == len(self.schema.used), "the training range")
        kinds = {(route.for_new_entities, route.for_later_rows) for route in self.routes}
        wanted = set(product({False, bool(self.entities)}, {False, self._has_later_routes}))
        require(kinds == wanted and self.routes[0].predictor, "the list of routes")
        categorical = self.schema.categorical
        n_labels = [len(column.levels) for column in self.schema.used if column.kind == "category"]
        for reserve in filter(None, (route.reserve for route in self.routes)):
            codes = np.nan_to_num(reserve.encoded[:, categorical])
            are_codes = ((codes >= 0) & (codes <= n_labels)).all()
            is_plain = reserve.given is None or hasattr(self.model, "takes_given")
            is_whole = reserve.novelty.shape[1] == len(self.schema.used)
            require(are_codes and is_plain and is_whole, "a set of held-out rows")

    @property
    def model(self) -> Any:
        """The main route's learner."""
        assert self.routes[0].predictor
        return self.routes[0].predictor.model

    @property
    def calibration_groups(self) -> GroupScores | None:
        calibrator = self.routes[0].calibrator
        return calibrator.groups if calibrator else None

    @property
    def needed_columns(self) -> list[Column]:
        """The features, and the column that is calibrated by."""
        used, by = self.schema.used, self.calibration_groups
        return (
            [*used, by.reading_column]
            if by and by.column.name not in self.schema.positions
            else used
        )

    def summary(self) -> Summary:
        by, calibrator = self.calibration_groups, self.routes[0].calibrator
        return Summary(
            self.target.name,
            self.n_rows,
            self.limits,
            self.schema.columns,
            self.needed_columns,
            self.method,
            len(calibrator.scores) if calibrator else 0,
            by.column.name if by else None,
            by.sizes if by else {},
            self.recent.n_rows if self.recent else 0,
        )

    def check_level(self, asked: Any, side: Side = "both") -> float:
        """Return the level, or raise if the calibration cannot give it."""
        level = check_level(asked)
        check_choice("side", side, SIDES)
        if calibrator := self.routes[0].calibrator:
            highest = level if side == "both" else max(level, 1 - level)
            check_row_count(self.method, len(calibrator.scores), self.n_rows, highest)
            calibrator.check_limits(level, side)
        elif level != self.level or side != "both":
            raise ValueError(
                "This model has calibration='none', so it gives its bounds only as a pair, and "
                f"only at confidence_level={self.level}. For other levels, one-sided bounds, "
                "quantiles, chances or totals, call conformalize on fresh rows, or fit again with "
                "calibration='auto'."
            )
        return level

    def by_route(self, encoded: Floats) -> Iterator[tuple[Route, Predictor, Ints, Ints]]:
        """Yield each route as it was fitted, with its predictor, its rows, and their novelty."""
        nowhere, novelty = np.zeros(len(encoded), bool), self.support.novelty(self.schema, encoded)
        is_new = self.entities.is_new(encoded) if self.entities else nowhere
        is_later = (
            self.forward.is_later(self.schema, encoded)
            if self.forward and self._has_later_routes
            else nowhere
        )
        for route in self.routes:
            index = np.flatnonzero(
                (is_new == route.for_new_entities) & (is_later == route.for_later_rows)
            )
            predictor, kinds = route.predictor or self.routes[0].predictor, novelty[index]
            assert predictor
            yield route, predictor, index, predictor.view.visible_novelty(kinds, self.schema)

    def parts(self, features: Features, workers: Workers) -> list[Part]:
        """Predict the rows, in parts that each share a calibration."""
        parts = []
        for number, (route, predictor, rows, novelty) in enumerate(self.by_route(features.encoded)):
            for pattern, index in _by_novelty(rows, novelty):
                own, new = features.take(index), None
                if pattern.any() and route.reserve:
                    new = route.novelty(predictor, pattern, self.schema, self.level, workers)
                    own = imputed(own, pattern, new.imputer, self.schema)
                    bands = predictor.bands_despite(pattern[None], own, self.schema, workers)
                    bands = new.allowance.applied(bands)
                else:
                    bands = predictor.bands(own, workers)
                part = Part(index, number, route, predictor, own, bands, new, self.level)
                parts.append(self.with_updates(part))
        return parts

    def with_updates(self, part: Part) -> Part:
        """Apply what `update` has learned to a part that the model as fitted has predicted."""
        if self.recent is None or part.route_number not in self.recent.routes:
            return part
        route = self.updated_routes[part.route_number]
        return part.shifted(self.recent.offset)._replace(route=route, recent=self.recent)

    def prediction(self, parts: list[Part]) -> Floats:
        return np.clip(joined_results(parts, lambda part: part.bands.mean), *self.limits)

    def interval(self, parts: list[Part], level: float) -> Floats:
        bounds = joined_results(parts, lambda part: part.interval(level), 2)
        return bounds if self.routes[0].calibrator else bounds.clip(*self.limits)

    def is_new(self, frame: pd.DataFrame, encoded: Floats) -> Mask:
        """Mark the cells, (rows, used columns), with a label, ID or blank that training lacked."""
        schema, values = self.schema, encoded[:, self.schema.places]
        is_new = np.isnan(values) & self.support.had_no_blanks
        for i, column in enumerate(schema.used):
            if column.levels and (is_unknown := ~(values[:, i] < len(column.levels))).any():
                is_new[:, i] |= is_unknown & frame[column.name].notna().to_numpy()
        if self.entities and not self.entities.are_usual:
            is_key = schema.places == self.entities.places[0]
            is_new[:, is_key] |= self.entities.is_new(encoded)[:, None]
        return is_new

    def has_seen(self, hashes: Ints) -> bool:
        """Say whether the model was fitted, recalibrated or updated on some of these rows."""
        seen = [self.fingerprint, self.fresh_fingerprint]
        if self.recent:
            latest = Fingerprint.of(self.recent.hashes)
            # Few rows cannot show how often fresh rows are equal by chance, but training can.
            twin_share = max(latest.twin_share, self.fingerprint.twin_share)
            seen.append(replace(latest, twin_share=twin_share, total=0))
        return any(rows.recognises(hashes) for rows in seen if rows)

    @cached_property
    def updated_routes(self) -> list[Route]:
        return self.recent.adapted(self.routes) if self.recent else self.routes

    @property
    def _has_later_routes(self) -> bool:
        return bool(self.forward and self.forward.is_applied)


def _by_novelty(rows: Ints, novelty: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Yield each pattern of novelty with its rows, in chunks."""
    groups = [np.arange(len(rows))]
    if novelty.any():
        cells = np.ascontiguousarray(novelty[:, novelty.any(axis=0)])
        codes = np.unique(cells.view(f"V{cells[0].nbytes}")[:, 0], return_inverse=True)[1]
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    for group in groups:
        for chunk in chunks(len(group), _CHUNK_ROWS):
            yield novelty[group[0]], rows[group[chunk]]


def held_out_for_new_values(fitted: Fitted, workers: Workers) -> dict[str, HeldOut]:
    """Check coverage on new values of the entities' column, and of categories with many labels."""
    main, schema, level = fitted.routes[0], fitted.schema, fitted.level
    checks = {fitted.entities.column: fitted.routes[1].held_out} if fitted.entities else {}
    many = [
        i
        for i, c in enumerate(schema.used)
        if len(c.levels) >= _MANY_LABELS and c.name not in checks
    ]
    if main.predictor and main.reserve and main.calibrator and main.reserve.given is None:
        for i in many:
            pattern = (np.arange(len(schema.used)) == i) * np.int8(NEW_LABEL)
            _, bands, y = main.calibrate_novelty(main.predictor, pattern, schema, level, workers)
            checks[schema.used[i].name] = check_held_out(
                y, bands, np.arange(len(y)), None, main.calibrator, level
            )
    return {name: check for name, check in checks.items() if check}
