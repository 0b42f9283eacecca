"""From the arguments of `fit` to the rows to learn from, and those that are set aside."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tubeloss.calibration.held_out import set_aside
from tubeloss.data.fingerprint import Fingerprint, hash_rows
from tubeloss.data.groups import take_labels
from tubeloss.data.inputs import is_table
from tubeloss.data.outliers import find_outliers
from tubeloss.data.rows import Rows, sample_of
from tubeloss.data.sample import Labelled, Sample, find_fold_groups, take_rows
from tubeloss.data.schema import Schema, UnusedColumnWarning
from tubeloss.data.support import Support
from tubeloss.data.target import Target
from tubeloss.learners.rough import rough_fit
from tubeloss.maths.checks import Floats, Ints, first_few

_FEWEST_INFORMATIVE_BLANKS = 4


class Encoder(NamedTuple):
    """How an estimator reads its rows. The encoded columns in ``identity`` tell rows apart."""

    infer_schema: Callable[[pd.DataFrame, bool, Ints], Schema]
    encode: Callable[[Schema, pd.DataFrame, Ints], Floats]
    as_given: Callable[[Any, Schema], Any]
    identity: slice


def make_samples(
    data: Labelled, used: Ints, encoder: Encoder, method: str, rng: np.random.Generator
) -> tuple[Sample, Sample | None, Fingerprint]:
    """Divide the ``used`` rows into those to learn from and any set aside, and fingerprint all.

    Rows that are set aside influence only which rows must stay together, such as copies.
    """
    frame, y, labels = data.frame, data.y[used], take_labels(data.calibration_group, used)
    schema = encoder.infer_schema(frame, is_table(data.X), used)
    encoded = encoder.encode(schema, frame, used)
    named = None if data.groups is None else pd.factorize(data.groups[used])[0]
    fold_groups, is_copy = find_fold_groups(schema, encoded[:, encoder.identity], y, named)
    train, aside = set_aside(fold_groups, labels, method, rng)
    learned = encoder.infer_schema(frame, schema.is_named, used[train]) if len(aside) else schema
    if len(aside) and learned != schema:
        del encoded  # A large table has no room for both.
        schema, encoded = learned, encoder.encode(learned, frame, used)

    given = encoder.as_given(data.X, schema)
    if given is None:
        _warn_of_identifiers(schema, frame)
    given = given if len(used) == len(data.y) else take_rows(given, used)
    lowest = float(np.delete(data.y, used[aside]).min())
    target = replace(Target.describe(data.name, y[train]), lowest=lowest)
    standard, weight = target.standardise(y), data.weight[used] / data.weight[used[train]].mean()
    categorical = np.pad(schema.categorical, (0, encoded.shape[1] - len(schema.categorical)))
    rows = Rows(encoded, standard, weight.clip(1e-12), categorical, np.zeros_like(is_copy), is_copy)
    whole = Sample(rows, given, y, fold_groups, schema, target, method, labels, used)
    fingerprint = Fingerprint.of(hash_rows(encoded[:, encoder.identity], standard)[1])
    return _with_outliers(whole.take(train)), whole.take(aside) if len(aside) else None, fingerprint


def _with_outliers(sample: Sample) -> Sample:
    rows = sample.rows
    is_outlier = find_outliers(rows.X, rows.y, rows.categorical)
    return replace(sample, rows=replace(rows, is_outlier=is_outlier))


def _warn_of_identifiers(schema: Schema, frame: pd.DataFrame) -> None:
    names = [
        repr(c.name) for c in schema.columns if c.kind == "unused" and frame[c.name].count() > 1
    ]
    if names:
        message = (
            f"These columns are not used, as their text differs in every row: {first_few(names)}."
        )
        warnings.warn(message, UnusedColumnWarning, stacklevel=4)


def support_of(sample: Sample) -> Support:
    """Describe what training saw. Rare blanks count as seen if their targets clearly differ."""
    rows, support = sample.rows, Support.of(sample.schema, sample.rows.X)
    lacks_blanks, rng = support.lacks_blanks.copy(), np.random.default_rng(0)
    for i in np.flatnonzero(lacks_blanks & ~support.had_no_blanks):
        blank = np.flatnonzero(np.isnan(rows.X[:, sample.schema.places[i]]))
        if len(blank) >= _FEWEST_INFORMATIVE_BLANKS:
            index = np.union1d(blank, sample_of(np.arange(len(rows)), 1000, rng))
            some = replace(rows.take(index), X=np.nan_to_num(rows.X[index]))
            errors = some.y - rough_fit(some, some.y[:, None], rng, is_linear=True)[:, 0]
            own = errors[np.isin(index, blank)]
            spread = max(own.std(ddof=1), errors[~np.isin(index, blank)].std())
            # Three standard errors, and more on few rows, whose spread is itself uncertain.
            lacks_blanks[i] = not abs(own.mean()) > (3 + 8 / len(own)) * spread / np.sqrt(len(own))
    return replace(support, lacks_blanks=lacks_blanks)
