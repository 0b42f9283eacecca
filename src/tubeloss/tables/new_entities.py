"""The routes for known and for new entities."""

import logging
from dataclasses import replace

import numpy as np

from tubeloss.calibration.held_out import check_held_out, set_aside
from tubeloss.data.sample import Sample
from tubeloss.maths.checks import Ints
from tubeloss.tables.entities import Entities, find_entities
from tubeloss.tables.routes import Route
from tubeloss.tables.trainer import Trainer, Trial, is_unshared
from tubeloss.tables.views import View

logger = logging.getLogger(__name__)

# Below this leak, the main model can serve new entities too. That takes this many held-out rows,
# times the leak, whose entity their model never saw.
_MOST_SHARED_LEAK, _ROWS_PER_LEAK = 0.6, 200


def entity_routes(
    trainer: Trainer, sample: Sample, main: Trial
) -> tuple[Entities | None, list[Route]]:
    """Return the main route and, if the rows come in entities, one for new entities."""
    entities = None if sample.method == "none" else find_entities(sample.schema, sample)
    if entities is None:
        return None, [trainer.route(main)]
    is_new = is_unshared(main.scored, sample, entities.keys, sample.method == "cross")
    known = trainer.route(main, is_new)
    if entities.leak < _MOST_SHARED_LEAK and is_new.sum() >= _ROWS_PER_LEAK * entities.leak:
        new = _on_the_main_model(
            trainer, main, np.flatnonzero(is_new), trainer.route(main, ~is_new)
        )
    else:
        logger.info("Fitting the model for new values of %s", entities.column)
        grouped = replace(sample, fold_groups=entities.groups(sample))
        train, aside = set_aside(
            grouped.fold_groups, grouped.calibration_group, sample.method, trainer.rng
        )
        view = View(entities.hidden)
        new = trainer.route(
            trainer.trial(grouped.take(train), view, grouped.take(aside) if len(aside) else None)
        )
    return entities, [known, replace(new, for_new_entities=True)]


def _on_the_main_model(trainer: Trainer, main: Trial, index: Ints, route: Route) -> Route:
    """Serve new entities with the main model, calibrated on the held-out rows in ``index``.

    If those are few, the route's calibrator holds other rows too, so they are also its ``harder``.
    """
    calibrator, level = route.calibrators.interval, trainer.settings.level
    scored, bands = main.scored.take(index), main.bands.take(index)
    scores = route.score(scored.y, bands, main.distributions.take(index))
    scores /= route.group_ratios(scored.calibration_group, level)
    held_out = check_held_out(
        scored.y, bands, scored.fold_groups, scored.calibration_group, calibrator, level
    )
    return replace(route, predictor=None, held_out=held_out, harder=np.sort(scores))
