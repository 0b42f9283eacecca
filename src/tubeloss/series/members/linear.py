"""A linear model for all series: first on rival forecasts, then for each step on recent values."""

from dataclasses import dataclass

import numpy as np

from tubeloss.data.rows import sample_of
from tubeloss.maths.checks import Floats, Mask
from tubeloss.series.anchor import FARTHEST
from tubeloss.series.history import History
from tubeloss.series.members.member import MemberFit, Reading, Task, mixed
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

_PENALTIES = np.r_[np.logspace(0, 5.5, 12), np.inf]
# The share of the error that luck can save on one separate forecast.
_LUCK = 0.4
_SAMPLED_ROWS = 25_000


@stored("linear_member")
@dataclass(frozen=True)
class Linear:
    """It corrects the mix of earlier members that ``weights`` gives."""

    weights: Floats
    on_rivals: Floats
    on_lags: Floats

    def extended(self, history: History, workers: Workers) -> "Linear":
        return self

    def without_series(self) -> "Linear":
        return self

    def forecast(self, reading: Reading, workers: Workers) -> list[Floats]:
        start = mixed(reading.earlier, self.weights)
        start = start + _rivals(reading, start) @ self.on_rivals[:, 0].astype(np.float32)
        return [start + _lags(reading, start) @ self.on_lags]


def fit_linear(task: Task) -> MemberFit | None:
    reading, weights, splits = task.reading, task.weights(), task.replay.splits()
    start, h, weight = mixed(reading.earlier, weights), task.y.shape[1], task.replay.weight
    least_gain = _LUCK / np.sqrt(task.worth)
    rivals = _rivals(reading, start)
    by_case = [(train.ravel(), np.repeat(held, h)) for train, held in splits]
    on_rivals, correction = _ridge(
        rivals.reshape(-1, rivals.shape[2]),
        (task.y - start).reshape(-1, 1),
        np.repeat(weight, h),
        by_case,
        least_gain,
    )
    start = start + correction.reshape(start.shape)
    by_origin = [(train.mean(axis=1) > 0.5, held) for train, held in splits]
    on_lags, correction = _ridge(
        _lags(reading, start), task.y - start, weight, by_origin, least_gain
    )
    if not (on_rivals.any() or on_lags.any()):
        return None
    return MemberFit(Linear(weights, on_rivals, on_lags), [start + correction])


def _rivals(reading: Reading, start: Floats) -> Floats:
    """Each rival's distance from the start, as it is and fading with the steps."""
    others = np.stack([each - start for each in reading.earlier], axis=2)
    rivals = np.concatenate(
        [others, reading.cases.shapes - start[..., None]], axis=2, dtype=np.float32
    )
    rivals = np.nan_to_num(rivals, copy=False).clip(-FARTHEST, FARTHEST)
    fading = np.arange(1, start.shape[1] + 1, dtype=np.float32)[:, None] ** -0.5
    return np.concatenate([rivals, rivals * fading], axis=2)


def _lags(reading: Reading, start: Floats) -> Floats:
    views = reading.views
    path = views.forecast + start * views.scale - views.forecast[:, :1]
    path = (path / views.scale.mean(axis=1, keepdims=True)).clip(-FARTHEST, FARTHEST)
    return np.column_stack([views.lags, path[:, :: 1 + path.shape[1] // 100], np.ones(len(path))])


def _ridge(
    X: Floats, y: Floats, weight: Floats, splits: list[tuple[Mask, Mask]], least_gain: float
) -> tuple[Floats, Floats]:
    """Return coefficients for each column of ``y`` and held-out predictions, or zeros."""
    rows = sample_of(
        np.flatnonzero(~np.isnan(y).all(axis=1)),
        max(_SAMPLED_ROWS, len(y) // 12),
        np.random.default_rng(0),
    )
    sample, target = X[rows].astype(float), np.nan_to_num(y[rows])
    counts = ~np.isnan(y[rows]) * weight[rows, None]
    # Wild rows count for less, as under an absolute loss.
    wildness = np.abs(target).mean(axis=1) + 0.05 * np.abs(sample).mean(axis=1)
    weighted = sample * (weight[rows] / np.maximum(wildness, 0.8))[:, None]

    def path(train: Mask) -> Floats:
        """Return (penalties, features, columns)."""
        values, vectors = np.linalg.eigh(weighted[train].T @ sample[train])
        aligned = vectors.T @ (weighted[train].T @ target[train])
        return vectors @ (aligned / (np.maximum(values, 0)[:, None] + _PENALTIES[:, None, None]))

    paths, losses = [path(train[rows]) for train, _ in splits], np.zeros(len(_PENALTIES))
    for coefficients, (_, held) in zip(paths, splits, strict=True):
        features, actual, count = (each[held[rows]] for each in (sample, target, counts))
        losses += [
            (np.abs(features @ each - actual).clip(max=10) * count).sum() for each in coefficients
        ]
    best = np.argmin(losses) if losses.min() < (1 - least_gain) * losses[-1] else -1
    held_out = np.zeros(y.shape)
    for coefficients, (_, held) in zip(paths, splits, strict=True):
        held_out[held] = X[held] @ coefficients[best].astype(X.dtype)
    return path(np.ones(len(rows), bool))[best], held_out
