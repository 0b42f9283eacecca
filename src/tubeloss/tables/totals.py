"""Intervals for sums of rows, by simulating each row's noise and the errors that rows share."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from scipy.special import ndtr, stdtrit

from tubeloss.calibration.quantiles import Ranks
from tubeloss.data.codes import cluster_codes
from tubeloss.data.groups import combined_keys
from tubeloss.data.labels import labels_of
from tubeloss.data.schema import Schema
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.tables.clusters import pair_sums
from tubeloss.tables.fitted import Fitted
from tubeloss.tables.parts import Part, chunks_of, map_chunks
from tubeloss.tables.routes import NoveltyCalibration
from tubeloss.tables.shared_errors import error_units
from tubeloss.threads import Workers

# A larger sum simulates this many of its most uncertain rows, and a random sample of the rest.
_DRAWN_ROWS = 400
_DRAWS, _DRAW_BUDGET, _CHUNK_DRAWS = (600, 4000), 8_000_000, 2_000_000
_DRAWS_IN_A_TAIL = 10
_MOMENT_DEVIATES = np.linspace(-4, 4, 33)
# The model's own error is itself estimated, so it gets the tails of Student's t.
_DEGREES_OF_FREEDOM = 12


class SharedError(NamedTuple):
    """For each sum: its bias, and standard deviations of the model's error and of the period's."""

    bias: Floats
    model: Floats
    period: Floats
    periods_seen: int


def total_quantiles(
    fitted: Fitted, parts: list[Part], keyed: Floats, group: Ints, shares: Floats, workers: Workers
) -> Floats:
    """Return quantiles of each group's sum, (groups, levels, 2), at ``shares`` of (levels, 2).

    ``keyed`` is what `with_new_labels_apart` gives.
    """
    mean, variance = map_chunks(parts, _moments, 0.5, workers, 2).T
    weight = _noise_weights(group, variance, np.random.default_rng(0))
    shared = _shared_error(fitted, parts, keyed, group)
    centre = np.bincount(group, fitted.prediction(parts)) + shared.bias
    sums = _Sums(parts, group, mean, weight, centre, shared)
    usual = int(np.clip(_DRAW_BUDGET // np.count_nonzero(weight), *_DRAWS))
    tails = np.minimum(shares.min(axis=1), 1 - shares.max(axis=1))
    # Levels that need as many draws share them, so each gets what it would get alone.
    n_draws = np.maximum(usual, (_DRAWS_IN_A_TAIL / tails).astype(int))
    found = np.empty((len(centre), *shares.shape))
    for count in np.unique(n_draws).tolist():
        simulated = sums.quantiles(shares[n_draws == count].ravel(), count, workers)
        found[:, n_draws == count] = simulated.reshape(len(centre), -1, 2)
    return found


def with_new_labels_apart(encoded: Floats, frame: pd.DataFrame, schema: Schema) -> Floats:
    """Give each new label a code of its own. To the model they are all the one unseen label."""
    keyed = encoded.copy()
    for column, place in zip(schema.used, schema.places, strict=True):
        if column.levels and (is_new := keyed[:, place] == column.unseen_code).any():
            keyed[is_new, place] += labels_of(frame[column.name][is_new])[0]
    return keyed


class _Sums(NamedTuple):
    """Each row's ``group``, ``mean`` and noise ``weight``; each sum's ``centre`` and error."""

    parts: list[Part]
    group: Ints
    mean: Floats
    weight: Floats
    centre: Floats
    shared: SharedError

    def quantiles(self, shares: Floats, n_draws: int, workers: Workers) -> Floats:
        """Simulate the sums, in batches that fit in memory, and return (groups, shares)."""
        parts, group, mean, weight, centre, shared = self
        sizes, expected = np.bincount(group), np.bincount(group, mean)
        # One row's distribution holds all of its errors already, so a sum of one gets no more.
        shift, scale = (centre - expected) * (1 - sizes**-0.5), np.sqrt(1 - 1 / sizes)
        mass = parts[0].predictor.shape.mass
        batch = np.cumsum(np.bincount(group, weight > 0)).astype(int) * n_draws // _CHUNK_DRAWS
        sources = _rows_by_batch(chunks_of(parts, 0.5), weight > 0, batch[group])
        values = parts[0].route.calibrators.quantile.values

        def summed(number: int) -> Floats:
            sums, rng = np.flatnonzero(batch == number), np.random.default_rng(number)
            totals = np.zeros((len(sums), n_draws))
            for part, index, ranks in sources[number]:
                rows, draws = part.rows[index], _draws(part, index, ranks, n_draws, rng)
                # A sampled row is weighted up in its variance, but not in its mean.
                draws += (weight[rows, None] - 1) * (draws - mean[rows, None])
                places = group[rows] - sums[0], np.arange(len(rows))
                totals += (
                    scipy.sparse.csr_array((np.ones(len(rows)), places), (len(sums), len(rows)))
                    @ draws
                )
            totals += np.bincount(group, mean * (weight == 0))[sums, None]
            even = (np.arange(n_draws) + 0.5) / n_draws
            error = np.outer(
                shared.model[sums], rng.permutation(stdtrit(_DEGREES_OF_FREEDOM, even))
            )
            error += np.outer(
                shared.period[sums], rng.permutation(stdtrit(shared.periods_seen, even))
            )
            error = shift[sums, None] + scale[sums, None] * error
            if mass is not None and mass in (values.low, values.high):
                # A sum of zeros stays zero, whatever the model's error.
                base = mass * sizes[sums, None]
                error *= np.abs(totals - base) / (np.abs(expected[sums, None] - base) + 1e-300)
            return np.quantile(totals + error, shares, axis=1, method="inverted_cdf").T

        found = np.concatenate(workers.map(summed, np.unique(batch)))
        return values.of_sums(sizes[:, None]).nearest(found)


def _moments(part: Part, index: Ints, ranks: Ranks) -> Floats:
    """Return each row's mean and variance."""
    weight = np.exp(-(_MOMENT_DEVIATES**2) / 2)
    deviates, weight = ranks.deviate_at(ndtr(_MOMENT_DEVIATES)), weight / weight.sum()
    values = part.route.calibrators.quantile.quantiles(part.distributions(index), deviates)
    mean = values @ weight
    return np.column_stack([mean, (values - mean[:, None]) ** 2 @ weight])


def _noise_weights(group: Ints, variance: Floats, rng: np.random.Generator) -> Floats:
    """Return the factor for each row's noise, which is 0 if the row is not drawn."""
    is_large = _rank_in_group(group, -variance) < _DRAWN_ROWS
    is_drawn = _rank_in_group(group, rng.random(len(group)) + is_large) < _DRAWN_ROWS
    rest, drawn = (np.bincount(group, variance * ~is_large * used) for used in (1, is_drawn))
    return np.where(is_large, 1, is_drawn * np.sqrt((rest + 1e-300) / (drawn + 1e-300))[group])


def _rank_in_group(group: Ints, keys: Floats) -> Ints:
    return pd.Series(keys).groupby(group).rank(method="first").to_numpy(int) - 1


def _rows_by_batch(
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
    """Draw once from each of ``count`` equally likely ranges of each row (stratified sampling)."""
    deviates = np.tile(ranks.deviate_at((np.arange(count) + 0.5) / count), (len(index), 1))
    # Many rows together reach further into the tails than the middle of the outermost shares.
    deviates[:, [0, -1]] = ranks.deviate_at(
        (np.array([0, count - 1]) + rng.random((len(index), 2))) / count
    )
    draws = part.route.calibrators.quantile.quantiles(part.distributions(index), deviates)
    return rng.permuted(draws, axis=1, out=draws)


def _shared_error(fitted: Fitted, parts: list[Part], keyed: Floats, group: Ints) -> SharedError:
    count, periods_seen = group.max() + 1, _DEGREES_OF_FREEDOM
    bias, model, period = np.zeros((3, count))
    for number, route in {part.route_number: part.route for part in parts}.items():
        own = [part for part in parts if part.route_number == number]
        rows = np.concatenate([part.rows for part in own])
        units = np.concatenate([error_units(part.bands) for part in own])
        encoded = np.concatenate([part.features.encoded for part in own])
        assert route.shared_errors
        moved, variance = route.shared_errors.of_sums(
            encoded, keyed[rows], units, group[rows], count
        )
        bias += moved
        model += np.sqrt(variance)  # The routes learned from the same rows, so err alike.
        if len(biases := route.shared_errors.period_biases):
            period += np.bincount(group[rows], units, count) * np.sqrt(np.mean(biases**2))
            periods_seen = min(periods_seen, len(biases) + 1)
    for part in parts:
        if part.novelty:
            variance = _variance_of_new_values(part, part.novelty, keyed, group[part.rows], count)
            model = np.hypot(model, np.sqrt(variance))
    return SharedError(bias, model, period, periods_seen)


def _variance_of_new_values(
    part: Part, novelty: NoveltyCalibration, keyed: Floats, group: Ints, count: int
) -> Floats:
    """Rows with one new label share its unknown effect, and even its mean is only estimated."""
    unknown = novelty.allowance.further_error(part.bands)
    variance = np.bincount(group, unknown, count) ** 2 / novelty.examples
    if len(novelty.labelled):
        codes = cluster_codes(combined_keys(keyed[part.rows], novelty.labelled))
        variance += pair_sums(codes, unknown, group, count).clip(0)
    return variance
