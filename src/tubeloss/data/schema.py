"""A table's columns, and their encoding as one matrix of numbers."""

import warnings
from collections.abc import Container, Iterable
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pandas as pd

from tubeloss.caching import cached_property
from tubeloss.data.columns import Column, scale
from tubeloss.maths.checks import Floats, Ints, Mask, first_few
from tubeloss.storage.records import stored

_BLOCK_CELLS, _FEWEST_BLOCK_ROWS = 300_000, 2048


class UnseenCategoryWarning(UserWarning):
    """Some rows hold a label, or for tables also an entity or a blank, that training lacked."""


class UnusedColumnWarning(UserWarning):
    """Nothing could be learned from a column."""


@stored("schema")
@dataclass(frozen=True)
class Schema:
    columns: list[Column]
    is_named: bool

    @classmethod
    def infer(
        cls, frame: pd.DataFrame, is_named: bool, rows: Ints | slice = slice(None)
    ) -> "Schema":
        if frame.shape[1] == 0:
            raise ValueError("The table has no feature columns.")
        return cls(
            [Column.infer(str(name), cells.iloc[rows]) for name, cells in frame.items()], is_named
        )

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.kind != "unused"]

    @cached_property
    def positions(self) -> dict[str, int]:
        """Where each used column's first feature stands in the encoded matrix."""
        starts = accumulate((column.width for column in self.used), initial=0)
        return {column.name: start for column, start in zip(self.used, starts, strict=False)}

    @cached_property
    def categorical(self) -> Mask:
        """Which features of the encoded matrix are category codes."""
        flags = [column.kind == "category" for column in self.used for _ in range(column.width)]
        return np.array(flags or [False])

    @cached_property
    def places(self) -> Ints:
        return np.array(list(self.positions.values()), int)

    def places_of(self, column: Column) -> Ints:
        return self.positions[column.name] + np.arange(column.width)

    def align(self, frame: pd.DataFrame, is_named: bool, owner: str) -> pd.DataFrame:
        """Match columns by name where both tables have names, and by position otherwise."""
        if is_named and self.is_named:
            if not self._index.equals(frame.columns):
                require_columns(self.positions, frame.columns)
            return frame
        if frame.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {frame.shape[1]} features, but {owner} is expecting "
                f"{len(self.columns)} features as input."
            )
        return frame if self._index.equals(frame.columns) else frame.set_axis(self._index, axis=1)

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.names)

    def encode(self, frame: pd.DataFrame, rows: Ints | None = None, warn: bool = True) -> Floats:
        """Return a float32 matrix, with NaN for missing values and codes for categories."""
        count = len(frame) if rows is None else len(rows)
        matrix = np.zeros((count, len(self.categorical)), np.float32)
        unseen: dict[str, dict[str, None]] = {}
        # In blocks, because writing one column down a long row-major matrix is slow.
        step = max(_BLOCK_CELLS // matrix.shape[1], _FEWEST_BLOCK_ROWS)
        for start in range(0, count, step):
            span = slice(start, start + step)
            index = span if rows is None or count == len(frame) else rows[span]
            block = frame if len(frame) == count <= step else frame.iloc[index]
            for column in self._encode_numbers(block, matrix[span]):
                features, new_labels = column.encode(block[column.name])
                for place, feature in enumerate(features, self.positions[column.name]):
                    matrix[span, place] = feature
                if new_labels:
                    unseen.setdefault(column.name, {}).update(dict.fromkeys(new_labels))
        if unseen and warn:
            found = (f"{name!r} ({first_few(labels, 3)})" for name, labels in unseen.items())
            warnings.warn(
                f"Labels not seen in training: {first_few(found)}.",
                UnseenCategoryWarning,
                stacklevel=4,
            )
        return matrix

    def _encode_numbers(self, block: pd.DataFrame, matrix: Floats) -> list[Column]:
        """Encode all columns of numbers at once if their types allow. Return the columns left."""
        names, places, centre, spread, others = self._numbers
        is_same = len(names) == block.shape[1] and names.equals(block.columns)
        numbers = block if is_same else block.take(block.columns.get_indexer(names), axis=1)
        if not all(dtype.kind in "biuf" for dtype in set(numbers.dtypes.to_numpy())):
            return self.used
        matrix[:, places] = scale(numbers.to_numpy(float, na_value=np.nan), centre, spread)
        return others

    @cached_property
    def _numbers(self) -> tuple[pd.Index, Ints | slice, Floats, Floats, list[Column]]:
        numbers = [column for column in self.used if column.kind == "number"]
        others = [column for column in self.used if column.kind != "number"]
        places = np.array([self.positions[column.name] for column in numbers], int)
        centre, spread = np.array([(c.centre, c.spread) for c in numbers]).reshape(-1, 2).T
        names = pd.Index([column.name for column in numbers])
        return names, places if others else slice(len(numbers)), centre, spread, others


def require_columns(needed: Iterable[str], present: Container[str]) -> None:
    missing = [repr(name) for name in needed if name not in present]
    if missing:
        raise ValueError(f"Columns that the model needs are missing: {first_few(missing)}.")
