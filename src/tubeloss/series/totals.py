"""Sums of forecasts over steps, series or both, with bounds from sums of whole paths."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from tubeloss.maths.checks import Floats, Ints, check_choice, check_count, first_few
from tubeloss.series.groups import crossed, group_codes
from tubeloss.series.paths import Paths
from tubeloss.series.table import SeriesTable
from tubeloss.series.warnings import warn
from tubeloss.wording import shown

# Small tables get more paths, up to this many values in all.
_FEWEST_PATHS, _MOST_PATHS, _USUAL_VALUES = 1000, 10_000, 5_000_000
# A bound rests on at least this many paths beyond it, and one series' paths must fit in memory.
_PATHS_BEYOND, _MOST_VALUES = 20, 20_000_000
_EVEN_THE_ENDS = "Add their latest rows, or choose missing='zero' (--missing) if no row means 0."


class Sums(NamedTuple):
    """Which forecasts are added up. ``keys`` has a row for each group of origins.

    Each origin gives ``lengths[group]`` steps, after the ``skipped`` ones. With ``first_ticks``,
    each of those dates has a sum of its own.
    """

    keys: pd.DataFrame
    groups: Ints
    skipped: Ints
    lengths: Ints
    first_ticks: Ints | None

    @classmethod
    def asked(
        cls, table: SeriesTable, origins: Ints, h: int, steps: Any, over: Any, by: Any
    ) -> "Sums":
        check_choice("over", over, ["steps", "series", "both"])
        steps = h if steps is None else check_count("steps", steps)
        if steps > h:
            raise ValueError(f"steps must be at most the horizon, {h}; got {steps}.")
        names = list(by) if is_list_like(by) else [] if by is None else [by]
        if over == "steps" and not names:
            names = table.columns.ids
        keys, groups = _grouped(table, table.panel.series[origins], names)
        ticks = table.panel.ticks(origins)
        ends = pd.Series(ticks).groupby(groups)
        earliest, latest = ends.min().to_numpy(), ends.max().to_numpy()
        if over != "series":
            _warn_if_uneven(table, origins, latest[groups], "Each adds its own next steps.")
            return cls(keys, groups, np.zeros(len(ticks), int), np.full(len(keys), steps), None)
        lengths = np.maximum(steps - (latest - earliest), 0)
        if not lengths.any():
            raise ValueError(
                "No date has a forecast for every series of a total, as they end on different "
                f"dates: {_early_ends(table, origins, latest[groups])}. {_EVEN_THE_ENDS}"
            )
        outcome = f"Only dates with a forecast for all of them get a total. {_EVEN_THE_ENDS}"
        _warn_if_uneven(table, origins, latest[groups], outcome)
        return cls(keys, groups, latest[groups] - ticks, lengths, latest + 1)

    def frame(self, table: SeriesTable, paths: Paths, shares: dict[str, float]) -> pd.DataFrame:
        totals = np.hstack(self._totals(paths, list(shares.values())))
        labels = self.keys
        if self.first_ticks is not None:
            labels = labels.loc[labels.index.repeat(self.lengths)]
            ticks = self.first_ticks[labels.index] + labels.groupby(level=0).cumcount().to_numpy()
            labels = labels.assign(**{table.columns.time: table.clock.times(ticks)})
        named = dict(zip(["tube", *shares], totals, strict=True))
        return labels.reset_index(drop=True).assign(**named)

    def _totals(self, paths: Paths, shares: list[float]) -> list[Floats]:
        """Return each group's point and quantiles, (columns, sums). One group is held at a time."""
        order, sizes = np.argsort(self.groups, kind="stable"), np.bincount(self.groups)
        # The quantiles of a single forecast need no paths.
        is_drawn = (sizes > 1) | ((self.lengths > 1) & (self.first_ticks is None))
        exact, draws = paths.exact(shares), paths.draws(order[is_drawn[self.groups[order]]])
        ranks = np.round(np.array(shares) * (paths.n_paths + 1)).astype(int) - 1
        result = []
        for group, rows in enumerate(np.split(order, np.cumsum(sizes)[:-1])):
            total = self._added(rows, (exact[:, row] for row in rows))
            if is_drawn[group]:
                total[1:] = np.sort(self._added(rows, islice(draws, len(rows))), axis=0)[ranks]
            result.append(total)
        return result

    def _added(self, rows: Ints, values: Iterable[Floats]) -> Floats:
        """Add up one group. ``values`` has an array for each of its rows, with the steps last."""
        length = self.lengths[self.groups[rows[0]]]
        total: Any = sum(
            each[:, start : start + length]
            for each, start in zip(values, self.skipped[rows], strict=True)
        )
        return total.sum(axis=1, keepdims=True) if self.first_ticks is None else total


def paths_needed(n_series: int, h: int, shares: dict[str, float]) -> int:
    name, tail = min(
        ((name, min(share, 1 - share)) for name, share in shares.items()), key=lambda each: each[1]
    )
    if tail * _MOST_VALUES < _PATHS_BEYOND * h:
        raise ValueError(f"{name} lies too far out for a total. Ask for a level nearer the middle.")
    usual = np.clip(_USUAL_VALUES // (n_series * h), _FEWEST_PATHS, _MOST_PATHS)
    return int(max(usual, round(_PATHS_BEYOND / tail)))


def _grouped(table: SeriesTable, series: Ints, names: list[Any]) -> tuple[pd.DataFrame, Ints]:
    """Return the combinations of these columns' values, in order, and each series' place there."""
    if names == table.columns.ids:
        return pd.DataFrame(table.id_columns(series)), np.arange(len(series))
    columns, codes = {}, [np.zeros(len(series), int)]
    for name in names:
        if name == table.columns.id:
            columns[name] = pd.Index(table.ids)[series]
            codes.append(series)
        else:
            values = _static_column(table, name)
            columns[name] = pd.Index([values[each] for each in series])
            codes.append(group_codes(values)[series])
    groups = crossed(*codes)
    firsts = np.unique(groups, return_index=True)[1]
    keys = {name: values[firsts] for name, values in columns.items()}
    return pd.DataFrame(keys, range(len(firsts))), groups


def _static_column(table: SeriesTable, name: Any) -> list[Any]:
    if name not in table.columns.by_series:
        known = first_few(map(repr, table.columns.by_series), 20) or "none"
        raise ValueError(
            f"by (--by) must name columns of static_features (--static) or of the id, and this "
            f"forecaster has {known}; got {name!r}."
        )
    if name not in table.static_values:
        raise ValueError(
            f"This forecaster was saved without the values of {name!r}. Fit it again to sum by it."
        )
    return table.static_values[name]


def _early_ends(table: SeriesTable, origins: Ints, latest: Ints) -> str:
    early = origins[table.panel.ticks(origins) < latest]
    ends = zip(table.panel.series[early], table.clock.times(table.panel.ticks(early)), strict=True)
    return first_few(f"{table.ids[series]!r} ({shown(end)})" for series, end in ends)


def _warn_if_uneven(table: SeriesTable, origins: Ints, latest: Ints, outcome: str) -> None:
    if names := _early_ends(table, origins, latest):
        warn(f"Some series end before others in their total: {names}. {outcome}")
