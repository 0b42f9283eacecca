"""The chance that a step is exactly zero: a slow item, a closed day, a stock-out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from tubeloss.data.rows import sample_of
from tubeloss.learners.distribution.regression import Deviance
from tubeloss.learners.embedding import Embedding
from tubeloss.learners.plans import Boosting
from tubeloss.maths.checks import Floats
from tubeloss.series.history import Query
from tubeloss.series.replay import Replay
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

# How fast each running share of zeros forgets.
_GAINS = (0.03, 0.4, 0.12, 0.004)
_CYCLES = 8
_MOST_CASES = 40_000
# Log odds beyond this, under one in 10,000, count as certainty.
_SURE = 9.3
# Early origins teach distrust of a series' own share, which would pull the slowest items of a small
# panel toward the others. So its slope has this many times the penalty. More harms new items.
_HOLD_ON_OWN_SHARE = 20


@stored("zero_chance")
@dataclass(frozen=True)
class ZeroChance:
    """A logistic regression that starts from each series' own share of zeros, and then trees."""

    share: float
    seasons: list[int]
    embedding: Embedding | None
    slopes: Floats
    forest: Any  # A `Forest`, or None.

    def predict(self, query: Query, size: Floats, workers: Workers) -> Floats:
        """``size`` is each step's forecast if it is not zero, as a logarithm."""
        if self.share == 0 and query.history.panel.y.all():
            return np.zeros(size.shape)
        signs, given = _features(query, size, self.share, self.seasons)
        odds = signs[:, 0].astype(float)
        if self.embedding:
            odds = odds + _design(signs, given, self.embedding) @ self.slopes
        if self.forest:
            odds = odds + workers.map_rows(self.forest.predict, np.hstack([signs, given]))[:, 0]
        return np.where(np.abs(odds) < _SURE, expit(odds), odds > 0).reshape(size.shape)


def fit_zero_chance(
    replay: Replay,
    size: Floats,
    seasons: list[int],
    uses_trees: bool,
    rng: np.random.Generator,
    workers: Workers,
) -> ZeroChance:
    query = replay.query
    panel = query.history.panel
    actual = query.actual.ravel()
    share = float(np.mean(panel.y[panel.observed] == 0))
    rows = sample_of(np.flatnonzero(~np.isnan(actual)), _MOST_CASES, rng)
    y = (actual[rows] == 0) * 1.0
    if len(np.unique(y)) < 2:
        return ZeroChance(share, seasons, None, np.empty(0), None)
    signs, given = (part[rows] for part in _features(query, size, share, seasons))
    is_label = np.pad(
        query.history.categorical, (given.shape[1] - len(query.history.categorical), 0)
    )
    embedding = Embedding.fit(given, is_label)
    design = _design(signs, given, embedding)
    # A target stands in up to h cases, so the penalty grows to match.
    repeats = len(rows) / len(
        np.unique((query.origins[:, None] + np.arange(query.h)).ravel()[rows])
    )
    penalty = repeats * np.r_[np.full(signs.shape[1] + 1, 4.0), np.full(len(embedding.role), 0.05)]
    penalty[0] *= _HOLD_ON_OWN_SHARE
    slopes = _logistic(design, y, signs[:, 0], penalty, least_gain=0.2 * repeats)
    forest = None
    if uses_trees and min(y.sum(), (1 - y).sum()) > 50 * repeats:
        from tubeloss.learners.trees import boost

        splits = replay.splits_of(rows)
        loss = Deviance("logit", y, np.ones(len(y)), signs[:, 0] + design @ slopes)
        plan = Boosting(
            60,
            0.15,
            12,
            int(30 * repeats),
            bins=31,
            ridge=10.0,
            bin_rows=4000,
            evidence=repeats**0.5,
        )
        categorical = np.pad(is_label, (signs.shape[1], 0))
        if all(len(train) for train, _ in splits):
            forest, _ = boost(
                np.hstack([signs, given]), categorical, loss, splits, plan, rng, workers
            )
    return ZeroChance(
        share, seasons, embedding, slopes, forest if forest and forest.texts else None
    )


def _features(
    query: Query, size: Floats, share: float, seasons: list[int]
) -> tuple[Floats, Floats]:
    """Return log odds from the series' past, and then the features that the user gave."""
    history, steps = query.history, np.arange(1, query.h + 1)
    panel = history.panel
    is_zero = np.where(np.isnan(panel.y), np.nan, panel.y == 0)
    zeros, counts = (query.fading_counts(each, _GAINS) for each in (is_zero == 1, is_zero >= 0))
    overall = (zeros[-1] + share) / (counts[-1] + 1)
    shares = (zeros + overall) / (counts + 1)

    def odds(chance: Floats) -> Floats:
        return logit(np.clip(chance, 1e-5, 1 - 1e-5))

    own = odds(shares[0])
    latest = [odds(each) - own for each in shares[1:]] + [
        np.nan_to_num(is_zero[query.origins, None]) - shares[0]
    ]
    columns = [own, *latest, *(each * steps**-0.5 for each in latest), np.log(steps) * np.tanh(own)]
    for length in seasons:
        past = np.array([query.in_phase(is_zero, length, back + 1) for back in range(_CYCLES)])
        in_phase = (np.nansum(past, axis=0) + shares[0]) / ((past >= 0).sum(axis=0) + 1)
        columns.append(odds(in_phase) - own)
    columns += [np.minimum(size, 3), size - size.mean(axis=1, keepdims=True)]
    dates: list[Any] = [np.zeros((*size.shape, 1)), query.calendar()]  # There may be no others.
    if history.holidays.names:
        dates.append(history.is_holiday(query.ticks)[..., None])
    static = np.repeat(history.static[query.series, None], query.h, axis=1)
    given = np.concatenate([*dates, query.covariates, static], axis=2, dtype=np.float32)
    signs = np.stack(np.broadcast_arrays(*columns), axis=2).astype(np.float32)
    return signs.reshape(size.size, -1), given.reshape(size.size, -1)


def _design(signs: Floats, given: Floats, embedding: Embedding) -> Floats:
    return np.column_stack([signs, np.ones(len(signs)), embedding.transform(given)])


def _logistic(
    design: Floats, y: Floats, offset: Floats, penalty: Floats, least_gain: float
) -> Floats:
    """Newton's method, with each step halved until it gains."""

    def cost(slopes: Floats) -> float:
        odds = offset + design @ slopes
        return float((np.logaddexp(0, odds) - y * odds).sum() + penalty @ slopes**2 / 2)

    slopes = np.zeros(design.shape[1])
    lowest = cost(slopes)
    for _ in range(20):
        chance = expit(offset + design @ slopes)
        curvature = (design.T * (chance * (1 - chance))) @ design + np.diag(penalty)
        step = np.linalg.solve(curvature, (chance - y) @ design + penalty * slopes)
        while (new := cost(slopes - step)) > lowest:
            step /= 2
        slopes, gain, lowest = slopes - step, lowest - new, new
        if gain < least_gain:
            break
    return slopes
