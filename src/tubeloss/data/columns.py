"""One column's type, and its values as numbers."""

from dataclasses import dataclass, field, replace
from datetime import timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from tubeloss.caching import cached_property
from tubeloss.data.date_parts import part_numbers
from tubeloss.data.labels import Spellings, labels_of, tidy_labels
from tubeloss.data.times import are_times, on_wall_clock, parse_times, zone_name
from tubeloss.maths.checks import Floats, first_few
from tubeloss.storage.records import require, stored

Kind = Literal["number", "category", "date", "duration", "text", "unused"]

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["floating", "integer", "mixed-integer-float", "decimal", "boolean"], "number"),
    **dict.fromkeys(["datetime64", "datetime", "date", "period"], "date"),
    **dict.fromkeys(["timedelta64", "timedelta", "time"], "duration"),
}
DAY = 86_400  # In seconds, as `measure` gives dates.
TRUTH = {"true": 1.0, "false": 0.0}
_DATE_FEATURES = 4
_SAMPLE_ROWS = 20_000
_FARTHEST = 1e30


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
    # The code of every label that is not among the levels.
    unseen_code: float = np.nan
    # For a number that is part of the time, its unit. Then March is 3, and Q2 is 2.
    unit: str = ""

    @classmethod
    def infer(cls, name: str, cells: pd.Series, unit: str = "") -> "Column":
        kind = "number" if unit else _kind_of(name, cells)
        if kind == "unused":
            return cls(name, kind)
        if kind == "category":
            labels = tidy_labels(cells, Spellings([])).array
            counts = np.bincount(labels.codes[labels.codes >= 0])
            if counts.max() == 1:  # An identifier: no value will come again.
                return cls(name, "unused")
            return cls(name, kind).with_levels(
                list(labels.categories[np.argsort(-counts, kind="stable")])
            )
        zone = (kind == "date" and zone_name(pd.DatetimeIndex(parse_times(cells)))) or "UTC"
        sample = cells.iloc[:: 1 + len(cells) // _SAMPLE_ROWS]
        column = cls(name, kind, zone=zone, unit=unit)
        values = column.measure(sample)[0]
        values = np.unique(values[np.isfinite(values)])
        if len(values) == 0:
            return column
        centre = values[len(values) // 2]
        spread = np.median(np.abs(values - centre)) or 1.0
        return replace(column, centre=float(centre), spread=float(spread))

    def are_whole(self, encoded: Floats) -> bool:
        """Say whether encoded values stand for whole numbers, as far as their precision tells."""
        raw = encoded[~np.isnan(encoded)].astype(float) * self.spread + self.centre
        return bool((np.abs(raw - raw.round()) < 1e-3 + 1e-6 * np.abs(raw - self.centre)).all())

    def with_levels(self, levels: list[str]) -> "Column":
        return replace(self, levels=levels, unseen_code=float(len(levels)))

    def check(self) -> None:
        # pandas would read a zone such as "dateutil/..." as the name of a file.
        require("dateutil" not in self.zone and pd.Timestamp(0, tz=self.zone), "a time zone")

    @property
    def width(self) -> int:
        return {"date": _DATE_FEATURES, "unused": 0}.get(self.kind, 1)

    def encode(self, cells: pd.Series) -> tuple[list[Floats], list[str]]:
        """Return this column's features, and its categories that training never saw."""
        if self.kind == "category":
            codes, labels = labels_of(cells)
            known, found = self.spellings.codes, list(map(self.spellings.find, labels))
            by_code = np.array(
                [*(self.unseen_code if f is None else known[f] for f in found), np.nan]
            )
            unseen = [label for label, match in zip(labels, found, strict=True) if match is None]
            return [by_code[codes]], unseen
        first, *calendar = self.measure(cells)
        return [scale(first, self.centre, self.spread), *calendar], []

    @cached_property
    def spellings(self) -> Spellings:
        return Spellings(self.levels)

    def measure(self, cells: pd.Series) -> list[Floats]:
        """Return numbers as they are, durations in seconds, and dates so with their calendar."""
        if self.kind == "number" and cells.dtype.kind in "biuf":
            return [_floats(cells)]
        if self.kind == "date" and isinstance(cells.dtype, np.dtype) and cells.dtype.kind == "M":
            return _calendar(cells.to_numpy())
        parsed = self._parse(cells)
        bad = parsed.isna().to_numpy() & cells.notna().to_numpy()
        if bad.any():  # Forms and services send an empty text for a blank.
            bad &= cells.astype(str).str.strip().to_numpy() != ""
        if bad.any():
            rows = first_few(f"{row} ({cell})" for row, cell in cells[bad].items())
            raise ValueError(
                f"Column {self.name!r} must hold {self.unit or self.kind}s, but see rows {rows}."
            )
        if self.kind == "number":
            return [_floats(parsed)]
        if self.kind == "duration":
            return [_floats(parsed.dt.total_seconds())]
        return _calendar(parsed.to_numpy())

    def _parse(self, cells: pd.Series) -> pd.Series:
        if self.unit:
            return pd.Series(part_numbers(cells, self.unit), cells.index)
        if self.kind == "number":
            numbers = pd.to_numeric(cells.astype(object), errors="coerce")
            if numbers.hasnans:
                return numbers.fillna(cells.astype(str).str.lower().map(TRUTH).astype(float))
            return numbers
        if self.kind == "duration":
            text = cells if cells.dtype.kind == "m" else cells.astype(str)
            # pandas would read a bare number as nanoseconds.
            is_bare = cells.dtype.kind != "m" and pd.to_numeric(text, errors="coerce").notna()
            return pd.to_timedelta(
                text if is_bare is False else text.mask(is_bare), errors="coerce"
            )
        return on_wall_clock(parse_times(cells), self.zone)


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
    if inferred == "string" and are_times(cells[present]):
        return "date"
    if inferred.startswith("mixed") and all(isinstance(c, Real | Decimal) for c in cells[present]):
        return "number"
    if inferred.startswith("mixed") and any(isinstance(c, timedelta) for c in cells[present]):
        return "duration"
    return _KINDS.get(inferred, "category")


def scale(values: Floats, centre: Any, spread: Any) -> Floats:
    with np.errstate(over="ignore"):
        scaled = values - centre
        # Trees split at exactly zero, and a workbook's 15 digits must not move a row across.
        scaled[np.abs(scaled) <= 1e-14 * np.abs(centre)] = 0
        scaled /= spread
    return np.clip(scaled, -_FARTHEST, _FARTHEST, out=scaled)


def _calendar(times: Any) -> list[Floats]:
    """Return seconds since 1970, the hour, the weekday (Monday is 0) and the day of the year."""
    days, day = times.astype("datetime64[D]"), np.timedelta64(1, "D")
    seconds = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    weekday = ((days - np.datetime64(0, "D")) / day + 3) % 7
    return [
        seconds,
        seconds % DAY / 3600,
        weekday,
        (days - days.astype("datetime64[Y]")) / day + 1,
    ]


def _floats(cells: pd.Series) -> Floats:
    return np.asarray(cells.to_numpy(float, na_value=np.nan))
