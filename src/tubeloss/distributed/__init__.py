"""Fit, predict and forecast on Dask data frames. It needs the ``dask`` extra.

The work runs on the current ``dask.distributed.Client``, or without one in this process.
"""

from tubeloss.extras import needs_extra

with needs_extra("dask"):
    from tubeloss.distributed.cluster import ClusterError
    from tubeloss.distributed.fitting import fit
    from tubeloss.distributed.forecasting import forecast
    from tubeloss.distributed.prediction import predict

__all__ = ["ClusterError", "fit", "forecast", "predict"]
