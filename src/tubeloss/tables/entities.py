"""Find the column that identifies customers, patients or shops, in a table with several rows each.

With random folds a model can remember them, so its held-out errors say nothing about new ones.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from tubeloss.data.codes import cluster_codes
from tubeloss.data.folds import joined_unless_chained
from tubeloss.data.groups import combined_keys
from tubeloss.data.rows import sample_of
from tubeloss.data.sample import Sample
from tubeloss.data.schema import Schema
from tubeloss.learners.rough import rough_fit
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.storage.records import stored

_MOST_ROWS, _MOST_PAIRS = 8000, 100
# A column with under `_MANY_ENTITIES` values may well be an hour or a month, and needs more proof.
_FEWEST_ENTITIES, _MANY_ENTITIES = 10, 25
# A smaller leak costs new entities about a point of coverage, or less.
_LEAST_LEAK = 0.1
# Every column is tested, so much evidence is needed.
_LEAST_Z_SCORE = 4.0
# A further column joins the key if it cuts the errors within entities to this share.
_KEY_GAIN, _MOST_KEY_COLUMNS = 0.75, 200


@stored("entities")
@dataclass(frozen=True)
class Entities:
    """An entity's key is made of the encoded columns at ``places``. Training had the ``known``.

    ``leak`` is the share of the errors' variance that a model can remember across random folds. If
    most values occur only once, new ones ``are_usual``, and get no warning. The column is
    ``hidden`` from the model for new entities, unless it is a measurement that predicts the target.
    """

    column: str
    places: Ints
    known: Floats
    leak: float
    are_usual: bool
    hidden: Ints

    def keys(self, encoded: Floats) -> Floats:
        return combined_keys(encoded, self.places)

    def is_new(self, encoded: Floats) -> Mask:
        values = self.keys(encoded)
        nearest = self.known.take(np.searchsorted(self.known, values), mode="clip")
        return (nearest != values) & ~np.isnan(values)

    def groups(self, sample: Sample) -> Ints:
        """Return fold groups that keep each entity whole. A blank is no entity."""
        codes = pd.factorize(cluster_codes(self.keys(sample.rows.X)))[0]
        return joined_unless_chained(codes, sample.fold_groups)


def find_entities(schema: Schema, sample: Sample) -> Entities | None:
    """Look for a column in which rows with equal values err alike, but rows with near ones do not.

    That may be an ID, or a measurement that works as one, such as a household's income. A column
    of labels counts only if other columns identify its entities too. Otherwise the label is all
    that is new about a new entity, and `novelty.py` allows for that.
    """
    rng = np.random.default_rng(0)
    index = sample_of(np.arange(len(sample.rows)), _MOST_ROWS, rng)
    rows, fold_groups, found = sample.rows.take(index), sample.fold_groups[index], []
    ranks = scipy.stats.rankdata(rows.y) / len(rows) - 0.5

    @cache
    def errors(is_linear: bool) -> Floats:
        return ranks - rough_fit(rows, ranks[:, None], rng, is_linear)[:, 0]

    for column, place in zip(schema.used, schema.places, strict=True):
        kept, codes = _entity_codes(rows.X[:, place], fold_groups)
        count, is_label = np.count_nonzero(np.bincount(codes) > 1), column.kind == "category"
        if column.kind not in ("number", "category") or count < _FEWEST_ENTITIES:
            continue
        is_few, is_whole = count < _MANY_ENTITIES, column.are_whole(rows.X[:, place])
        is_identifier = (is_few or is_whole) and _is_identified_by_others(
            rows.X, kept, codes, place
        )
        means = np.bincount(codes, ranks[kept]) / np.bincount(codes)
        # Where the value itself matters, neighbouring values have similar targets.
        matters = (
            not is_label
            and means[1:] @ means[:-1] > min(3 / np.sqrt(len(means)), 0.4) * means @ means
        )
        if not is_identifier and (is_label or (is_few and (matters or not is_whole))):
            continue
        if is_identifier:  # Adjacent IDs may be related too, so their order is shuffled.
            codes = rng.permutation(len(means))[codes]
        # The curved model leaves less noise than the linear one, but may remember a few entities.
        share = max(
            _variance_between_entities(errors(is_linear)[kept], codes)
            for is_linear in (True, False)
        )
        repeated = pd.Series(sample.rows.X[:, place]).duplicated(keep=False).mean() if share else 0
        if share * repeated > _LEAST_LEAK * (1 + is_few):
            found.append(
                _Candidate(
                    len(means), share * repeated, repeated < 0.5, bool(matters), column.name, place
                )
            )
    if not found:
        return None
    # Of similar columns, that with the most values is least likely to take a new entity for known.
    best = max(each for each in found if each.leak > max(other.leak for other in found) / 2)
    places = _key_places(rows.X, errors(True), best.place)
    keys, hidden = (
        combined_keys(sample.rows.X, places),
        np.array([] if best.matters else [best.place], int),
    )
    known = np.unique(keys[~np.isnan(keys)])
    return Entities(best.name, places, known, float(best.leak), bool(best.are_usual), hidden)


class _Candidate(NamedTuple):
    values: int
    leak: float
    are_usual: bool
    matters: bool
    name: str
    place: int


def _key_places(X: Floats, errors: Floats, place: int) -> Ints:
    """Add to the key any column that separates entities with one value, like people of one age."""

    def within(places: list[int]) -> tuple[float, int]:
        codes = pd.factorize(combined_keys(X, np.array(places)), use_na_sentinel=False)[0]
        left = errors - (np.bincount(codes, errors) / np.bincount(codes))[codes]
        dof = len(codes) - codes.max() - 1
        return left @ left / max(dof, 1), dof

    places = [place]
    variance, dof = within(places)
    for other in range(min(X.shape[1], _MOST_KEY_COLUMNS)):
        finer, left = within([*places, other])
        if finer < _KEY_GAIN * variance and left > dof / 2:
            places, variance = [*places, other], finer
    return np.array(places)


def _entity_codes(values: Floats, fold_groups: Ints) -> tuple[Ints, Ints]:
    """Return rows and their values' ranks. Rows that folds keep together already count as one."""
    order = np.lexsort((fold_groups, values))[: np.count_nonzero(~np.isnan(values))]
    is_next = np.diff(values[order], prepend=-np.inf) != 0
    is_kept = is_next | (np.diff(fold_groups[order], prepend=-1) != 0)
    return order[is_kept], np.cumsum(is_next)[is_kept] - 1


def _variance_between_entities(errors: Floats, codes: Ints) -> float:
    """Return the share of variance that lies between adjacent entities; 0 unless significant."""
    sizes = np.bincount(codes)
    means = np.bincount(codes, errors) / sizes
    own = np.flatnonzero(sizes[:-1] > 1)
    within = np.bincount(codes, (errors - means[codes]) ** 2)[own] / (sizes[own] - 1)
    noise = within * (1 / sizes[own] + 1 / sizes[own + 1])
    excess = (means[own] - means[own + 1]) ** 2 - noise
    # Neighbouring differences share a mean, and the noise is itself estimated.
    if not excess.sum() > _LEAST_Z_SCORE * np.sqrt(4 * noise @ noise):
        return 0.0
    return float(excess.mean() / (excess.mean() + 2 * within.mean()))


def _is_identified_by_others(X: Floats, kept: Ints, codes: Ints, place: int) -> bool:
    """Say whether other columns are constant within each entity, and together identify most."""
    pairs = np.flatnonzero((np.diff(codes) == 0) & (np.diff(codes, prepend=-1)[:-1] != 0))
    pairs = pairs[:: 1 + len(pairs) // _MOST_PAIRS]
    first, second = (np.nan_to_num(X[kept[pairs + offset]]) for offset in (0, 1))
    is_fixed = (first == second).mean(axis=0) > 0.9
    is_fixed[place] = False
    return len({row.tobytes() for row in first[:, is_fixed]}) > len(pairs) / 2
