"""How one file writes its numbers, dates and gaps. All of its batches are read alike."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tubeloss.caching import cached_property
from tubeloss.data.date_parts import units_of_parts
from tubeloss.data.labels import labels_of
from tubeloss.data.periods import USUAL_LAST_YEAR, has_short_year
from tubeloss.data.times import ISO, parse_times
from tubeloss.files.cells import MISSING, Cells, find_name, is_text
from tubeloss.files.dates import (
    Reading,
    best_readings,
    candidate_formats,
    distinct,
    only_reading,
    read_as_before,
)
from tubeloss.files.numbers import decimal_evidence
from tubeloss.files.tables import Table

EVERY_COLUMN = ""
_EVIDENCE_CELLS = 30_000


@dataclass
class Conventions:
    """The options decide, then the file's own cells, and last what held in the training file."""

    table: Table
    given_decimal: str | None = None
    given_date_format: str | None = None
    # Further spellings of a missing value, by column.
    na: dict[str, list[str]] = field(default_factory=dict)
    in_training: dict[str, Any] = field(default_factory=dict)
    given_encoding: str | None = None
    _decimals: dict[str, str] = field(default_factory=dict)
    _date_formats: dict[str, str] = field(default_factory=dict)
    # Where the century of a column's two-digit years ends.
    _last_years: dict[str, int] = field(default_factory=dict)
    _time_units: dict[str, list[str]] = field(default_factory=dict)

    def to_remember(self) -> dict[str, Any]:
        """Return what a model keeps of its training file, as ``in_training``."""
        return {
            "encoding": self.given_encoding,
            "delimiter": self.table.delimiter,
            "decimal": vars(self).get("decimal"),
            "date_formats": self._date_formats,
            "last_years": self._last_years,
            "time_units": self._time_units,
            "na": self.na,
        }

    def missing(self, name: str) -> list[str]:
        return MISSING + self.codes(name)

    def codes(self, name: str) -> list[str]:
        return self.na.get(EVERY_COLUMN, []) + self.na.get(name, [])

    def text(self, cells: Cells, name: str) -> pd.Series:
        """Return a column as text, also where a sheet or a Parquet file holds numbers."""
        text = cells.series(name).str.strip() if cells.is_text(name) else _printed(cells, name)
        return text.mask(text.isin(self.missing(name)))

    @cached_property
    def decimal(self) -> str:
        if self.given_decimal:
            return str(self.given_decimal)
        delimiter, example = self.table.delimiter, None
        for cells in self.table.batches():
            for_point, for_comma, unclear = decimal_evidence(_some_text(cells))
            # Semicolons suggest decimal commas, and one column of versions must not outvote them.
            is_odd = delimiter == ";" and not for_comma and unclear.str.contains(",").any()
            if (for_point or for_comma) and not is_odd:
                return "," if for_comma > for_point else "."
            if delimiter != ";":
                unclear = unclear[unclear.str.contains(",") & (delimiter != ",")]
            if len(unclear) and example is None:
                example = f"{unclear.iloc[0]} in row {unclear.index[0]}"
        if example is None:
            return "."
        mark = self.in_training.get("decimal")
        if mark and self.in_training["delimiter"] == delimiter:
            warnings.warn(
                f"{example} is read with the decimal mark {mark!r}, as in training.", stacklevel=1
            )
            return str(mark)
        raise ValueError(
            f"{example} has either a decimal mark or a thousands separator. "
            "Name the decimal mark with --decimal . or --decimal ,"
        )

    def decimal_of(self, name: str, text: pd.Series) -> str:
        """The file's mark, unless most of this column plainly has the other."""
        if name not in self._decimals:
            for_point, for_comma, unclear = decimal_evidence(text.iloc[:: 1 + len(text) // 500])
            is_plain = min(for_point, for_comma) == 0 and for_point + for_comma > len(unclear)
            own = "," if for_comma else "."
            self._decimals[name] = own if is_plain and not self.given_decimal else self.decimal
        return self._decimals[name]

    def dates(
        self, name: str, text: pd.Series, is_series: bool = False, after: pd.Series | None = None
    ) -> pd.Series:
        """Return timestamps, with NaT where a cell does not fit the column's format.

        The times of a series should be regular, and go on from those that they come ``after``.
        """
        if name not in self._date_formats and len(texts := distinct(text)):
            form, last_year, _ = self._choose_reading(name, texts, is_series, after)
            if after is None and has_short_year(self._trained("date_formats", name) or ""):
                last_year = self._trained("last_years", name) or USUAL_LAST_YEAR
            self._date_formats[name], self._last_years[name] = form, last_year
        form = self._date_formats.get(name, ISO)
        return parse_times(text, form, self._last_years.get(name, USUAL_LAST_YEAR))

    def has_date_format(self, name: str) -> bool:
        """Say whether this column has been read as dates, in this file or in training."""
        return bool(name in self._date_formats or self._trained("date_formats", name))

    def time_units(self, columns: pd.DataFrame) -> list[str]:
        """Return the unit of each of the columns that make up a time, such as year and month."""
        name = ",".join(columns)
        if name not in self._time_units:
            self._time_units[name] = self._trained("time_units", name) or units_of_parts(columns)
        return self._time_units[name]

    def _trained(self, what: str, name: str) -> Any:
        by_name = self.in_training.get(what, {})
        try:
            return by_name[find_name(name, list(by_name))]
        except ValueError:
            return None

    def _choose_reading(
        self, name: str, text: pd.Series, is_series: bool, after: pd.Series | None
    ) -> Reading:
        trained = self._trained("date_formats", name)
        forms = candidate_formats(text, self.given_date_format, trained)
        count = len(text)
        if len(forms) > 1:
            text = self._whole_column(name, text)
        readings = [Reading.of(text, form, after) for form in forms]
        best = best_readings(readings, is_series, after)
        if trained and (alike := read_as_before(readings, trained)):
            if "%d" in trained and [each.times.equals(alike.times) for each in best] != [True]:
                message = f"The dates in {name!r} are read as {alike.form}, as in training."
                warnings.warn(message, stacklevel=1)
            return alike
        if best[0].times[:count].hasnans and len(best) > 1:
            return best[0]  # The cells that do not fit are refused first, by row.
        return only_reading(
            name, text, best, after is not None or forms == [self.given_date_format]
        )

    def _whole_column(self, name: str, text: pd.Series) -> pd.Series:
        """One batch may leave open what a later one settles."""
        batches = self.table.batches() if name in self.table.names else []
        return distinct(pd.concat([text, *(distinct(self.text(cells, name)) for cells in batches)]))


def _printed(cells: Cells, name: str) -> pd.Series:
    values = cells.series(name)
    # A sum such as 2023 + 10 / 100 is a little off.
    codes, labels = labels_of(values.round(8) if values.dtype == float else values)
    if values.dtype == np.float32:
        labels = [str(np.float32(label)).removesuffix(".0") for label in labels]
    text = pa.array([label.strip() for label in labels], pa.string()).take(
        pa.array(codes, mask=codes < 0)
    )
    return pd.Series(pd.arrays.ArrowExtensionArray(text), cells.rows, name=name)


def _some_text(cells: Cells) -> pd.Series:
    """Return a sample of the cells that are text, from every column, by row number."""
    chosen = np.arange(0, len(cells), 1 + len(cells) * cells.table.num_columns // _EVIDENCE_CELLS)
    columns = [c.cast(pa.string()) for c in cells.table.take(chosen).columns if is_text(c)]
    text = pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())
    return pd.Series(pd.arrays.ArrowExtensionArray(text), np.tile(cells.rows[chosen], len(columns)))
