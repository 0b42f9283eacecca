"""What `fit` and `conformalize` both make of held-out rows."""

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

# Rows that were new to their fold's model are left to `novelty.py`, if this many others remain.
_FEWEST_USUAL_ROWS = 100


def blank_route(grid: Grid, values: TargetValues, limits: Limits) -> Route:
    """Return a route that can score rows, and is then calibrated with `Route.refit`."""
    calibrator = Calibrator(np.empty(0), limits, grid)
    return Route(None, calibrator, QuantileCalibrator(np.empty(0), values), None, None, None)


def usual_rows(is_unusual: Any) -> Ints:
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
    """A label that was new to its fold's model is made new to the final one too."""
    if all(c.kind == "text" for c in schema.used) or not route.calibrators.interval.reaches(level):
        return None
    with warnings.catch_warnings(action="ignore"):
        ratios = route.group_ratios(features.calibration_group, level)
    reserve = Reserve.of(features, y, bands, novelty, np.broadcast_to(ratios, (2, len(y))))
    encoded = reserve.encoded.copy()
    for i in np.flatnonzero((reserve.novelty == NEW_LABEL).any(axis=0)):
        encoded[reserve.novelty[:, i] == NEW_LABEL, schema.places[i]] = schema.used[i].unseen_code
    return replace(reserve, encoded=encoded)
