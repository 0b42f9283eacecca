"""`conformalize`: every route's calibration, made anew on fresh rows."""

from dataclasses import replace

import numpy as np

from tubeloss.calibration.calibrator import Calibrator
from tubeloss.calibration.grid import Grid
from tubeloss.calibration.limits import Limits
from tubeloss.data.columns import Column
from tubeloss.data.groups import take_labels
from tubeloss.data.sample import Features
from tubeloss.maths.checks import Floats
from tubeloss.tables.fitted import Fitted
from tubeloss.tables.routes import Route
from tubeloss.tables.trainer import reserve_of, usual_rows
from tubeloss.threads import Workers

# Enough for any level up to 99%.
_FEWEST_ROWS_OF_A_ROUTE = 100


def recalibrated(
    fitted: Fitted,
    features: Features,
    y: Floats,
    limits: Limits,
    by: Column | None,
    workers: Workers,
) -> list[Route]:
    """A route with too few of the rows gets the scores of them all.

    Unless it is the main route, it also keeps its earlier scores as harder ones.
    """
    old, level, schema = fitted.routes[0].calibrator, fitted.level, fitted.schema
    blank = Calibrator(np.empty(0), limits, old.grid if old and old.grid.holds(y) else Grid())
    scores, scored, labels = np.empty(len(y)), {}, features.calibration_group
    for i, (_, predictor, index, novelty) in enumerate(fitted.by_route(features.encoded)):
        if len(index):
            rows = features.take(index)
            bands = predictor.bands_despite(novelty, rows, schema, workers)
            scores[index], scored[i] = blank.score(y[index], bands), (index, rows, bands, novelty)
    pooled, routes = blank.refit(scores, by, labels, level), []
    for i, route in enumerate(fitted.routes):
        if i not in scored or len(scored[i][0]) < min(_FEWEST_ROWS_OF_A_ROUTE, len(y)):
            is_bare = i and route.calibrator and len(route.harder_scores) == 0
            harder = (
                route.calibrator.scores if route.calibrator and is_bare else route.harder_scores
            )
            routes.append(replace(route, calibrator=pooled, held_out=None, harder_scores=harder))
            continue
        index, rows, bands, novelty = scored[i]
        usual = index[usual_rows(novelty.any(axis=1))]
        calibrator = blank.refit(scores[usual], by, take_labels(labels, usual), level)
        reserve = reserve_of(rows, y[index], bands, novelty, calibrator, schema, level)
        routes.append(
            replace(
                route,
                calibrator=calibrator,
                held_out=None,
                reserve=reserve,
                harder_scores=np.empty(0),
            )
        )
    return routes
