"""Turn a file's cells into numbers, dates and categories."""

import shlex
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from tubeloss.data.columns import TRUTH, Column
from tubeloss.data.labels import Spellings, tidy_labels
from tubeloss.data.periods import units_of
from tubeloss.data.times import as_local_days, parse_times
from tubeloss.files.cells import Cells, find_name
from tubeloss.files.conventions import Conventions
from tubeloss.files.date_columns import WHOLE_NUMBER, are_plainly_dates, are_step_numbers
from tubeloss.files.dates import MOSTLY, distinct, fitting_formats, likely_formats
from tubeloss.files.numbers import (
    NO_NUMBER,
    bare,
    matches,
    number_pattern,
    plain_floats,
    typed_floats,
)
from tubeloss.maths.checks import first_few

_NINES = [99, 999, 9999, 99999, 999999]
_FEW_LABELS = 32
_EVIDENCE_ROWS = 2000


@dataclass(frozen=True)
class Reader:
    """Types the columns of a whole file, or of one batch of it."""

    cells: Cells
    conventions: Conventions

    @property
    def names(self) -> list[str]:
        return self.conventions.table.names

    def find(self, name: str) -> str:
        return find_name(name, self.names)

    def target(self, name: str) -> pd.Series:
        values = self.numbers(name)
        check_no_missing_code(values, self.conventions)
        return values

    def infer(self, name: str) -> pd.Series:
        """Return a training column as what most of its cells are."""
        if self.shows_dates(name):
            return self.dates(name)
        if not self.cells.is_text(name):
            is_category = pa.types.is_dictionary(self.cells.table[name].type)
            return self.labels(name, []) if is_category else self._stored(name)
        sample = self._sample(name)
        if self._holds_codes(name, sample):
            return self.labels(name, [])
        if plain_floats(sample) is not None or sample.str.lower().isin(list(TRUTH)).all():
            return self.numbers(name)
        sample = bare(sample[~sample.str.lower().isin(NO_NUMBER)])
        is_number = matches(sample, f"{number_pattern('.')}|{number_pattern(',')}")
        if len(sample) == 0 or is_number.mean() >= MOSTLY:
            # Leading zeros mark codes, such as postcodes, which are labels.
            is_code = matches(sample, r"0\d\d+").any() and not is_number.all()
            return self.labels(name, []) if is_code else self.numbers(name)
        return self.labels(name, [])

    def like(self, column: Column) -> pd.Series:
        """Return the column that a model needs, with the type that it had in training."""
        name = self.find(column.name)
        if column.kind == "category" or column.unit:
            return self.labels(name, column.levels)
        if column.kind == "date":
            return self.dates(name)
        if not self.cells.is_text(name):
            return self._stored(name)
        if column.kind == "duration":  # A time of day often comes without its seconds.
            text = self.text(name)
            return text.mask(matches(text, r"\d\d?:\d\d"), text + ":00")
        return self.verbatim(name) if column.kind == "text" else self.numbers(name)

    def numbers(self, name: str) -> pd.Series:
        values = self._numbers(name) if self.cells.is_text(name) else self.cells.series(name)
        if values.dtype.kind in "mM" or infer_dtype(values) in ("time", "categorical"):
            raise ValueError(
                f"Column {name!r} should hold numbers, but holds {infer_dtype(values)} values."
            )
        if not (codes := self.conventions.codes(name)):
            return values
        spelled = pd.Series(codes, dtype=object).str.replace(",", ".")
        return values.mask(values.isin(pd.to_numeric(spelled, errors="coerce").dropna()))

    def dates(
        self, name: str, is_series: bool = False, after: pd.Series | None = None
    ) -> pd.Series:
        """Return dates, and periods as their first days. See `Conventions.dates` for the rest."""
        if self.has_stored_dates(name):
            return parse_times(self._stored(name))
        text = self.text(name)
        dates = self.conventions.dates(name, text, is_series, after)
        refuse_cells(name, text, text.notna() & dates.isna(), "dates (see --date-format)")
        return as_local_days(dates, text) if is_series else dates

    def has_stored_dates(self, name: str) -> bool:
        """Say whether the file itself has a type for them, as a sheet or a Parquet file can."""
        kind = self.cells.table[name].type
        return pa.types.is_timestamp(kind) or pa.types.is_date(kind) or "pandas.period" in str(kind)

    def holds_times(self, name: str) -> bool:
        """Say whether the column that --time names holds dates, and not plain steps or years."""
        if self.has_stored_dates(name) or self.conventions.has_date_format(name):
            return True
        text, given = distinct(self.text(name)), self.conventions.given_date_format
        if len(text) == 0 or (given and fitting_formats(text, [given])):
            return len(text) > 0
        if text.str.fullmatch(WHOLE_NUMBER).mean() > 0.5:
            return not are_step_numbers(text)
        forms = fitting_formats(text, likely_formats(text))
        return any(parse_times(text, form).count() > len(text) / 2 for form in forms)

    def verbatim(self, name: str) -> pd.Series:
        """Return names or texts as they were typed. Only an empty one is missing: NA is a name."""
        if not self.cells.is_text(name):
            return self.cells.series(name)
        text = self.cells.series(name).str.strip()
        return text.mask(text.isin([""])).astype(object)

    def labels(self, name: str, known: list[str]) -> pd.Series:
        return tidy_labels(
            self.cells.series(name), Spellings(known), self.conventions.missing(name)
        )

    def _sample(self, name: str) -> pd.Series:
        text = self.cells.series(name)
        text = text.dropna() if text.hasnans else text
        text = text.iloc[:: 1 + len(text) // _EVIDENCE_ROWS].str.strip()
        sample = text[~text.isin(self.conventions.missing(name))]
        return sample if len(sample) else self.text(name).dropna().iloc[:_EVIDENCE_ROWS]

    def shows_dates(self, name: str) -> bool:
        """Say whether texts or numbers are plainly dates, even if no option names the column."""
        kind = self.cells.table[name].type
        if self.cells.is_text(name):
            sample = self._sample(name)
        elif (
            pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_dictionary(kind)
        ):
            step = 1 + len(self.cells) // _EVIDENCE_ROWS
            rows = np.arange(0, len(self.cells), step)
            some = Cells(self.cells.table.select([name]).take(rows), self.cells.rows[rows], [name])
            sample = self.conventions.text(some, name).dropna()
        else:
            return False
        given = self.conventions.given_date_format
        # A year alone would fit any column of four digits.
        if given and units_of(given)[1:] and parse_times(sample, given).notna().mean() >= MOSTLY:
            return True
        return are_plainly_dates(name, sample)

    def _holds_codes(self, name: str, sample: pd.Series) -> bool:
        """In a format with types, digits or a few labels that are kept as text are meant so."""
        if self.conventions.table.delimiter or name in self.cells.mixed or len(sample) == 0:
            return False
        has_few = sample.nunique() <= min(_FEW_LABELS, len(sample) / 4)
        return bool(has_few or matches(sample, r"\d+").all())

    def _stored(self, name: str) -> pd.Series:
        cells = self.cells.series(name)
        if cells.dtype.kind in "iuf":
            return self.numbers(name)
        codes = self.conventions.codes(name)
        return cells.mask(cells.astype(str).isin(codes)) if codes else cells

    def _numbers(self, name: str) -> pd.Series:
        has_points = self.conventions.decimal == "."
        if has_points and (values := plain_floats(self.cells.series(name))) is not None:
            return values
        text = self.text(name)
        if has_points and (values := plain_floats(text)) is not None:
            return values
        lowered = text.str.lower()
        if lowered.dropna().isin(list(TRUTH)).all():
            return lowered.map(TRUTH).astype(float)
        values, is_bad = typed_floats(text, self.conventions.decimal_of(name, text))
        refuse_cells(name, text, is_bad, "numbers")
        return values

    def text(self, name: str) -> pd.Series:
        return self.conventions.text(self.cells, name)


def check_no_missing_code(target: pd.Series, conventions: Conventions) -> None:
    name = target.name
    if name in conventions.na or target.dtype.kind not in "iuf":
        return
    is_code = target.abs().isin(_NINES)
    others = target[~is_code].dropna()
    low, high = others.min(), others.max()
    for code, count in target[is_code].value_counts().items():
        if count > 1 and max(code - high, low - code) > high - low and others.nunique() > 2:
            raise ValueError(
                f"Column {name!r} is {code:g} in {count:,} rows, far from its other values "
                f"({low:g} to {high:g}). If that means missing, add --na '{name}={code:g}'. "
                f"If it is real, add --na '{name}='."
            )


def refuse_cells(name: str, text: pd.Series, is_bad: pd.Series, expected: str) -> None:
    if not is_bad.any():
        return
    bad = text[is_bad]
    rows = first_few(f"{row} ({cell[:30]!r})" for row, cell in bad.items())
    message = f"Column {name!r} should hold {expected}, but see rows {rows} ({len(bad):,} in all)."
    if len(values := bad.unique()) <= 3 and bad.str.len().max() <= 30:
        options = " ".join(f"--na {shlex.quote(f'{name}={value}')}" for value in values)
        raise ValueError(f"{message} Correct them, or leave them out with {options}.")
    raise ValueError(f"{message} Correct them, or name each that means missing with --na.")
