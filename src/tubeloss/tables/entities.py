"""The column that tells customers, patients or shops apart, when a table has several rows of each.

Random folds let a model remember them, and so say nothing of its errors on new ones.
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
# With fewer values than the second, a column may well be an hour or a month, and must show more.
_FEWEST_ENTITIES, _MANY_ENTITIES = 10, 25
# A smaller leak costs new entities about a point of coverage, or less.
_LEAST_LEAK = 0.1
# Standard errors of evidence. Every column is tested, so the bar is high.
_EVIDENCE = 4.0
# A further column joins the key if it cuts the errors within entities to this share.
_COMPANION_GAIN, _MOST_COMPANIONS = 0.75, 200


@stored("entities")
@dataclass(frozen=True)
class Entities:
    """``known`` holds the training rows' keys, made of the encoded columns at ``places``.

    ``leak`` is the share of the errors' variance that random folds can give away. Where most rows
    are alone with their value, new values ``are_usual``, and nothing to tell the user. The
    column is ``hidden`` from the model for new entities, unless it is a measurement that matters.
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
    """Look for a column whose equal values share errors, while its neighbouring values do not.

    That may be an ID, or a measurement as telling as one, such as a household's income. A column of
    labels counts only if other columns give its entities away too: otherwise a new label is all
    that is new, and `novelty.py` allows for it.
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
        is_identifier = (is_few or is_whole) and _is_given_away(rows.X, kept, codes, place)
        means = np.bincount(codes, ranks[kept]) / np.bincount(codes)
        # Where the value itself matters, neighbouring values have similar targets.
        matters = (
            not is_label
            and means[1:] @ means[:-1] > min(3 / np.sqrt(len(means)), 0.4) * means @ means
        )
        if not is_identifier and (is_label or (is_few and (matters or not is_whole))):
            continue
        if is_identifier:  # Neighbouring IDs may be related too, so each is set against any other.
            codes = rng.permutation(len(means))[codes]
        # The smooth model leaves less noise, but on few entities it can remember them too.
        share = max(_shared_part(errors(is_linear)[kept], codes) for is_linear in (True, False))
        repeated = pd.Series(sample.rows.X[:, place]).duplicated(keep=False).mean() if share else 0
        if share * repeated > _LEAST_LEAK * (1 + is_few):
            found.append(
                _Candidate(
                    len(means), share * repeated, repeated < 0.5, bool(matters), column.name, place
                )
            )
    if not found:
        return None
    # Of columns that are about as telling, the finest is the least likely to mistake a new entity.
    best = max(each for each in found if each.leak > max(other.leak for other in found) / 2)
    places = _with_companions(rows.X, errors(True), best.place)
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


def _with_companions(X: Floats, errors: Floats, place: int) -> Ints:
    """Add the columns that tell apart entities who share a value, as people share a height."""

    def within(places: list[int]) -> tuple[float, int]:
        codes = pd.factorize(combined_keys(X, np.array(places)), use_na_sentinel=False)[0]
        left = errors - (np.bincount(codes, errors) / np.bincount(codes))[codes]
        freedom = len(codes) - codes.max() - 1
        return left @ left / max(freedom, 1), freedom

    places = [place]
    variance, freedom = within(places)
    for other in range(min(X.shape[1], _MOST_COMPANIONS)):
        finer, left = within([*places, other])
        if finer < _COMPANION_GAIN * variance and left > freedom / 2:
            places, variance = [*places, other], finer
    return np.array(places)


def _entity_codes(values: Floats, fold_groups: Ints) -> tuple[Ints, Ints]:
    """Return rows and their values' ranks. Rows that folds keep together already count as one."""
    order = np.lexsort((fold_groups, values))[: np.count_nonzero(~np.isnan(values))]
    is_next = np.diff(values[order], prepend=-np.inf) != 0
    is_kept = is_next | (np.diff(fold_groups[order], prepend=-1) != 0)
    return order[is_kept], np.cumsum(is_next)[is_kept] - 1


def _shared_part(errors: Floats, codes: Ints) -> float:
    """Return the share of the variance by which neighbouring entities differ; 0 if it is unsure."""
    sizes = np.bincount(codes)
    means = np.bincount(codes, errors) / sizes
    own = np.flatnonzero(sizes[:-1] > 1)
    within = np.bincount(codes, (errors - means[codes]) ** 2)[own] / (sizes[own] - 1)
    noise = within * (1 / sizes[own] + 1 / sizes[own + 1])
    excess = (means[own] - means[own + 1]) ** 2 - noise
    # Neighbouring differences share a mean, and the noise is itself estimated.
    if not excess.sum() > _EVIDENCE * np.sqrt(4 * noise @ noise):
        return 0.0
    return float(excess.mean() / (excess.mean() + 2 * within.mean()))


def _is_given_away(X: Floats, kept: Ints, codes: Ints, place: int) -> bool:
    """Say whether other columns are fixed for each entity, and between them tell most apart."""
    pairs = np.flatnonzero((np.diff(codes) == 0) & (np.diff(codes, prepend=-1)[:-1] != 0))
    pairs = pairs[:: 1 + len(pairs) // _MOST_PAIRS]
    first, second = (np.nan_to_num(X[kept[pairs + offset]]) for offset in (0, 1))
    is_fixed = (first == second).mean(axis=0) > 0.9
    is_fixed[place] = False
    return len({row.tobytes() for row in first[:, is_fixed]}) > len(pairs) / 2
