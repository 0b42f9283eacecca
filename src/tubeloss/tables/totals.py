"""Intervals for sums of rows: each row's own noise, drawn at random, and the errors they share."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from scipy.special import ndtr, stdtrit

from tubeloss.calibration.quantiles import Ranks
from tubeloss.data.groups import combined_keys
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.tables.clusters import codes_of, pair_sums
from tubeloss.tables.fitted import Fitted
from tubeloss.tables.parts import Part, answered, chunks_of
from tubeloss.tables.routes import Novelty
from tubeloss.tables.shared_errors import error_units
from tubeloss.threads import Workers

# A larger sum draws its most uncertain rows, and lets as many others stand for the rest.
_DRAWN_ROWS = 400
_DRAWS, _DRAW_BUDGET, _CHUNK_DRAWS = (600, 4000), 8_000_000, 2_000_000
_MOMENT_DEVIATES = np.linspace(-4, 4, 33)
# The model's own error is itself estimated, so it gets the tails of Student's t.
_FREEDOM = 12


class SharedError(NamedTuple):
    """For each sum: its bias, and the deviations of the model's error and of the period's."""

    bias: Floats
    model: Floats
    period: Floats
    periods_seen: int


def total_quantiles(
    fitted: Fitted,
    parts: list[Part],
    keyed: Floats,
    group: Ints,
    shares: Floats,
    workers: Workers,
) -> Floats:
    """Return (groups, shares). ``keyed`` is as in `SharedErrors.of_sums`."""
    rng, sizes = np.random.default_rng(0), np.bincount(group)
    mean, variance = answered(parts, _moments, 0.5, workers, 2).T
    weight = _weights(group, variance, rng)
    n_draws = int(np.clip(_DRAW_BUDGET // np.count_nonzero(weight), *_DRAWS))
    n_draws = max(n_draws, int(10 / min(shares.min(), 1 - shares.max())))
    shared = _shared_error(fitted, parts, keyed, group)
    expected = np.bincount(group, mean)
    centre = np.bincount(group, fitted.prediction(parts)) + shared.bias
    # One row's distribution holds all of its errors already.
    shift, doubt = (centre - expected) * (1 - sizes**-0.5), np.sqrt(1 - 1 / sizes)
    mass = parts[0].predictor.shape.mass
    batch = np.cumsum(np.bincount(group, weight > 0)).astype(int) * n_draws // _CHUNK_DRAWS
    sources = _sources(chunks_of(parts, 0.5), weight > 0, batch[group])
    values = parts[0].route.calibrators[1].values

    def summed(number: int) -> Floats:
        sums, rng = np.flatnonzero(batch == number), np.random.default_rng(number)
        totals = np.zeros((len(sums), n_draws))
        for part, index, ranks in sources[number]:
            rows, draws = part.rows[index], _draws(part, index, ranks, n_draws, rng)
            # Rows that stand for others lend their variance, and not their mean.
            draws += (weight[rows, None] - 1) * (draws - mean[rows, None])
            places = group[rows] - sums[0], np.arange(len(rows))
            totals += (
                scipy.sparse.csr_array((np.ones(len(rows)), places), (len(sums), len(rows))) @ draws
            )
        totals += np.bincount(group, mean * (weight == 0))[sums, None]
        even = (np.arange(n_draws) + 0.5) / n_draws
        error = np.outer(shared.model[sums], rng.permutation(stdtrit(_FREEDOM, even)))
        error += np.outer(shared.period[sums], rng.permutation(stdtrit(shared.periods_seen, even)))
        error = shift[sums, None] + doubt[sums, None] * error
        if mass is not None and mass in (values.low, values.high):
            # A sum of zeros stays zero, whatever the model's error.
            base = mass * sizes[sums, None]
            error *= np.abs(totals - base) / (np.abs(expected[sums, None] - base) + 1e-300)
        return np.quantile(totals + error, shares, axis=1, method="inverted_cdf").T

    found = np.concatenate(workers.map(summed, np.unique(batch)))
    return values.of_sums(sizes[:, None]).nearest(found)


def _moments(part: Part, index: Ints, ranks: Ranks) -> Floats:
    weight = np.exp(-(_MOMENT_DEVIATES**2) / 2)
    deviates, weight = ranks.deviate_at(ndtr(_MOMENT_DEVIATES)), weight / weight.sum()
    values = part.route.calibrators[1].quantiles(part.distributions(index), deviates)
    mean = values @ weight
    return np.column_stack([mean, (values - mean[:, None]) ** 2 @ weight])


def _weights(group: Ints, variance: Floats, rng: np.random.Generator) -> Floats:
    """Return the factor for each row's noise, which is 0 if the row is not drawn."""
    is_large = _places(group, -variance) < _DRAWN_ROWS
    is_drawn = _places(group, rng.random(len(group)) + is_large) < _DRAWN_ROWS
    rest, drawn = (np.bincount(group, variance * ~is_large * used) for used in (1, is_drawn))
    return np.where(is_large, 1, is_drawn * np.sqrt((rest + 1e-300) / (drawn + 1e-300))[group])


def _places(group: Ints, keys: Floats) -> Ints:
    return pd.Series(keys).groupby(group).rank(method="first").to_numpy(int) - 1


def _sources(
    chunks: list[tuple[Part, Ints, Ranks]], is_drawn: Mask, batch: Ints
) -> dict[int, list[tuple[Part, Ints, Ranks]]]:
    """Sort the drawn rows by their batch."""
    pieces = defaultdict(list)
    for part, index, ranks in chunks:
        index = index[is_drawn[part.rows[index]]]
        for number, places in pd.Series(index).groupby(batch[part.rows[index]]).indices.items():
            pieces[number].append((part, index[places], ranks))
    return pieces


def _draws(part: Part, index: Ints, ranks: Ranks, count: int, rng: np.random.Generator) -> Floats:
    """Each row gets one draw from each of ``count`` equal shares, which steadies the result."""
    deviates = np.tile(ranks.deviate_at((np.arange(count) + 0.5) / count), (len(index), 1))
    # Many rows together reach further into the tails than the middle of the outermost shares.
    deviates[:, [0, -1]] = ranks.deviate_at(
        (np.array([0, count - 1]) + rng.random((len(index), 2))) / count
    )
    draws = part.route.calibrators[1].quantiles(part.distributions(index), deviates)
    return rng.permuted(draws, axis=1, out=draws)


def _shared_error(fitted: Fitted, parts: list[Part], keyed: Floats, group: Ints) -> SharedError:
    count, periods_seen = group.max() + 1, _FREEDOM
    bias, model, period = np.zeros((3, count))
    for route in {id(part.route): part.route for part in parts}.values():
        own = [part for part in parts if part.route is route]
        rows = np.concatenate([part.rows for part in own])
        units = np.concatenate([error_units(part.bands) for part in own])
        encoded = np.concatenate([part.features.encoded for part in own])
        assert route.shared_errors
        moved, variance = route.shared_errors.of_sums(
            encoded, keyed[rows], units, group[rows], count
        )
        bias += moved
        model += np.sqrt(variance)  # The routes have learned from the same rows.
        if len(biases := route.shared_errors.period_biases):
            period += np.bincount(group[rows], units, count) * np.sqrt(np.mean(biases**2))
            periods_seen = min(periods_seen, len(biases) + 1)
    for part in parts:
        if part.novelty:
            variance = _novel_variance(part, part.novelty, keyed, group[part.rows], count)
            model = np.hypot(model, np.sqrt(variance))
    return SharedError(bias, model, period, periods_seen)


def _novel_variance(part: Part, novelty: Novelty, keyed: Floats, group: Ints, count: int) -> Floats:
    """What is unknown of a new label is the same in all its rows, and its mean is estimated."""
    unknown = novelty.allowance.further_error(part.bands)
    variance = np.bincount(group, unknown, count) ** 2 / novelty.examples
    if len(novelty.labelled):
        codes = codes_of(combined_keys(keyed[part.rows], novelty.labelled))
        variance += pair_sums(codes, unknown, group, count).clip(0)
    return variance
