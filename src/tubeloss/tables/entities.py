"""The column that tells customers, patients or shops apart, when a table has several rows of each.

Random folds let a model remember them, and so say nothing of its errors on new ones.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from tubeloss.data.folds import joined_unless_chained
from tubeloss.data.rows import sample_of
from tubeloss.data.sample import Sample
from tubeloss.data.schema import Schema
from tubeloss.learners.rough import rough_fit
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.storage.records import stored
from tubeloss.tables.views import View

_MOST_ROWS, _MOST_PAIRS = 8000, 100
# More than the hours of a day: fewer values are likelier to be a measurement's.
_FEWEST_ENTITIES = 25
# A smaller leak costs new entities about a point of coverage, or less.
_LEAST_LEAK = 0.1
# Standard errors of evidence. Every column is tested, so the bar is high.
_EVIDENCE = 4.0


@stored("entities")
@dataclass(frozen=True)
class Entities:
    """``known`` holds the training rows' values of the encoded column at ``place``.

    ``leak`` is the share of the errors' variance that random folds can give away. Where most rows
    are alone with their value, new values ``are_usual``, and nothing to tell the user.
    """

    column: str
    place: int
    known: Floats
    leak: float
    are_usual: bool

    def is_new(self, encoded: Floats) -> Mask:
        values = encoded[:, self.place]
        nearest = self.known.take(np.searchsorted(self.known, values), mode="clip")
        return (nearest != values) & ~np.isnan(values)

    def view(self, schema: Schema) -> View:
        """A new label says nothing. A number may be a measurement, and so stays."""
        return View(np.array([self.place] if schema.categorical[self.place] else [], int))

    def groups(self, sample: Sample) -> Ints:
        """Return fold groups that keep each entity whole. A blank is no entity."""
        codes = pd.factorize(sample.rows.X[:, self.place])[0]
        codes = pd.factorize(np.where(codes < 0, len(codes) + np.arange(len(codes)), codes))[0]
        return joined_unless_chained(codes, sample.fold_groups)


def find_entities(schema: Schema, sample: Sample) -> Entities | None:
    """Look for a column whose equal values share errors, while its neighbouring values do not.

    That may be an ID, or a measurement as telling as one, such as a household's income. A column of
    labels counts only if other columns give its entities away too: otherwise a new label is all
    that is new, and `novelty.py` allows for it.
    """
    rng = np.random.default_rng(0)
    index = sample_of(np.arange(len(sample.rows)), _MOST_ROWS, rng)
    rows, fold_groups, errors, found = sample.rows.take(index), sample.fold_groups[index], None, []
    for column, place in zip(schema.used, schema.places, strict=True):
        if column.kind not in ("number", "category"):
            continue
        kept, codes = _entity_codes(rows.X[:, place], fold_groups)
        sizes = np.bincount(codes)
        if np.count_nonzero(sizes > 1) < _FEWEST_ENTITIES:
            continue
        is_identifier = column.are_whole(rows.X[:, place]) and _is_given_away(
            rows.X, kept, codes, place
        )
        if column.kind == "category" and not is_identifier:
            continue
        if is_identifier:  # Neighbouring IDs may be related too, so each is set against any other.
            codes = rng.permutation(len(sizes))[codes]
            sizes = np.bincount(codes)
        if errors is None:
            # The smooth model leaves less noise, but on few entities it can remember them too.
            ranks = rankdata(rows.y)[:, None] / len(rows)
            errors = ranks - np.hstack(
                [rough_fit(rows, ranks, rng, is_linear) for is_linear in (True, False)]
            )
        share = max(_shared_part(each[kept], codes, sizes) for each in errors.T)
        repeated = pd.Series(sample.rows.X[:, place]).duplicated(keep=False).mean() if share else 0
        if share * repeated > _LEAST_LEAK:
            found.append((len(sizes), share * repeated, repeated < 0.5, column.name, int(place)))
    if not found:
        return None
    # Of columns that are about as telling, the finest is the least likely to mistake a new entity.
    best = max(leak for _, leak, *_ in found)
    _, leak, are_usual, name, place = max(each for each in found if each[1] > best / 2)
    values = sample.rows.X[:, place]
    return Entities(name, place, np.unique(values[~np.isnan(values)]), float(leak), bool(are_usual))


def _entity_codes(values: Floats, fold_groups: Ints) -> tuple[Ints, Ints]:
    """Return rows and their values' ranks. Rows that folds keep together already count as one."""
    order = np.lexsort((fold_groups, values))[: np.count_nonzero(~np.isnan(values))]
    is_next = np.diff(values[order], prepend=-np.inf) != 0
    is_kept = is_next | (np.diff(fold_groups[order], prepend=-1) != 0)
    return order[is_kept], np.cumsum(is_next)[is_kept] - 1


def _shared_part(errors: Floats, codes: Ints, sizes: Ints) -> float:
    """Return the share of the variance by which neighbouring entities differ; 0 if it is unsure."""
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
