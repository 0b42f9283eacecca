"""Fit one route: learn a tube, extend it to bands, and calibrate those on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from tubeloss.calibration.calibrator import Calibrator
from tubeloss.calibration.grid import Grid
from tubeloss.calibration.held_out import HeldOut, check_held_out
from tubeloss.calibration.limits import Limits
from tubeloss.data.columns import Column
from tubeloss.data.groups import take_labels
from tubeloss.data.outliers import typing_errors
from tubeloss.data.rows import sample_of
from tubeloss.data.sample import Sample
from tubeloss.data.support import NEW_LABEL, Support
from tubeloss.data.target_values import TargetValues
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.learners.distribution.model import DistributionLearner
from tubeloss.learners.distribution.rank_forest import FOREST_ROWS
from tubeloss.learners.distribution.regression import TreeBooster
from tubeloss.learners.distribution.shape import fit_shape
from tubeloss.learners.distribution.tails import Tails
from tubeloss.learners.width_penalty import recalibrate_delta
from tubeloss.maths.bands import Bands, thinnest_half
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.maths.conformal import conformal_quantile, rows_needed
from tubeloss.maths.distributions import Distributions
from tubeloss.tables.held_out_rows import reserve_of, uncalibrated_route, usual_rows
from tubeloss.tables.routes import Predictor, Route
from tubeloss.tables.shared_errors import fit_shared_errors
from tubeloss.tables.views import View
from tubeloss.threads import Workers


class Trial(NamedTuple):
    """A fitted predictor, and its results on the held-out rows in ``scored``."""

    predictor: Predictor
    delta: float
    grid: Grid
    values: TargetValues
    scored: Sample
    bands: Bands
    distributions: Distributions
    novelty: Ints


class Learner(Protocol):
    """The part of an estimator that a `Trainer` calls. `TableTraining` describes it."""

    def _learn(
        self, sample: Sample, settings: LossSettings, rng: np.random.Generator, workers: Workers
    ) -> Learned: ...

    def _tree_booster(self, rng: np.random.Generator, workers: Workers) -> TreeBooster | None: ...

    def _fits_mean(self) -> bool: ...


@dataclass(frozen=True)
class Trainer:
    """``by`` is the column of the calibration groups. ``shape_trees`` grow a `RankForest`."""

    estimator: Learner
    settings: LossSettings
    limits: Limits
    support: Support
    by: Column | None
    shape_trees: int
    rng: np.random.Generator
    workers: Workers

    def trial(
        self, sample: Sample, view: View, aside: Sample | None = None, chooses_delta: bool = False
    ) -> Trial:
        """Fit a predictor on ``sample``, and predict rows that it was not fitted on.

        Those are the rows set ``aside`` or, without any, the sample's own rows out of fold.
        """
        shown, level = view.of_sample(sample), self.settings.level
        learned, delta = self._learned(shown, chooses_delta)
        tube, held = learned.tube, sample.take(learned.rows)
        tails = Tails(level, thinnest_half(tube))
        grid = Grid.find(sample.y, float(np.mean(tube.upper - tube.lower)) * sample.target.spread)
        is_calibrated = sample.method != "none"
        if is_calibrated and len(held.y) >= rows_needed(level):
            raw = view.restored(tails.bands(tube, None), sample.target, held.rows.X)
            sizes = np.abs(Calibrator.fit(held.y, raw, self.limits, grid).scores)
            tails = replace(
                tails, stretch=float(np.clip(conformal_quantile(np.sort(sizes), level), 1e-3, 1e6))
            )
        trees = self.estimator._tree_booster(self.rng, self.workers)
        learner = DistributionLearner(tails, trees, is_calibrated, self.estimator._fits_mean())
        distribution, bands = learner.fit(shown.rows, sample.fold_groups, learned, self.rng)
        bands = view.restored(bands, sample.target, held.rows.X)
        values = TargetValues.find(sample.y, self.limits)
        is_counted = ~typing_errors(sample.rows.y, sample.rows.is_outlier)[learned.rows]
        # Rows that are set aside will calibrate, so only those that the forest can use are needed.
        some = sample_of(
            np.arange(len(held.y)), FOREST_ROWS if aside else len(held.y), np.random.default_rng(0)
        )
        rows = held.rows.take(some)
        shape, distributions = fit_shape(
            replace(rows, X=view.shown(rows.X), y=held.y[some], weight=np.ones(len(some))),
            bands.take(some),
            is_counted[some],
            held.fold_groups[some],
            values,
            self.shape_trees,
            self.workers,
        )
        predictor = Predictor(learned.model, distribution, sample.target, view, shape)
        grid = Grid.find(sample.y, np.inf) if distribution.is_mixture else grid
        scored = aside or held
        novelty = self.novelty(scored, view, sample, is_cross=not aside)
        if aside:
            bands = predictor.bands_despite(novelty, aside.features, sample.schema, self.workers)
            distributions = predictor.distributions(aside.rows.X, bands)
        return Trial(predictor, delta, grid, values, scored, bands, distributions, novelty)

    def novelty(self, scored: Sample, view: View, training: Sample, is_cross: bool) -> Ints:
        """Return what was new in held-out rows, such as a label that no other fold had."""
        schema = scored.schema
        kinds = self.support.novelty(schema, scored.rows.X)
        for i in np.flatnonzero(np.isfinite(self.support.n_labels)):
            is_new = is_unshared(scored, training, itemgetter(np.s_[:, schema.places[i]]), is_cross)
            kinds[is_new, i] = NEW_LABEL
        return view.visible_novelty(kinds, schema)

    def route(self, trial: Trial, is_excluded: Mask | None = None) -> Route:
        """Calibrate a trial. ``is_excluded`` marks held-out rows that another route is for."""
        predictor, _, grid, values, scored, bands, distributions, novelty = trial
        level, schema = self.settings.level, scored.schema
        if scored.method == "none":
            raw = HeldOut.of(scored.y, np.clip(bands.at_level(level).T, *self.limits))
            return Route(predictor, None, None, None, raw, None)
        route = uncalibrated_route(grid, values.allowing(scored.y, self.limits), self.limits)
        is_new = novelty.any(axis=1)
        usual = usual_rows(is_new if is_excluded is None else is_new | is_excluded)
        y, labels = scored.y[usual], take_labels(scored.calibration_group, usual)
        scores = route.score(scored.y, bands, distributions)[:, usual]
        route, groups = route.refit(scores, self.by, labels, level), scored.fold_groups[usual]
        held_out = check_held_out(
            y, bands.take(usual), groups, labels, route.calibrators.interval, level
        )
        bands = predictor.with_drift(bands, scored.rows.X)
        return replace(
            route,
            predictor=predictor,
            shared_errors=fit_shared_errors(
                schema, scored.rows.X[usual], y, bands.take(usual), groups, predictor.view.hidden
            ),
            held_out=held_out,
            reserve=reserve_of(scored.features, scored.y, bands, novelty, route, schema, level),
        )

    def _learned(self, sample: Sample, chooses_delta: bool) -> tuple[Learned, float]:
        seed = self.rng.integers(2**63)

        def learn(delta: float) -> Learned:
            # The same folds each time, so that only the penalty differs between tries.
            settings = self.settings._replace(delta=delta)
            return self.estimator._learn(
                sample, settings, np.random.default_rng(seed), self.workers
            )

        if chooses_delta:
            return recalibrate_delta(learn, sample.rows.y, self.settings.level)
        return learn(self.settings.delta), self.settings.delta


def is_unshared(
    scored: Sample, training: Sample, key: Callable[[Floats], Floats], is_cross: bool
) -> Mask:
    """Mark the held-out rows whose ``key``, such as a label, their model never trained on."""
    values, trained = key(scored.rows.X), key(training.rows.X)
    if is_cross:
        groups = pd.Series(training.fold_groups).groupby(trained, sort=False)
        trained = groups.min().index[groups.min() != groups.max()].to_numpy()
    return ~(pd.Index(values).isin(trained) | np.isnan(values))
