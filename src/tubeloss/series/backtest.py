"""Rolling origins for a backtest, and its verdict."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tubeloss.data.columns import Column
from tubeloss.data.schema import Schema
from tubeloss.evaluation.columns import groups_of
from tubeloss.evaluation.result import CURVE_LEVELS
from tubeloss.maths.checks import (
    SIDES,
    Floats,
    Ints,
    Side,
    check_choice,
    check_level,
    check_tolerance,
)
from tubeloss.series.backtest_result import STEP, Backtest
from tubeloss.series.columns import Columns
from tubeloss.series.holiday_calendar import Holidays
from tubeloss.series.panel import Panel, runs
from tubeloss.series.table import SeriesTable
from tubeloss.series.warnings import warn

_FEWEST_VALUES = 30


class NoLaterValuesError(ValueError):
    """No value has come since a model's history ended."""


def rolling_origins(panel: Panel, h: int, n_windows: int, step_size: int) -> Ints:
    """Return (series, windows) positions, with -1 where a series had not begun.

    A series' last window ends with its last value. A cutoff in a gap moves back to the last value.
    """
    wanted = panel.edges[1:, None] - 1 - h - step_size * np.arange(n_windows)[::-1]
    if (wanted[:, 0] < panel.edges[:-1]).all():
        windows = "a window" if n_windows == 1 else f"{n_windows} windows"
        raise ValueError(f"The series are too short for {windows} of {h} steps.")
    latest = panel.observed[np.searchsorted(panel.observed, wanted, side="right") - 1]
    is_repeat = np.diff(latest, prepend=-1) == 0
    is_usable = (wanted >= panel.edges[:-1, None]) & ~(is_repeat & (latest < wanted))
    # One short series at the start of a table must not stop the backtest of the others.
    enough_by = np.sort(panel.ticks(panel.observed))[:_FEWEST_VALUES][-1]
    too_early = is_usable & (panel.ticks(latest) < enough_by)
    if too_early.any() and (is_usable & ~too_early).any():
        message = f"{too_early.sum()} windows are left out: too few values come before them."
        warn(message)
        is_usable &= ~too_early
    return np.where(is_usable, latest, -1)


def fit_times(panel: Panel, origins: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield a tick to fit at, and the origins that this fit serves.

    A global model must not see any series past a cutoff that it serves. Series that end together
    share one fit. Of the others, one joins an earlier fit if that holds half of its history.
    """
    is_usable = origins >= 0
    first = np.where(is_usable, panel.ticks(origins.clip(0)), 2**62).min(axis=1)
    halfway = (first + panel.first_ticks) // 2
    waiting = is_usable.any(axis=1)
    while waiting.any():
        tick = first[waiting].min()
        served = waiting & (halfway <= tick)
        waiting &= ~served
        yield int(tick), origins[is_usable & served[:, None]]


def origins_since(before: Panel, panel: Panel, h: int) -> Ints:
    """Return where each series ended ``before``, and every ``h`` steps on while values follow."""
    ends = panel.edges[1 : len(before) + 1] - 1
    ahead = panel.last_ticks[: len(before)] - before.last_ticks
    counts = -(-ahead // h)
    wanted = np.repeat(ends - ahead, counts) + h * runs(np.zeros(len(counts), int), counts)
    origins = np.unique(panel.observed[np.searchsorted(panel.observed, wanted, side="right") - 1])
    return origins[~np.isnan(panel.ahead(panel.y, origins, h)).all(axis=1)]


class Judging(NamedTuple):
    """What to judge in a backtest, as for a table model's `evaluate`."""

    level: float
    side: Side
    by: str | None
    tolerance: float

    @property
    def levels(self) -> list[float]:
        """The level, and the lower ones of the calibration curve."""
        return sorted(other for other in {self.level, *CURVE_LEVELS} if other <= self.level)

    def checked(self, columns: Columns) -> "Judging":
        check_choice("side", self.side, SIDES)
        if self.by is not None:
            check_choice(
                "by", self.by, [*columns.ids, columns.time, *columns.static, *columns.future]
            )
        level = check_level(self.level)
        return self._replace(level=level, tolerance=check_tolerance(self.tolerance, level))


def backtest_evaluation(
    result: pd.DataFrame,
    table: SeriesTable,
    judging: Judging,
    season_length: int | None = None,
    holidays: Any = None,
) -> Backtest:
    """Judge forecasts of ``table``, which have the columns of `cross_validation`.

    Coverage is always shown by step, on holidays and with each feature.
    """
    columns, panel = table.columns, table.panel
    ids, times = table.labels(result), pd.Index(result[columns.time])
    series = table.series_of(ids)
    origins, positions = (
        panel.edges[series] + table.clock.ticks(each, resample=True) - panel.first_ticks[series]
        for each in (pd.Index(result["cutoff"]), times)
    )
    season = season_length or [*table.clock.usual_seasons(), 1][0]
    forecasts = pd.DataFrame(
        {
            "series": np.asarray(ids),
            "time": result[columns.time],
            "cutoff": result["cutoff"],
            "step": positions - origins,
            "naive": _seasonal_naive(panel, origins, positions, season),
        }
    )
    shown = {STEP: forecasts["step"]}
    if holidays is not None:
        calendar = Holidays.read(holidays, times[[times.argmin(), times.argmax()]])
        is_holiday = calendar.falls_on(times, max(round(table.clock.days_per_tick()), 1))
        shown["holiday"] = np.where(is_holiday, "yes", "no")
    features = _decoded(table.future_schema, panel.covariates[positions])
    features |= _decoded(table.static_schema, table.static[series])
    shown |= {f"{name} (feature)" if name in shown else name: v for name, v in features.items()}
    keys = [*columns.ids, columns.time] if len(set(series)) > 1 else [columns.time]
    groups = None
    if judging.by is not None:
        cells = {**features, **result}[judging.by]
        groups = pd.Series(groups_of(pd.Series(cells)), name=judging.by)

    y = result[columns.target]
    named = (name.rpartition("-")[2] for name in result if name.startswith(("tube-lo", "tube-hi")))
    bounds = {
        float(percent) / 100: _bounds(result, percent) for percent in sorted(set(named), key=float)
    }
    rows = {"actual": y, "prediction": result["tube"], **bounds[max(bounds)]}
    return Backtest(
        pd.DataFrame(rows),
        result[keys].assign(**shown),
        judging.level,
        {level: float(y.between(*ends.values()).mean()) for level, ends in bounds.items()},
        columns.target,
        side=judging.side,
        tolerance=judging.tolerance,
        groups=groups,
        forecasts=forecasts,
        naive_season=season,
        breakdowns=list(shown),
    )


def _bounds(result: pd.DataFrame, percent: str) -> dict[str, Any]:
    lower, upper = (f"tube-{end}-{percent}" for end in ("lo", "hi"))
    return {"lower": result.get(lower, -np.inf), "upper": result.get(upper, np.inf)}


def _seasonal_naive(panel: Panel, origins: Ints, positions: Ints, season: int) -> Floats:
    """Return the latest value at the same point of the season, or else the origin's."""
    steps, starts = positions - origins, panel.edges[panel.series[origins]]
    earlier = positions - season * -(-steps // season)
    while (is_gap := (earlier >= starts) & np.isnan(panel.y[earlier.clip(0)])).any():
        earlier -= season * is_gap
    return panel.y[np.where(earlier >= starts, earlier, origins)]


def _decoded(schema: Schema | None, encoded: Floats) -> dict[str, Any]:
    """Return the features as the table held them, after any roll-up."""
    if schema is None:
        return {}
    return {c.name: _cells(c, encoded[:, schema.positions[c.name]]) for c in schema.used}


def _cells(column: Column, encoded: Floats) -> Any:
    if column.kind == "category":
        codes = np.where(encoded < len(column.levels), encoded, -1)
        return pd.Categorical.from_codes(codes.astype(int), column.levels)
    # Single precision leaves noise after the sixth digit of the spread.
    digits = 5 - int(np.floor(np.log10(column.spread)))
    values = (encoded.astype(float) * column.spread + column.centre).round(digits) + 0.0
    if column.kind == "date":
        return pd.to_datetime(values, unit="s")
    return pd.to_timedelta(values, unit="s") if column.kind == "duration" else values
