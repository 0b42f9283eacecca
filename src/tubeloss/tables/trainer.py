"""Fit one route: learn a tube, extend it to bands, and calibrate those on held-out rows."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from tubeloss.calibration.calibrator import Calibrator
from tubeloss.calibration.grid import Grid
from tubeloss.calibration.held_out import HeldOut, check_held_out
from tubeloss.calibration.limits import Limits
from tubeloss.calibration.novelty import Reserve
from tubeloss.data.columns import Column
from tubeloss.data.groups import take_labels
from tubeloss.data.sample import Features, Sample
from tubeloss.data.schema import Schema
from tubeloss.data.support import NEW_LABEL, USUAL, Support
from tubeloss.learners.base import Learned, LossSettings
from tubeloss.learners.distribution.model import DistributionLearner
from tubeloss.learners.distribution.regression import TreeBooster
from tubeloss.learners.distribution.tails import Tails
from tubeloss.learners.width_penalty import recalibrate_delta
from tubeloss.maths.bands import Bands, thinnest_half
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.maths.conformal import conformal_quantile, rows_needed
from tubeloss.tables.routes import Predictor, Route
from tubeloss.tables.views import View
from tubeloss.threads import Workers

# Rows that were new to their fold's model are left to `novelty.py`, if this many others remain.
_FEWEST_USUAL_ROWS = 100


class Trial(NamedTuple):
    """A predictor, with rows that it never saw, their bands, and what was new to it in them."""

    predictor: Predictor
    delta: float
    grid: Grid
    scored: Sample
    bands: Bands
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
    """``by`` is the column of the calibration groups."""

    estimator: Learner
    settings: LossSettings
    limits: Limits
    support: Support
    by: Column | None
    rng: np.random.Generator
    workers: Workers

    def trial(
        self, sample: Sample, view: View, aside: Sample | None = None, chooses_delta: bool = False
    ) -> Trial:
        """Nothing is learned from ``aside``: it is only predicted."""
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
        predictor = Predictor(learned.model, distribution, sample.target, view)
        grid = Grid.find(sample.y, np.inf) if distribution.is_mixture else grid
        if aside:
            novelty = self.novelty(aside, view, sample, is_cross=False)
            bands = predictor.bands_despite(novelty, aside.features, sample.schema, self.workers)
            return Trial(predictor, delta, grid, aside, bands, novelty)
        novelty = self.novelty(held, view, sample, is_cross=True)
        return Trial(
            predictor, delta, grid, held, view.restored(bands, sample.target, held.rows.X), novelty
        )

    def novelty(self, scored: Sample, view: View, training: Sample, is_cross: bool) -> Ints:
        """Return what was new in held-out rows, such as a label that no other fold had."""
        schema = scored.schema
        kinds = self.support.novelty(schema, scored.rows.X)
        for i in np.flatnonzero(np.isfinite(self.support.n_labels)):
            is_new = is_unshared(scored, training, itemgetter(np.s_[:, schema.places[i]]), is_cross)
            kinds[is_new, i] = NEW_LABEL
        kinds[:, np.isin(schema.places, view.hidden)] = USUAL
        return kinds

    def route(self, trial: Trial, is_excluded: Mask | None = None) -> Route:
        """``is_excluded`` marks scored rows of a kind that another route serves."""
        predictor, _, grid, scored, bands, novelty = trial
        level, schema = self.settings.level, scored.schema
        if scored.method == "none":
            return Route(
                predictor,
                None,
                HeldOut.of(scored.y, np.clip(bands.at_level(level).T, *self.limits)),
                None,
            )
        is_new = novelty.any(axis=1)
        usual = usual_rows(is_new if is_excluded is None else is_new | is_excluded)
        y, labels = scored.y[usual], take_labels(scored.calibration_group, usual)
        calibrator = Calibrator(np.empty(0), self.limits, grid)
        calibrator = calibrator.refit(
            calibrator.score(y, bands.take(usual)), self.by, labels, level
        )
        held_out = check_held_out(
            y, bands.take(usual), scored.fold_groups[usual], labels, calibrator, level
        )
        bands = predictor.with_drift(bands, scored.rows.X)
        reserve = reserve_of(scored.features, scored.y, bands, novelty, calibrator, schema, level)
        return Route(predictor, calibrator, held_out, reserve)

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


def usual_rows(is_unusual: Any) -> Ints:
    usual = np.flatnonzero(~is_unusual)
    return usual if len(usual) >= _FEWEST_USUAL_ROWS else np.arange(len(is_unusual))


def is_unshared(
    scored: Sample, training: Sample, key: Callable[[Floats], Floats], is_cross: bool
) -> Mask:
    """Mark the scored rows whose ``key`` no row that their model was fitted on has."""
    values, trained = key(scored.rows.X), key(training.rows.X)
    if is_cross:
        groups = pd.Series(training.fold_groups).groupby(trained, sort=False)
        trained = groups.min().index[groups.min() != groups.max()].to_numpy()
    return ~(pd.Index(values).isin(trained) | np.isnan(values))


def reserve_of(
    features: Features,
    y: Floats,
    bands: Bands,
    novelty: Ints,
    calibrator: Calibrator,
    schema: Schema,
    level: float,
) -> Reserve | None:
    """A label that was new to its fold's model is made new to the final one too."""
    if not any(column.kind != "text" for column in schema.used) or not calibrator.reaches(level):
        return None
    with warnings.catch_warnings(action="ignore"):
        reserve = Reserve.of(
            features, y, bands, novelty, calibrator.group_ratios(features.calibration_group, level)
        )
    encoded = reserve.encoded.copy()
    for i in np.flatnonzero((reserve.novelty == NEW_LABEL).any(axis=0)):
        encoded[reserve.novelty[:, i] == NEW_LABEL, schema.places[i]] = schema.used[i].unseen_code
    return replace(reserve, encoded=encoded)
