"""`distributed.predict`."""

from collections.abc import Iterable
from copy import copy
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from tubeloss.distributed.cluster import check_frame
from tubeloss.distributed.originals import restored
from tubeloss.maths.checks import Side


def predict(
    model: Any,
    frame: dd.DataFrame,
    confidence_level: float | Iterable[float] | None = None,
    side: Side = "both",
    flag_far: bool = False,
) -> dd.DataFrame:
    """Predict each partition of a Dask data frame, lazily.

    Parameters
    ----------
    model : estimator
        Any fitted table estimator, such as a `TubeRegressor`.
    frame : Dask data frame
        The rows to predict.
    confidence_level, side, flag_far
        As in `TubeRegressor.predict_frame`.

    Returns
    -------
    intervals : Dask data frame
        The columns of ``predict_frame``, with ``frame``'s index.
    """
    check_frame(frame)
    # Dask runs partitions side by side, so each gets one thread.
    single, options = copy(model).set_params(n_jobs=1), (confidence_level, side, flag_far)
    meta = _predict(frame._meta, single, options)  # A mistake shows now, not on a worker.
    shared = dask.delayed(single, traverse=False)
    return frame.map_partitions(_predict, shared, options, meta=meta, enforce_metadata=False)


def _predict(partition: pd.DataFrame, model: Any, options: tuple[Any, ...]) -> pd.DataFrame:
    check_is_fitted(model)
    kinds = {c.name: c.kind for c in model.fitted_.schema.used if not c.unit}
    by_label = {label: kinds.get(str(label), "text") for label in partition.columns}
    return model.predict_frame(restored(partition, by_label), *options)
