"""The types of a table's columns, and their encoding as one matrix of numbers."""

import re
import warnings
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from tubeloss.maths.checks import Floats, Ints, Mask, first_few
from tubeloss.parts.archive import stored

Kind = Literal["number", "category", "date", "duration", "text", "unused"]

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["floating", "integer", "mixed-integer-float", "decimal", "boolean"], "number"),
    **dict.fromkeys(["datetime64", "datetime", "date", "period"], "date"),
    **dict.fromkeys(["timedelta64", "timedelta", "time"], "duration"),
}
_DATE_FEATURES = 4
_SAMPLE_ROWS = 20_000
_BLOCK_CELLS, _FEWEST_BLOCK_ROWS = 300_000, 2048
_FARTHEST = 1e30


class UnseenCategoryWarning(UserWarning):
    """A category that the training rows lacked was treated as missing."""


@stored("column")
@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    # Numbers are centred and scaled so that single precision keeps their differences.
    centre: float = 0.0
    spread: float = 1.0
    levels: list[str] = field(default_factory=list)
    zone: str = "UTC"

    @classmethod
    def infer(cls, name: str, cells: pd.Series) -> "Column":
        kind = _kind_of(name, cells)
        if kind == "unused":
            return cls(name, kind)
        if kind == "category":
            codes, labels = labels_of(cells)
            counts = pd.Series(np.bincount(codes[codes >= 0]), labels).groupby(level=0).sum()
            if counts.max() == 1:  # An identifier: no value will come again.
                return cls(name, "unused")
            return cls(
                name, kind, levels=list(counts.sort_values(ascending=False, kind="stable").index)
            )
        zone = str(getattr(getattr(cells.dtype, "tz", None), "key", "UTC"))
        sample = cells.iloc[:: 1 + len(cells) // _SAMPLE_ROWS]
        values = cls(name, kind, zone=zone).measure(sample)[0]
        values = np.unique(values[np.isfinite(values)])
        if len(values) == 0:
            return cls(name, kind, zone=zone)
        centre = values[len(values) // 2]
        spread = np.median(np.abs(values - centre)) or 1.0
        return cls(name, kind, float(centre), float(spread), zone=zone)

    @property
    def width(self) -> int:
        return {"date": _DATE_FEATURES, "unused": 0}.get(self.kind, 1)

    def encode(self, cells: pd.Series) -> tuple[list[Floats], list[str]]:
        """Return this column's features, and its categories that training never saw."""
        if self.kind == "category":
            codes, labels = labels_of(cells)
            known = self._codes
            by_code = np.array([*(known.get(label, np.nan) for label in labels), np.nan])
            return [by_code[codes]], [label for label in labels if label not in known]
        first, *calendar = self.measure(cells)
        return [_scaled(first, self.centre, self.spread), *calendar], []

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {label: code for code, label in enumerate(self.levels)}

    def measure(self, cells: pd.Series) -> list[Floats]:
        """Return numbers as they are, durations in seconds, and dates so with their calendar."""
        if self.kind == "number" and cells.dtype.kind in "biuf":
            return [_floats(cells)]
        if self.kind == "date" and isinstance(cells.dtype, np.dtype) and cells.dtype.kind == "M":
            return _calendar(cells.to_numpy())
        parsed = self._parse(cells)
        bad = parsed.isna().to_numpy() & cells.notna().to_numpy()
        if bad.any():
            rows = first_few(f"{row} ({cell})" for row, cell in cells[bad].items())
            raise ValueError(f"Column {self.name!r} must hold {self.kind}s, but see rows {rows}.")
        if self.kind == "number":
            return [_floats(parsed)]
        if self.kind == "duration":
            return [_floats(parsed.dt.total_seconds())]
        return _calendar(parsed.to_numpy())

    def _parse(self, cells: pd.Series) -> pd.Series:
        if isinstance(cells.dtype, pd.PeriodDtype):
            cells = cells.dt.to_timestamp()
        if self.kind == "number":
            return pd.to_numeric(cells.astype(object), errors="coerce")
        if self.kind == "duration":
            text = cells if cells.dtype.kind == "m" else cells.astype(str)
            return pd.to_timedelta(text, errors="coerce")
        # Times without a zone stay as they are; others move to the training rows' clock.
        times = pd.to_datetime(cells, errors="coerce", format="ISO8601", utc=True)
        is_aware = getattr(cells.dtype, "tz", None) is not None
        return times.dt.tz_convert(self.zone if is_aware else "UTC").dt.tz_localize(None)


@stored("schema")
@dataclass(frozen=True)
class Schema:
    columns: list[Column]
    is_named: bool

    @classmethod
    def infer(cls, frame: pd.DataFrame, is_named: bool) -> "Schema":
        if frame.shape[1] == 0:
            raise ValueError("The table has no feature columns.")
        return cls([Column.infer(str(name), cells) for name, cells in frame.items()], is_named)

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
                f"Categories not seen in training are treated as missing: {first_few(found)}.",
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
        matrix[:, places] = _scaled(numbers.to_numpy(float, na_value=np.nan), centre, spread)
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


def _kind_of(name: str, cells: pd.Series) -> Kind:
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf" and pd.notna(cells.iloc[0]):
        return "number"
    present = cells.notna().to_numpy()
    if not present.any():
        return "unused"
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "category"
    inferred = infer_dtype(cells, skipna=True)
    if inferred == "complex":
        raise ValueError(f"Complex data not supported: see column {name!r}.")
    if inferred == "string" and ISO_DATE.fullmatch(cells.iloc[present.argmax()]):
        dates = pd.to_datetime(cells, errors="coerce", format="ISO8601", utc=True)
        if dates.count() == present.sum():
            return "date"
    return _KINDS.get(inferred, "category")


def labels_of(cells: pd.Series) -> tuple[Any, list[str]]:
    """Return codes (-1 for missing) and their labels. 7, 7.0 and "7" are one label."""
    try:
        codes, values = cells.array.factorize()
    except TypeError:  # Lists or dicts in cells.
        codes, values = pd.factorize(cells.map(str, na_action="ignore"))
    labels = [
        str(int(value) if isinstance(value, float) and value.is_integer() else value)
        for value in values.tolist()
    ]
    return codes, labels


def _scaled(values: Floats, centre: Any, spread: Any) -> Floats:
    with np.errstate(over="ignore"):
        scaled = values - centre
        scaled /= spread
    return np.clip(scaled, -_FARTHEST, _FARTHEST, out=scaled)


def _calendar(times: Any) -> list[Floats]:
    """Return seconds since 1970, the hour, the weekday (Monday is 0) and the day of the year."""
    days, day = times.astype("datetime64[D]"), np.timedelta64(1, "D")
    seconds = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    weekday = ((days - np.datetime64(0, "D")) / day + 3) % 7
    return [
        seconds,
        seconds % 86_400 / 3600,
        weekday,
        (days - days.astype("datetime64[Y]")) / day + 1,
    ]


def _floats(cells: pd.Series) -> Floats:
    return np.asarray(cells.to_numpy(float, na_value=np.nan))
