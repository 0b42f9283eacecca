"""Shapley values for a row's prediction and for the width of its interval.

Starting from a training row, the features take the explained row's values one at a time, in a
random order. Each is credited with the change that it makes, on average over many such walks.
"""

import numpy as np
import pandas as pd

from tubeloss.data.sample import Features, take_rows
from tubeloss.data.schema import Schema
from tubeloss.maths.checks import Floats, Ints
from tubeloss.tables.fitted import Fitted
from tubeloss.tables.given import mixed_rows
from tubeloss.tables.held_out_rows import usual_rows
from tubeloss.threads import Workers

AVERAGE = "(average)"
# Predictions for each explained row, and the fewest and most walks that they are spent on.
_PREDICTIONS, _PERMUTATIONS = 1200, (4, 64)
_CHUNK_CELLS = 4_000_000


def explanation(
    fitted: Fitted, frame: pd.DataFrame, features: Features, level: float, workers: Workers
) -> pd.DataFrame:
    names = [column.name for column in fitted.schema.used]
    reads_texts = not names and getattr(fitted.model, "takes_given", False)
    if reads_texts or any(column.kind == "text" for column in fitted.schema.used):
        raise ValueError("explain needs a table of features, and this model reads whole texts.")
    starts, rng = _starting_rows(fitted), np.random.default_rng(0)
    # Each order is also walked backward, which cancels most of the sampling noise.
    turns = np.argsort(rng.random((len(starts), len(names))), axis=1)
    turns[1::2] = len(names) - 1 - turns[: len(starts) // 2 * 2 : 2]
    size = max(_CHUNK_CELLS // (len(starts) * (len(names) + 1) * features.encoded.shape[1]), 1)
    effects = np.empty((len(features), len(names) + 1, 2))
    for rows in np.array_split(np.arange(len(features)), len(features) // size + 1):
        if len(rows):
            steps = _walks(fitted.schema, features.take(rows), starts, turns)
            results = _prediction_and_width(fitted, steps, level, workers).reshape(
                len(rows), len(starts), -1, 2
            )
            changes = np.take_along_axis(np.diff(results, axis=2), turns[None, :, :, None], axis=2)
            effects[rows] = np.concatenate([results[:, :, :1], changes], axis=2).mean(axis=1)
    if by := fitted.calibration_groups:
        # The walks are calibrated without groups, so the rest of the width is due to the group.
        if by.column.name not in names:
            names, effects = [*names, by.column.name], np.pad(effects, [(0, 0), (0, 1), (0, 0)])
        left = _prediction_and_width(fitted, features, level, workers) - effects.sum(axis=1)
        effects[:, 1 + names.index(by.column.name)] += left
    return _as_frame(frame, names, effects)


def _starting_rows(fitted: Fitted) -> Features:
    """Return ordinary held-out rows, spread evenly from low predictions to high ones."""
    reserve, width = fitted.routes[0].reserve, len(fitted.schema.categorical)
    if reserve is None:
        if getattr(fitted.model, "takes_given", False):
            raise ValueError(
                "explain compares with held-out rows, and this model has kept none. Call "
                "conformalize on fresh rows, or fit it again with calibration='auto'."
            )
        return Features(
            np.zeros((_PERMUTATIONS[0], width), np.float32)
        )  # Each column's middle value.
    usual = usual_rows(reserve.novelty.any(axis=1))
    count = int(np.clip(_PREDICTIONS // (len(fitted.schema.used) + 1), *_PERMUTATIONS))
    places = ((np.arange(count) + 0.5) / count * len(usual)).astype(int)
    index = usual[np.argsort(reserve.pivot[usual], kind="stable")[places]]
    return Features(reserve.encoded[index], take_rows(reserve.given, index))


def _walks(schema: Schema, rows: Features, starts: Features, turns: Ints) -> Features:
    """Return every step of every walk, for each row. ``turns`` says when each column changes."""
    has_changed = turns[:, None, :] < np.arange(turns.shape[1] + 1)[:, None]
    widths = [column.width for column in schema.used]
    is_own = (
        np.repeat(has_changed, widths, axis=2) if widths else np.zeros((*has_changed.shape[:2], 1))
    )
    encoded = np.where(is_own, rows.encoded[:, None, None], starts.encoded[:, None])
    encoded, given = encoded.reshape(-1, encoded.shape[-1]), None
    if starts.given is not None:
        own, other = (
            np.arange(len(rows))[:, None, None, None],
            np.arange(len(starts))[:, None, None],
        )
        sources = np.where(has_changed, own, len(rows) + other).reshape(len(encoded), -1)
        given = mixed_rows(rows.given, starts.given, sources, schema)
    return Features(encoded, given)


def _prediction_and_width(
    fitted: Fitted, features: Features, level: float, workers: Workers
) -> Floats:
    parts = fitted.parts(features, workers)
    return np.column_stack([fitted.prediction(parts), np.diff(fitted.interval(parts, level))])


def _as_frame(frame: pd.DataFrame, names: list[str], effects: Floats) -> pd.DataFrame:
    sizes = np.abs(effects[:, 1:])
    strength = (sizes / (sizes.sum(axis=1, keepdims=True) + 1e-300)).sum(axis=2)
    order = np.pad(1 + np.argsort(-strength, axis=1, kind="stable"), [(0, 0), (1, 0)])
    values = np.column_stack([np.full(len(frame), None), frame[names].astype(object)])
    rows = np.arange(len(frame))[:, None]
    columns = {
        "feature": np.array([AVERAGE, *names], object)[order],
        "value": values[rows, order],
        "prediction": effects[rows, order, 0],
        "width": effects[rows, order, 1],
    }
    index = frame.index.repeat(len(names) + 1)
    return pd.DataFrame({name: cells.ravel() for name, cells in columns.items()}, index)
