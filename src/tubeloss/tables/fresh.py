"""`conformalize`: every route's calibration, made anew on fresh rows."""

from dataclasses import replace

import numpy as np

from tubeloss.calibration.grid import Grid
from tubeloss.calibration.limits import Limits
from tubeloss.data.columns import Column
from tubeloss.data.groups import take_labels
from tubeloss.data.sample import Features
from tubeloss.data.target_values import TargetValues
from tubeloss.maths.checks import Floats
from tubeloss.tables.fitted import Fitted
from tubeloss.tables.held_out_rows import reserve_of, uncalibrated_route, usual_rows
from tubeloss.tables.routes import Route
from tubeloss.tables.shared_errors import fit_shared_errors
from tubeloss.threads import Workers

# Enough for any level up to 99%.
_FEWEST_ROWS_OF_A_ROUTE = 100


def recalibrated_routes(
    fitted: Fitted,
    features: Features,
    y: Floats,
    limits: Limits,
    by: Column | None,
    workers: Workers,
) -> list[Route]:
    """Calibrate each route on its own rows or, if it has too few of them, on all the rows.

    In that case a route other than the main one keeps its old scores as its ``harder`` ones.
    """
    main, level, schema = fitted.routes[0], fitted.level, fitted.schema
    grid = main.calibrator.grid if main.calibrator and main.calibrator.grid.holds(y) else Grid()
    values = main.quantiles.values if main.quantiles else TargetValues.find(y, limits)
    uncalibrated = uncalibrated_route(grid, values.allowing(y, limits), limits)
    scores, scored, labels = np.empty((2, len(y))), {}, features.calibration_group
    for i, (_, predictor, index, novelty) in enumerate(fitted.by_route(features.encoded)):
        if len(index):
            rows = features.take(index)
            bands = predictor.bands_despite(novelty, rows, schema, workers)
            distributions = predictor.distributions(rows.encoded, bands)
            scores[:, index] = uncalibrated.score(y[index], bands, distributions)
            scored[i] = index, rows, bands, novelty, predictor.view.hidden
    pooled, routes = uncalibrated.refit(scores, by, labels, level), []
    for i, old in enumerate(fitted.routes):
        route = replace(
            old, calibrator=pooled.calibrator, quantiles=pooled.quantiles, held_out=None
        )
        if i in scored and len(scored[i][0]) >= min(_FEWEST_ROWS_OF_A_ROUTE, len(y)):
            index, rows, bands, novelty, hidden = scored[i]
            usual = index[usual_rows(novelty.any(axis=1))]
            route = route.refit(scores[:, usual], by, take_labels(labels, usual), level)
            reserve = reserve_of(rows, y[index], bands, novelty, route, schema, level)
            shared = fit_shared_errors(schema, rows.encoded, y[index], bands, index, hidden)
            if old.shared_errors:  # Fresh rows of one period cannot show how periods differ.
                shared = replace(shared, period_biases=old.shared_errors.period_biases)
            route = replace(
                route, shared_errors=shared, reserve=reserve, harder=uncalibrated.harder
            )
        elif i and old.calibrator and old.harder.size == 0:
            route = replace(route, harder=np.array([each.scores for each in old.calibrators]))
        routes.append(route)
    return routes
