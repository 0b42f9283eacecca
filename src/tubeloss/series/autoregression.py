"""A linear correction of the local forecasts from recent values, shared by all series."""

import numpy as np

from tubeloss.maths.checks import Floats, Ints
from tubeloss.series.windows import Views

_PENALTIES = np.logspace(-1, 5, 13)


def lag_features(views: Views) -> Floats:
    path = (views.forecast - views.forecast[:, :1]) / views.scale.mean(axis=1, keepdims=True)
    return np.column_stack([views.lags, path[:, 1:].clip(-30, 30), np.ones(len(path))])


def fit_autoregression(
    features: Floats, errors: Floats, blocks: Ints, known_by: Ints
) -> tuple[Floats, Floats]:
    """Return coefficients, (features, h), and each origin's correction from earlier data alone.

    Origins fall in ``blocks`` of time. An origin's whole horizon is known when block
    ``known_by`` begins, and it trains from then on; -1 means never.
    """
    h, d = errors.shape[1], features.shape[1]
    # Wild windows and errors count for less, as under an absolute loss.
    wildness = np.abs(np.nan_to_num(errors)).mean(axis=1) + 0.05 * np.abs(features).mean(axis=1)
    root_weight = 1 / np.sqrt(np.maximum(wildness, 1))[:, None]
    gram, moment = np.zeros((d, d)), np.zeros((d, h))
    paths = []
    for block in range(blocks.max() + 2):
        rows = known_by == block
        weighted = features[rows] * root_weight[rows]
        gram += weighted.T @ weighted
        moment += weighted.T @ (np.nan_to_num(errors[rows]) * root_weight[rows])
        values, vectors = np.linalg.eigh(gram)
        paths.append((vectors, np.maximum(values, 0)[:, None], vectors.T @ moment))

    def coefficients(block: int, penalty: float) -> Floats:
        vectors, values, aligned = paths[block]
        return vectors @ (aligned / (values + penalty))

    def corrections(penalty: float) -> Floats:
        result = np.empty_like(errors)
        for block in np.unique(blocks):
            result[blocks == block] = features[blocks == block] @ coefficients(block, penalty)
        return result

    # Later blocks have had nearly as much training as the final fit, so they count for more.
    def loss(penalty: float) -> float:
        return float(np.nansum(np.abs(errors - corrections(penalty)).clip(max=10), axis=1) @ blocks)

    losses = [loss(penalty) for penalty in _PENALTIES]
    is_worthwhile = min(losses) < (1 - 0.3 / np.sqrt(len(errors) / h + 1)) * loss(np.inf)
    best = _PENALTIES[np.argmin(losses)] if is_worthwhile else np.inf
    return coefficients(-1, best), corrections(best)
