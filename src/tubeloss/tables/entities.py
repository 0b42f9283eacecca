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

_MOST_ROWS = 8000
_FEWEST_ENTITIES = 30
_PAIRS_EACH = 3
# Entities that explain a smaller share of the errors cost new ones under two points of coverage.
_LEAST_SHARE = 0.15


@stored("entities")
@dataclass(frozen=True)
class Entities:
    """``known`` holds the training rows' values of the encoded column at ``place``."""

    column: str
    place: int
    known: Floats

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
        first, same, other = _pairs(rows.X[:, place], fold_groups, rng)
        count = len(np.unique(rows.X[first, place]))
        if count < _FEWEST_ENTITIES or len(first) < 0.05 * min(len(rows), 10 * count):
            continue
        if column.kind == "category" and not _is_given_away(rows.X, place, first, same):
            continue
        if errors is None:
            ranks = rankdata(rows.y) / len(rows)
            errors = ranks - rough_fit(rows, ranks[:, None], rng)[:, 0]
        within, between = (np.mean((errors[first] - errors[mate]) ** 2) for mate in (same, other))
        share = 1 - within / (between + 1e-300)
        if between > 0 and share > max(_LEAST_SHARE, 4 / np.sqrt(len(first))):
            found.append((share, count, column.name, int(place)))
    if not found:
        return None
    # Of columns that are about as telling, the finest is the least likely to mistake a new entity.
    best = max(share for share, *_ in found)
    _, _, name, place = max(
        (each for each in found if each[0] > 0.7 * best), key=lambda each: each[1]
    )
    values = sample.rows.X[:, place]
    return Entities(name, place, np.unique(values[~np.isnan(values)]))


def _pairs(values: Floats, fold_groups: Ints, rng: np.random.Generator) -> tuple[Ints, Ints, Ints]:
    """Return rows, and for each one with the same value and one with the next value."""
    shuffled = rng.permutation(np.flatnonzero(~np.isnan(values)))
    order = shuffled[np.argsort(values[shuffled], kind="stable")]
    starts = np.flatnonzero(np.r_[True, np.diff(values[order]) != 0])
    sizes = np.diff(np.r_[starts, len(order)])
    run = np.repeat(np.arange(len(starts)), sizes)
    rank = np.arange(len(order)) - starts[run]
    chosen = np.flatnonzero(rank < np.minimum(sizes[run] - 1, _PAIRS_EACH))
    # Rows that folds keep together already give nothing away.
    chosen = chosen[fold_groups[order[chosen]] != fold_groups[order[chosen + 1]]]
    following = np.where(run[chosen] + 1 < len(starts), run[chosen] + 1, run[chosen] - 1)
    return (
        order[chosen],
        order[chosen + 1],
        order[starts[following] + rank[chosen] % sizes[following]],
    )


def _is_given_away(X: Floats, place: int, first: Ints, same: Ints) -> bool:
    """Say whether the columns that are fixed for each entity tell most entities apart."""
    is_fixed = ((X[first] == X[same]) | np.isnan(X[first])).mean(axis=0) > 0.9
    is_fixed[place] = False
    profiles = len(np.unique(np.nan_to_num(X[first][:, is_fixed]), axis=0))
    return bool(profiles > len(np.unique(X[first, place])) / 2)
