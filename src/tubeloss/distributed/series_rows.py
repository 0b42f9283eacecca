"""Passes over a long Dask table whose series may have their rows anywhere."""

from collections.abc import Callable
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

from tubeloss.data.inputs import as_frame
from tubeloss.distributed.cluster import results
from tubeloss.series.columns import Columns
from tubeloss.series.parts import Census, draws_of

_DRAW, _PLACE = "tubeloss draw", "tubeloss place"
_JOINED_AT_ONCE = 16


def selected(frame: dd.DataFrame, names: list[str]) -> dd.DataFrame:
    return frame[[column for column in frame.columns if str(column) in names]]


def census_of(client: Client, frame: dd.DataFrame, columns: Columns) -> Census:
    parts = _delayed_map(frame, lambda rows: Census.of(as_frame(rows), columns))
    while len(parts) > 1:
        starts = range(0, len(parts), _JOINED_AT_ONCE)
        parts = [dask.delayed(Census.joined)(parts[i : i + _JOINED_AT_ONCE]) for i in starts]
    census: Census = results(client, client.compute(parts))[0]
    return census


def sampled_rows(
    client: Client, frame: dd.DataFrame, id_col: str | list[str], draw: float
) -> pd.DataFrame:
    """Fetch a sample of whole series: those whose random number is at most ``draw``."""

    def drawn(rows: pd.DataFrame) -> pd.DataFrame:
        rows = as_frame(rows)
        rows = rows[draws_of(rows, id_col) <= draw]
        categories = rows.select_dtypes("category").items()
        return rows.assign(
            **{str(n): cells.cat.remove_unused_categories() for n, cells in categories}
        )

    parts = [
        part for part in results(client, client.compute(_delayed_map(frame, drawn))) if len(part)
    ]
    # Partitions may differ in their categories, and would then be joined as plain values.
    labels = dict.fromkeys(parts[0].select_dtypes("category"), "category")
    return pd.concat(parts).astype(labels)


def by_series(frame: dd.DataFrame, id_col: str | list[str], count: int) -> dd.DataFrame:
    """Bring each series' rows into one partition. An id gets the same one in every table."""
    meta = _with_draw_and_place(frame._meta, id_col)
    tagged = frame.map_partitions(_with_draw_and_place, id_col, meta=meta, enforce_metadata=False)
    return tagged.shuffle(_DRAW, npartitions=count)


def in_order(rows: pd.DataFrame) -> pd.DataFrame:
    """Give a partition of `by_series` its table's order again, as ``aggregate="first"`` needs."""
    return rows.sort_values(_PLACE, kind="stable").drop(columns=[_DRAW, _PLACE])


def _with_draw_and_place(
    rows: pd.DataFrame, id_col: str | list[str], partition_info: Any = None
) -> pd.DataFrame:
    rows, first = as_frame(rows), partition_info["number"] << 32 if partition_info else 0
    return rows.assign(**{_DRAW: draws_of(rows, id_col), _PLACE: first + np.arange(len(rows))})


def _delayed_map(frame: dd.DataFrame, task: Callable[[pd.DataFrame], Any]) -> list[Any]:
    return [dask.delayed(task)(part) for part in frame.to_delayed()]
