"""How one file writes its numbers, dates and gaps. All of its batches are read alike."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tubeloss.caching import cached_property
from tubeloss.data.times import ISO, parse_times
from tubeloss.files.cells import MISSING, Cells, is_text
from tubeloss.files.dates import Cost, likely_formats, order_of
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
    _decimals: dict[str, str] = field(default_factory=dict)
    _date_formats: dict[str, str] = field(default_factory=dict)

    def to_remember(self) -> dict[str, Any]:
        """Return what a model keeps of its training file, as ``in_training``."""
        return {
            "delimiter": self.table.delimiter,
            "decimal": vars(self).get("decimal"),
            "date_formats": self._date_formats,
            "na": self.na,
        }

    def missing(self, name: str) -> list[str]:
        return MISSING + self.codes(name)

    def codes(self, name: str) -> list[str]:
        return self.na.get(EVERY_COLUMN, []) + self.na.get(name, [])

    def text(self, cells: Cells, name: str) -> pd.Series:
        text = cells.series(name).str.strip()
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

    def date_format(self, name: str, text: pd.Series, cost: Cost) -> str:
        """Where both day first and month first fit, a far lower ``cost`` of ``text`` decides."""
        present = text.dropna()
        if name not in self._date_formats and len(present):
            self._date_formats[name] = self._choose_date_format(name, present, cost)
        return self._date_formats.get(name, ISO)

    def _choose_date_format(self, name: str, text: pd.Series, cost: Cost) -> str:
        forms = likely_formats(text.iloc[0])
        trained = self.in_training.get("date_formats", {}).get(name)
        if self.given_date_format:
            fits = parse_times(text.iloc[:1], self.given_date_format).count()
            return self.given_date_format if fits or forms != [ISO] else ISO
        if trained and trained not in forms and parse_times(text, trained).notna().all():
            return str(trained)
        forms = self._fitting_best(name, forms)
        if len(forms) == 1:
            return forms[0]
        for form in forms:
            if trained and order_of(form) == order_of(trained):
                message = f"The dates in {name!r} are read as {form}, as in training."
                warnings.warn(message, stacklevel=1)
                return form
        costs = [cost(parse_times(text, form)) for form in forms]
        if not 2 * min(costs) < sorted(costs)[1]:
            raise ValueError(
                f"The dates in column {name!r} can be read in more than one order. "
                f"Choose with --date-format {' or '.join(map(repr, forms))}."
            )
        return forms[np.argmin(costs)]

    def _fitting_best(self, name: str, forms: list[str]) -> list[str]:
        """Return the formats that fit the most cells, or one if the choice does not matter."""
        differ = unreadable = False
        for cells in self.table.batches() if forms[1:] else []:
            text = self.text(cells, name)
            readings = {form: parse_times(text, form) for form in forms}
            most = max(dates.count() for dates in readings.values())
            forms = [form for form in forms if readings[form].count() == most]
            if len(forms) == 1:
                break
            differ |= not all(readings[form].equals(readings[forms[0]]) for form in forms)
            unreadable |= most < text.count()  # Those cells are refused by row, afterwards.
        return forms if differ and not unreadable else forms[:1]


def _some_text(cells: Cells) -> pd.Series:
    """Return a sample of the cells that are text, from every column, by row number."""
    chosen = np.arange(0, len(cells), 1 + len(cells) * cells.table.num_columns // _EVIDENCE_CELLS)
    columns = [c.cast(pa.string()) for c in cells.table.take(chosen).columns if is_text(c)]
    text = pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())
    return pd.Series(pd.arrays.ArrowExtensionArray(text), np.tile(cells.rows[chosen], len(columns)))
