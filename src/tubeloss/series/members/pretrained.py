"""Chronos-2 as one more member. It gives a tube of its own, which is mixed with ours.

It is too slow to replay from every origin, so its weight and the mix's width come from a sample.
"""

import sys
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from tubeloss.calibration.steps import signed_scores
from tubeloss.extras import needs_extra
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.loss import Tube
from tubeloss.metrics import interval_score
from tubeloss.series.distribution import Distribution
from tubeloss.series.history import Query
from tubeloss.series.members.chronos_process import SHARES, chronos_quantiles
from tubeloss.series.members.member import Task
from tubeloss.series.zero_chance import ZeroChance
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

# On macOS, torch and LightGBM crash in one process.
_NEEDS_OWN_PROCESS = sys.platform == "darwin"
CONTEXT, _PATCH = 1024, 16
# The patches that the sample may hold in all, each a few milliseconds of work.
_MOST_PATCHES = 6000
_FEWEST_ORIGINS, _MOST_ORIGINS = 24, 600
_WEIGHTS = np.linspace(0, 1, 11)
# The weight that is assumed without evidence, and the number of dates that it counts for.
_USUAL_WEIGHT, _USUAL_DATES = 0.45, 40


@stored("pretrained")
@dataclass(frozen=True)
class Pretrained:
    """``stretch`` gives the mixed tube scores as large as our own, so one calibration serves."""

    level: float
    weight: float
    stretch: float

    def mixed(self, query: Query, own: Distribution, workers: Workers) -> Distribution:
        tube = _mix(own.tube, _chronos_tube(query, own, self.level, workers), self.weight)
        return own._replace(tube=tube).stretched(self.stretch)


def check_installed() -> None:
    with needs_extra("pretrained"):
        if find_spec("chronos") is None:
            raise ModuleNotFoundError(name="chronos-forecasting")


def _sample_origins(query: Query, weight: Floats, rng: np.random.Generator) -> Ints:
    """Choose as many origins as there is time for, by their weight."""
    context = np.minimum(query.history.panel.history(query.origins), CONTEXT).mean()
    patches = (1 + query.covariates.shape[2]) * (3 + (context + query.h) / _PATCH)
    count = int(np.clip(_MOST_PATCHES / patches, _FEWEST_ORIGINS, _MOST_ORIGINS))
    count = min(count, int(np.count_nonzero(weight)))
    return np.sort(rng.choice(len(weight), count, replace=False, p=weight / weight.sum()))


def fit_pretrained(
    task: Task, held_out: Distribution, errors: Floats, zero_chance: ZeroChance, level: float
) -> Pretrained:
    """``held_out`` has tubes wherever ``errors`` are known."""
    replay, workers = task.replay, task.workers
    index = _sample_origins(replay.query, replay.weight * ~np.isnan(errors).all(axis=1), task.rng)
    query, own, errors = replay.query.take(index), held_out.take(index), errors[index]
    own = own._replace(zero_chance=zero_chance.predict(query, own.scale.log_size, workers))
    is_known = ~np.isnan(errors)
    theirs = _chronos_tube(query, own, level, workers)
    ours, theirs = (Tube(*np.array(tube)[:, is_known]) for tube in (own.tube, theirs))
    y = errors[is_known]
    mixes = [_mix(ours, theirs, weight) for weight in _WEIGHTS]
    best = _WEIGHTS[np.argmin([interval_score(y, mix.lower, mix.upper, level) for mix in mixes])]
    dates = len(np.unique(query.ticks[:, 0]))
    weight = float((dates * best + _USUAL_DATES * _USUAL_WEIGHT) / (dates + _USUAL_DATES))
    new, old = (
        np.abs(signed_scores(y, tube)).clip(max=2) for tube in (_mix(ours, theirs, weight), ours)
    )
    return Pretrained(level, weight, float(np.sqrt((new @ new + 1) / (old @ old + 1))))


def _mix(ours: Tube, theirs: Tube, weight: float) -> Tube:
    return Tube(*(a + weight * (b - a) for a, b in zip(ours, theirs, strict=True)))


def _chronos_tube(query: Query, own: Distribution, level: float, workers: Workers) -> Tube:
    arguments = _inputs(query), query.h, workers.count
    if _NEEDS_OWN_PROCESS:
        quantiles = _own_process().submit(chronos_quantiles, *arguments).result()
    else:
        quantiles = chronos_quantiles(*arguments)
    # Its quantiles include the zeros, and a tube is for the other values.
    zero = own.zero_chance.clip(max=0.9)
    middle, *ends = (
        own.scale.errors(_at(quantiles, zero + (1 - zero) * share))
        for share in (0.5, (1 - level) / 2, (1 + level) / 2)
    )
    theirs = Tube(np.minimum(ends[0], middle), middle, np.maximum(ends[1], middle), middle)
    # Where zeros are common, too few of its quantiles are left to tell the sizes.
    return Tube(*np.where((zero < 0.5) & np.isfinite(theirs).all(axis=0), theirs, own.tube))


@cache
def _own_process() -> Any:
    return ProcessPoolExecutor(1, timeout=300)


def _at(quantiles: Floats, share: Floats) -> Floats:
    place = np.interp(share, SHARES, np.arange(len(SHARES)))[..., None]
    return (quantiles * np.maximum(1 - np.abs(place - np.arange(len(SHARES))), 0)).sum(axis=2)


def _inputs(query: Query) -> list[dict[str, Any]]:
    history = query.history
    inputs: list[dict[str, Any]] = []
    panel, past, future = history.panel, history.panel.covariates, query.covariates
    if history.holidays.names:
        then, ahead = (
            history.is_holiday(ticks)[..., None]
            for ticks in (panel.ticks(np.arange(len(past))), query.ticks)
        )
        past, future = np.hstack([past, then]), np.concatenate([future, ahead], axis=2)
    for origin, length, ahead in zip(
        query.origins, panel.history(query.origins), future, strict=True
    ):
        rows = slice(origin + 1 - min(length, CONTEXT), origin + 1)
        inputs.append({"target": panel.y[rows]})
        if past.shape[1]:
            for name, values in [("past_covariates", past[rows]), ("future_covariates", ahead)]:
                inputs[-1][name] = {str(i): column.copy() for i, column in enumerate(values.T)}
    return inputs
