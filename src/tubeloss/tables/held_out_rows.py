"""The steps of calibration that `fit` and `conformalize` share."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from tubeloss.calibration.calibrator import Calibrator
from tubeloss.calibration.grid import Grid
from tubeloss.calibration.limits import Limits
from tubeloss.calibration.novelty import Reserve
from tubeloss.calibration.quantiles import QuantileCalibrator
from tubeloss.data.sample import Features
from tubeloss.data.schema import Schema
from tubeloss.data.support import NEW_LABEL
from tubeloss.data.target_values import TargetValues
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Ints
from tubeloss.tables.routes import Route

# Held-out rows with novelty are left out of the usual calibration, if this many others remain.
_FEWEST_USUAL_ROWS = 100


def uncalibrated_route(grid: Grid, values: TargetValues, limits: Limits) -> Route:
    """Return a route that can score rows, and is then calibrated with `Route.refit`."""
    calibrator = Calibrator(np.empty(0), limits, grid)
    return Route(None, calibrator, QuantileCalibrator(np.empty(0), values), None, None, None)


def usual_rows(is_unusual: Any) -> Ints:
    """Return the rows that are not marked or, if too few of those are left, all rows."""
    usual = np.flatnonzero(~is_unusual)
    return usual if len(usual) >= _FEWEST_USUAL_ROWS else np.arange(len(is_unusual))


def reserve_of(
    features: Features,
    y: Floats,
    bands: Bands,
    novelty: Ints,
    route: Route,
    schema: Schema,
    level: float,
) -> Reserve | None:
    """Keep a sample of held-out rows. Labels that their fold's model lacked are kept as unseen."""
    if all(c.kind == "text" for c in schema.used) or not route.calibrators.interval.reaches(level):
        return None
    with warnings.catch_warnings(action="ignore"):
        ratios = route.group_ratios(features.calibration_group, level)
    reserve = Reserve.of(features, y, bands, novelty, np.broadcast_to(ratios, (2, len(y))))
    encoded = reserve.encoded.copy()
    for i in np.flatnonzero((reserve.novelty == NEW_LABEL).any(axis=0)):
        encoded[reserve.novelty[:, i] == NEW_LABEL, schema.places[i]] = schema.used[i].unseen_code
    return replace(reserve, encoded=encoded)
