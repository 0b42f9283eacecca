"""`distributed.fit`: the local fit on a sample, which goes on with the cluster's other rows."""

import logging
from dataclasses import replace
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
from distributed import Client
from sklearn.base import clone

from tubeloss.calibration.limits import resolve_limits
from tubeloss.data.columns import Column
from tubeloss.data.labels import fold
from tubeloss.data.rows import new_seed
from tubeloss.data.sample import Labelled, Sample
from tubeloss.data.schema import Schema, require_columns
from tubeloss.data.spare import SpareRows, has_near_copies
from tubeloss.data.timeline import TimeColumn, Timeline
from tubeloss.distributed.cluster import check_frame, connected
from tubeloss.distributed.originals import original_kinds, restored
from tubeloss.distributed.shards import ClusterRows, Table
from tubeloss.distributed.survey import (
    Layout,
    TableCounts,
    count_table,
    gather_sample,
    latest_dates,
    plan_draw,
)
from tubeloss.maths.checks import Ints
from tubeloss.tables.fitted import Fitted
from tubeloss.tables.regressor import TubeRegressor

logger = logging.getLogger(__name__)


def fit(
    estimator: TubeRegressor,
    frame: dd.DataFrame,
    target: str,
    *,
    features: list[str] | None = None,
    sample_weight: str | None = None,
    groups: str | None = None,
    calibrate_by: str | None = None,
    time_col: TimeColumn = "auto",
) -> TubeRegressor:
    """Fit a copy of ``estimator`` on the current Dask cluster, and return it as a local model.

    The client fits a random sample of 400,000 rows, or with many columns down to 60,000. Then the
    trees go on learning from random batches, so partitions may be sorted, uneven or empty. Each
    batch doubles the rows so far, up to 30 million cells, until one cuts the error by less than
    0.2%. There are at most 12: about 17 million rows of 20 features. If the sample has near-
    duplicate rows, there are none, unless ``groups`` keeps those together.

    The same seed and partitions give the same model with any number of workers. Dask repeats the
    tasks of a lost worker.

    Parameters
    ----------
    frame : Dask data frame
        It is computed several times. Persist it first if that is costly.
    target, sample_weight, groups, calibrate_by : str
        Names of columns, with the meanings that they have in `TubeRegressor.fit`.
    time_col : str, list of str, "auto" or None
        As in `TubeRegressor.fit`.
    features : list of str, optional
        By default, all columns but the target, the weights and the groups.

    Raises
    ------
    ClusterError
        If Dask gives up on a task, or the cluster stays without workers.
    """
    _check(estimator, frame)
    names = [str(name) for name in frame.columns]
    others = [name for name in names if name not in (target, sample_weight, groups)]
    layout = Layout(
        others if features is None else features, target, sample_weight, groups, calibrate_by
    )
    needed = [*layout.features, *filter(None, [target, sample_weight, groups, calibrate_by])]
    require_columns(needed, names)
    if target in layout.features or not layout.features:
        raise ValueError("The features must be at least one column, and not the target.")
    frame = frame[[column for column in frame.columns if str(column) in needed]]
    model = _OnCluster(**clone(estimator).get_params())
    with connected(None, None, estimator.n_jobs) as client:
        logger.info("Surveying the table")
        kinds = original_kinds(frame)
        partitions = [dask.delayed(restored)(part, kinds) for part in frame.to_delayed()]
        totals = count_table(client, partitions, layout)
        draw = plan_draw(totals, layout, new_seed(model._generator()))
        drawn = gather_sample(client, partitions, layout, draw, frame._meta)
        model.table = Table(client, partitions, totals.rows, layout, draw, drawn)
        model.totals, model.limits = totals, resolve_limits(estimator.limits, totals.lowest)
        y, weight, group, by = (
            drawn.get(name) for name in (target, sample_weight, groups, calibrate_by)
        )
        model.fit(drawn[layout.features], y, weight, group, by, time_col)
        local: TubeRegressor = clone(estimator)
        local.fitted_ = model.for_all_rows(client, partitions, layout)
    return local


def _check(estimator: Any, frame: Any) -> None:
    if type(estimator) is not TubeRegressor or estimator.estimator is not None:
        raise ValueError("distributed.fit takes a TubeRegressor with its built-in centre.")
    check_frame(frame)
    if estimator.calibration == "cross":
        raise ValueError("calibration='cross' needs all rows in one process. Use 'auto'.")
    estimator._loss_settings()


class _OnCluster(TubeRegressor):
    """It is fitted on the sample. A small table is all in it, and so gets the local fit."""

    table: Table
    totals: TableCounts

    def for_all_rows(self, client: Client, partitions: list[Any], layout: Layout) -> Fitted:
        fitted, totals = self.fitted_, self.totals
        forward = fitted.forward
        if forward and fitted.n_rows < totals.rows:  # The sample may lack the last rows.
            timeline = Timeline.of(fitted.schema, forward.column, forward.calendar)
            latest = latest_dates(client, partitions, layout, timeline)
            forward = forward.ending_with(timeline.column, latest)
        return replace(
            fitted,
            target=replace(fitted.target, lowest=totals.lowest),
            n_rows=totals.rows,
            forward=forward,
        )

    def _infer_schema(self, frame: pd.DataFrame, is_named: bool, rows: Ints) -> Schema:
        def with_rare_levels(column: Column) -> Column:
            counted = [label for label in self.totals.labels.get(column.name, ()) if label]
            rare = {fold(label): label for label in counted if column.spellings.find(label) is None}
            return column.with_levels([*column.levels, *rare.values()]) if column.levels else column

        columns = super()._infer_schema(frame, is_named, rows).columns
        return Schema(list(map(with_rare_levels, columns)), is_named)

    def _most_rows(self, data: Labelled, method: str) -> int:
        return len(data.y)

    def _spare_rows(
        self, data: Labelled, used: Ints, sample: Sample, aside: Sample | None
    ) -> SpareRows | None:
        if len(used) == self.table.n_rows or has_near_copies(data, sample):
            return None
        return ClusterRows(data, sample, aside, self.table, self.n_jobs)
