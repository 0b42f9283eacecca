"""`distributed.forecast`: one model, fitted on a sample of the series, forecasts them all."""

import logging
import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client
from sklearn.base import clone

from tubeloss.data.schema import require_columns
from tubeloss.distributed.cluster import check_frame, connected, live_workers, results
from tubeloss.distributed.series_rows import (
    by_series,
    census_of,
    in_order,
    sampled_rows,
    selected,
)
from tubeloss.maths.checks import Side
from tubeloss.series.answers import warn_if_pooled
from tubeloss.series.columns import Columns, checked_frame, warn_of_unused_columns
from tubeloss.series.forecaster import TubeForecaster
from tubeloss.series.future import Ends, given_future, refuse_far_horizon, refuse_needless_future
from tubeloss.series.gaps import Gaps
from tubeloss.series.parts import SeriesSample, TablePart, sampled_table, text_times, with_times
from tubeloss.series.state import ForecastState
from tubeloss.series.table import SeriesTable
from tubeloss.series.warnings import held_warnings, warn
from tubeloss.threads import start_workers

logger = logging.getLogger(__name__)

# The rows from which the frequency and the columns' types are inferred, and the points in the
# sample of series, which are twice as many as a fit reads.
_PILOT_ROWS, _SAMPLE_POINTS = 500_000, 1_000_000
_PART_POINTS = 1_000_000


def forecast(
    forecaster: TubeForecaster,
    frame: dd.DataFrame,
    X_df: Any = None,
    level: Any = None,
    *,
    side: Side = "both",
    quantiles: Any = None,
) -> dd.DataFrame:
    """Forecast every series of a long Dask table.

    The table is checked and the model is fitted now, on the current Dask cluster. The forecasts
    themselves are lazy.

    The client holds all distinct times, so round the times of single events before resampling them.

    Parameters
    ----------
    forecaster : TubeForecaster
        If it is not fitted, a copy is fitted on a sample of the series. If it is, its model and
        calibration serve the frame's series, and its own history is not used. It is not changed.
    frame : Dask data frame
        The whole history of each series, in any order and any partitions. It is computed three
        times, or four with ``aggregate`` and ``freq``, and once more for the result.
    X_df : Dask or pandas data frame, optional
        The future values of the forecaster's ``future_features``.
    level, side, quantiles
        As in `TubeForecaster.predict`.

    Returns
    -------
    forecast : Dask data frame
        The columns of `TubeForecaster.predict`. Each series' steps are together and in order,
        and the series are in no particular order.

    Raises
    ------
    ClusterError
        If Dask gives up on a task, or the cluster stays without workers.
    """
    if not isinstance(forecaster, TubeForecaster):
        raise ValueError(f"forecaster must be a TubeForecaster; got {type(forecaster).__name__}.")
    check_frame(frame)
    forecaster._check_question(level, side, quantiles)
    fitted: ForecastState | None = getattr(forecaster, "fitted_", None)
    columns = fitted.table.columns if fitted else forecaster._columns()
    h = fitted.model.h if fitted else forecaster.h
    has_ids = columns.check_table([str(name) for name in frame.columns])
    X_df = _future_frame(X_df, columns, has_ids)
    with connected(None, None, forecaster.n_jobs) as client:
        logger.info("Surveying the table")
        parts = _Parts.plan(client, frame, X_df, columns, h, fitted)
        surveys = parts.submit(client, _survey)
        picked = client.map(_findings, surveys)
        earliest_end, no_ids = _check_whole_table(parts, results(client, picked))
        if fitted:
            shared = _without_series(forecaster, fitted)
        else:
            logger.info("Fitting on a sample of the series")
            task = client.submit(_fit, clone(forecaster), parts.reader.empty, surveys, pure=False)
            ((shared, messages),) = results(client, [task])
            _warn_once_each(messages)
    shares = shared._shares(level, side, quantiles)
    warn_if_pooled(shared.fitted_, max(shared._levels(level)))
    times = parts.reader.empty.clock.times(np.zeros(1, int))[:0]
    meta = pd.DataFrame(no_ids | {columns.time: times})
    meta = meta.assign(**dict.fromkeys(["tube", *shares], np.empty(0)))
    job = dask.delayed(_Job(parts.reader, shared, shares, earliest_end, meta), traverse=False)
    return dd.map_partitions(
        _Job.run, job, *parts.frames, meta=meta, enforce_metadata=False, clear_divisions=True
    )


def _future_frame(X_df: Any, columns: Columns, has_ids: bool) -> dd.DataFrame | None:
    if X_df is None:
        return None
    refuse_needless_future(columns)
    needed = columns.ids * has_ids + [columns.time, *columns.future]
    if not isinstance(X_df, dd.DataFrame):
        with dask.config.set({"dataframe.convert-string": False}):
            X_df = dd.from_pandas(checked_frame(X_df, needed), chunksize=_PART_POINTS, sort=False)
    require_columns(needed, [str(name) for name in X_df.columns])
    return selected(X_df, needed)


class _Reader(NamedTuple):
    """Reads a partition of whole series. Those up to the ``highest_draw`` are in the sample."""

    empty: TablePart
    h: int
    future_times: pd.Series | None
    highest_draw: float

    def read(
        self, rows: pd.DataFrame, ahead: pd.DataFrame | None
    ) -> tuple[SeriesTable, Ends, np.ndarray]:
        table = self.empty.filled(in_order(rows))
        if ahead is not None:
            ahead = with_times(in_order(ahead), table.columns, self.future_times)
        return table, *given_future(
            table, ahead if ahead is not None and len(ahead) else None, self.h
        )


class _Parts(NamedTuple):
    """The table, and its future features if any, in partitions that hold the same whole series."""

    reader: _Reader
    frames: list[dd.DataFrame]

    @classmethod
    def plan(
        cls,
        client: Client,
        frame: dd.DataFrame,
        X_df: dd.DataFrame | None,
        columns: Columns,
        h: int,
        fitted: ForecastState | None,
    ) -> "_Parts":
        used = selected(frame, [*columns.ids, *columns.needed])
        census = census_of(client, used, columns)
        if census.rows == 0:
            raise ValueError("The table has no rows.")
        if len(census.times) == 0:
            raise ValueError(f"The target {columns.target!r} has no values.")
        share = census.highest_draw(_PILOT_ROWS / census.rows)
        may_hold_future = len(census.blank_times) and not columns.future
        pilot = sampled_rows(client, frame if may_hold_future else used, columns.id, share)
        warn_of_unused_columns(pilot, columns)
        empty = TablePart.without_series(census, pilot, columns, fitted.table if fitted else None)
        threads = sum(live_workers(client).values())
        if empty.edges:
            parts = by_series(used, columns.id, _partition_count(census.rows, threads)).to_delayed()
            sent = dask.delayed(empty, traverse=False)
            gaps = client.compute([sent.longest_usual_gap(part) for part in parts])
            empty = replace(empty, edges=empty.edges._replace(sparsest=max(results(client, gaps))))
        future_times = None
        if X_df is not None:
            ahead = census_of(client, X_df, columns)
            ahead.warn_of_unseen(empty.future_schema)
            future_times = text_times(ahead.parsed_times(True))
        with held_warnings():
            points = max(len(empty.filled(pilot).panel.y) / share, 1)
        count = _partition_count(max(points, census.rows), threads)
        return cls(
            _Reader(empty, h, future_times, census.highest_draw(_SAMPLE_POINTS / points)),
            [by_series(each, columns.id, count) for each in (used, X_df) if each is not None],
        )

    def submit(self, client: Client, task: Callable[..., Any]) -> list[Any]:
        """Start ``task(reader, *partitions)`` for each part."""
        reader = dask.delayed(self.reader, traverse=False)
        parts = zip(*(frame.to_delayed() for frame in self.frames), strict=True)
        return list(client.compute([dask.delayed(task)(reader, *part) for part in parts]))


def _partition_count(size: float, threads: int) -> int:
    """Return a number of parts that each fit in memory, and that keep all threads busy."""
    return max(math.ceil(size / _PART_POINTS), threads)


class _Findings(NamedTuple):
    ends: Ends
    gaps: Gaps
    id_types: dict[str, Any]
    warnings: list[str]


def _survey(
    reader: _Reader, rows: pd.DataFrame, ahead: pd.DataFrame | None = None
) -> tuple[_Findings, SeriesSample]:
    with held_warnings() as messages:
        table, ends, _ = reader.read(rows, ahead)
    id_types = {name: ids.dtype for name, ids in table.id_columns(slice(None)).items() if len(ids)}
    findings = _Findings(ends.condensed(), Gaps.of(table.panel, table.name), id_types, messages)
    return findings, SeriesSample.of(table, reader.highest_draw)


def _findings(survey: tuple[_Findings, SeriesSample]) -> _Findings:
    """Leave out the sample, so that it stays on the cluster."""
    return survey[0]


def _check_whole_table(parts: _Parts, findings: list[_Findings]) -> tuple[int, dict[str, pd.Index]]:
    """Refuse or warn as one process would. Return `Ends.checked`'s tick, and empty id columns."""
    empty = parts.reader.empty
    id_types = [each.id_types for each in findings if each.id_types]
    _warn_once_each([message for each in findings for message in each.warnings])
    if not id_types:
        raise ValueError("The table is too short: its rows do not fill one whole period of freq.")
    Gaps.joined([each.gaps for each in findings]).check(empty.columns.missing)
    ends = Ends.joined([each.ends for each in findings])
    earliest_end = ends.checked(empty, has_X_df=len(parts.frames) > 1)
    kinds = {name: {each[name] for each in id_types} for name in empty.columns.ids}
    return earliest_end, {
        name: pd.Index([], kind.pop() if len(kind) == 1 else object) for name, kind in kinds.items()
    }


def _warn_once_each(messages: list[str]) -> None:
    """Give the workers' warnings here, one of each kind."""
    for message in {each.partition(":")[0]: each for each in sorted(messages)[::-1]}.values():
        warn(message)


def _fit(
    forecaster: TubeForecaster, empty: TablePart, surveys: list[tuple[_Findings, SeriesSample]]
) -> tuple[TubeForecaster, list[str]]:
    table = sampled_table(empty, [sample for _, sample in surveys])
    refuse_far_horizon(table, forecaster.h)
    with held_warnings() as messages, start_workers(forecaster.n_jobs) as workers:
        return _without_series(forecaster, forecaster._fit(table, workers)), messages


def _without_series(forecaster: TubeForecaster, state: ForecastState) -> TubeForecaster:
    shared = copy(forecaster)
    shared.fitted_ = replace(state, table=state.table.emptied(), model=state.model.without_series())
    return shared


class _Job(NamedTuple):
    reader: _Reader
    forecaster: TubeForecaster
    shares: dict[str, float]
    earliest_end: int
    meta: pd.DataFrame

    def run(self, rows: pd.DataFrame, ahead: pd.DataFrame | None = None) -> pd.DataFrame:
        with held_warnings():  # The survey has already warned.
            table, ends, future = self.reader.read(rows, ahead)
        if not (is_kept := ends.are_forecast(self.earliest_end)).any():
            return self.meta
        # Dask runs partitions side by side, so each gets one thread.
        with start_workers(1) as workers:
            state = self.forecaster.fitted_
            state = replace(
                state, table=table, model=state.model.covering(table, workers)
            ).archived()
            origins, stretch = state.table.panel.edges[1:][is_kept] - 1, state.calibrator.stretch
            limits = self.forecaster.limits
            result = state.frame(origins, future[is_kept], stretch, self.shares, limits, workers)
        return result.astype(self.meta.dtypes)
