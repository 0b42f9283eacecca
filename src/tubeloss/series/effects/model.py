"""Effects are taken out before a series is smoothed, and put back into its forecast.

Otherwise last week's promotion would pass for a higher level. They add up on the transformed
scale, so they multiply wherever a series' errors grow with its level.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tubeloss.maths.checks import Floats, Ints
from tubeloss.series.effects.curves import Curves
from tubeloss.series.effects.dates import DateTerms
from tubeloss.series.effects.design import BLOCK_CELLS, Design
from tubeloss.series.effects.drivers import future_drivers, past_drivers
from tubeloss.series.effects.prior import Moments, Prior, evenly
from tubeloss.series.history import History, Query
from tubeloss.series.panel import Block
from tubeloss.series.replay import Replay
from tubeloss.storage.records import stored
from tubeloss.threads import Workers, chunks

# A prior is as well learned from this many series as from more.
_PRIOR_SERIES, _REFIT_SERIES = 200, 60
# A regressor that explains less than this share of the noise, where it acts, is dropped.
_LEAST_EFFECT = 0.003


@stored("effects")
@dataclass(frozen=True)
class Effects:
    """``slopes`` is (series, refits, regressors), for the regressors that are ``kept``.

    The ``seasons`` are each series' own affair, like its level, and are not regressed on.
    """

    curves: Curves
    terms: DateTerms
    seasons: list[int]
    kept: Ints
    prior: Prior
    centres: Floats
    slopes: Floats

    def extended(self, history: History, workers: Workers) -> "Effects":
        """Add the series of this history."""
        design = Design(history, self.curves, self.terms, self.kept)
        centres, blocks = design.centres(), design.blocks()

        def fit(block: Block) -> Floats:
            moments = (
                design.surprises(block, centres, self.seasons).reweighted(self.prior).moments()
            )
            return self.prior.slopes(moments, self.prior.noises(moments))

        slopes = np.zeros((len(centres), 1, len(self.kept)), np.float32)
        for block, fitted in zip(blocks, workers.map(fit, blocks), strict=True):
            slopes[block.series, 0] = fitted
        return replace(
            self,
            centres=np.vstack([self.centres, centres]),
            slopes=np.vstack([self.slopes, slopes]),
        )

    def without_series(self) -> "Effects":
        return replace(self, centres=self.centres[:0], slopes=self.slopes[:0, :1])

    def of(self, query: Query) -> tuple[Floats, Floats]:
        """Return the effects on the history, (refits, positions), and on the steps."""
        history, series, ticks = query.history, query.series, query.ticks
        design = Design(history, self.curves, self.terms, self.kept, query.h)
        centres, slopes = self.centres[history.ids], self.slopes[history.ids]
        past = np.empty((slopes.shape[1], len(history.panel.y)), np.float32)
        for block in design.blocks():
            effects = slopes[block.series] @ design.on_block(block, centres)
            past[:, block.positions[block.is_inside]] = effects.swapaxes(0, 1)[:, block.is_inside]
        drivers, ahead = (
            future_drivers(query, design.drivers, self.terms.day),
            np.empty(ticks.shape),
        )
        for rows in chunks(len(ahead), 1 + BLOCK_CELLS // (query.h * len(self.kept))):
            regressors = design.regressors(ticks[rows], drivers[rows], centres[series[rows]])
            ahead[rows] = (slopes[series[rows], query.folds[rows], None] @ regressors)[:, 0]
        return past, ahead


class Adjusted(NamedTuple):
    """Sizes less their effects, (refits, positions), and the effects on each origin's steps.

    ``ends`` are the origins' places in the flattened sizes.
    """

    sizes: Floats
    ahead: Floats
    ends: Ints

    @classmethod
    def of(cls, effects: Effects | None, query: Query) -> "Adjusted":
        sizes = query.history.sizes
        if effects is None:
            return cls(sizes[None], np.zeros(query.ticks.shape), query.origins)
        past, ahead = effects.of(query)
        return cls(sizes - past, ahead, query.origins + query.folds * len(sizes))


def fit_effects(
    replay: Replay, terms: DateTerms, seasons: list[int], workers: Workers
) -> tuple[Effects | None, Effects | None]:
    """Return effects without any series yet, and the replay's, with a refit for each fold."""
    history = replay.query.history
    is_label = np.pad(~history.is_number, (0, history.is_number.sum()))
    curves = Curves.fit(past_drivers(history, terms.day), history.panel.series, is_label)
    design = Design(history, curves, terms, None)
    if len(design.groups) == 0:
        return None, None
    centres, blocks = design.centres(), design.blocks()
    parts = workers.map(lambda block: design.surprises(block, centres, seasons), blocks)
    parts = [
        part._replace(ticks=part.ticks - replay.time_shifts[block.series, None])
        for part, block in zip(parts, blocks, strict=True)
    ]
    work = replay.effort.prior_work

    def moments(most_series: int, spared: tuple[int, int] | None = None) -> Moments:
        """Of some real series, without a stretch of time."""
        chosen = evenly(replay.n_whole, most_series)
        each = [
            part.of_series(np.isin(block.series, chosen)).moments(spared)
            for part, block in zip(parts, blocks, strict=True)
        ]
        return Moments(*map(np.concatenate, zip(*each, strict=True)))

    first = moments(_PRIOR_SERIES)
    prior = Prior.vague(first).refitted(first, design.groups, 4, work)
    is_useful = prior.mean**2 + np.diag(prior.covariance) > _LEAST_EFFECT * prior.noise
    kept = np.flatnonzero(is_useful & np.einsum("ijj->j", first.gram).astype(bool))
    if len(kept) == 0:
        return None, None
    prior, groups = prior.take(kept), design.groups[kept]
    parts = workers.map(lambda part: part.take(kept).reweighted(prior), parts)
    prior = prior.refitted(moments(_PRIOR_SERIES), groups, 3, work)
    noises = workers.map(lambda part: prior.noises(part.moments()), parts)

    def refit(spared: tuple[int, int]) -> Floats:
        """Even the prior's variances would give away a date that all series share."""
        others = moments(_REFIT_SERIES, spared)
        own_prior = Prior.vague(others).refitted(others, groups, 4, work)
        slopes = np.empty((len(centres), len(kept)), np.float32)
        for part, block, noise in zip(parts, blocks, noises, strict=True):
            slopes[block.series] = own_prior.slopes(part.moments(spared), noise)
        return slopes

    slopes = np.stack(workers.map(refit, replay.spared), axis=1)
    refits = Effects(curves, terms, seasons, kept, prior, centres, slopes)
    return refits.without_series(), refits
