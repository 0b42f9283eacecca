"""Turn a file's text cells into numbers, dates and categories."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from tubeloss.files.cells import Cells, fold
from tubeloss.maths.checks import first_few
from tubeloss.parts.schema import ISO_DATE, Column

_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>"]
_NO_NUMBER = ["none", "na", "-", "--", "?", "."]
_TRUTH = {"true": 1.0, "false": 0.0}
_UNITS = "^[$€£¥] ?|[ \u00a0]?[$€£¥%]$"
_SPACES = " '\u00a0\u202f\u2019"
_NINES = [99, 999, 9999, 99999, 999999]
_MOSTLY = 0.8
_EVIDENCE_ROWS = 2000


def _number_pattern(decimal: str) -> str:
    separator = "," if decimal == "." else "."
    grouped = rf"[1-9]\d{{0,2}}(?:[{separator}{_SPACES}]\d{{3}})+"
    return rf"[-+]?(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"


@dataclass
class Reader:
    """Types the columns of one file. ``decimal`` and ``date_format`` settle what is ambiguous."""

    cells: Cells
    decimal: str | None = None
    date_format: str | None = None
    # Further spellings of a missing value, by column; those under None hold in every column.
    na: dict[str | None, list[str]] = field(default_factory=dict)

    def target(self, name: str) -> pd.Series:
        """Return a target's numbers, unless one of them looks like a code for missing."""
        values = self.numbers(name)
        if name in self.na or values.dtype.kind not in "iuf":
            return values
        is_code = values.abs().isin(_NINES)
        others = values[~is_code].dropna()
        low, high = others.min(), others.max()
        for code, count in values[is_code].value_counts().items() if others.nunique() > 2 else []:
            if count > 1 and max(code - high, low - code) > high - low:
                raise ValueError(
                    f"Column {name!r} is {code:g} in {count:,} rows, far from its other values "
                    f"({low:g} to {high:g}). If that means missing, add --na '{name}={code:g}'. "
                    f"If it is real, add --na '{name}='."
                )
        return values

    def infer(self, name: str) -> pd.Series:
        """Return a training column as what most of its cells are."""
        if self.cells.delimiter is None:
            return self._stored(name)
        text = self._text(name)
        sample = text.dropna().iloc[:: 1 + len(text) // _EVIDENCE_ROWS]
        sample = _bare(sample[~sample.str.lower().isin(_NO_NUMBER)])
        if len(sample) == 0 or sample.str.lower().isin(list(_TRUTH)).all():
            return self.numbers(name)
        is_number = sample.str.fullmatch(f"(?:{_number_pattern('.')}|{_number_pattern(',')})")
        if is_number.mean() >= _MOSTLY:
            # Leading zeros mark codes, such as postcodes, which are labels.
            is_code = sample.str.fullmatch(r"0\d\d+").any() and not is_number.all()
            return self.labels(name, []) if is_code else self.numbers(name)
        if (
            sample.str.match(
                r"\d{1,4}([-/.]\d\d?[-/.]|[- ][A-Za-z]{3,9}[- ])\d{2}|\d{4}/\d\d?/\d"
            ).mean()
            >= _MOSTLY
        ):
            return self.dates(name)
        return self.labels(name, [])

    def like(self, column: Column) -> pd.Series:
        """Return the column that a model needs, with the type that it had in training."""
        name = self.cells.find(column.name)
        if self.cells.delimiter is None:
            return self._stored(name)
        if column.kind == "category":
            return self.labels(name, column.levels)
        readers = {"number": self.numbers, "date": self.dates, "text": self.names}
        return readers.get(column.kind, self._text)(name)

    def numbers(self, name: str) -> pd.Series:
        values = self._numbers(name)
        codes = pd.to_numeric(pd.Series(self._na_in(name), dtype=object), errors="coerce").dropna()
        return values.mask(values.isin(codes)) if len(codes) else values

    def _stored(self, name: str) -> pd.Series:
        """Return a column of a format that has types of its own."""
        cells = self.cells.frame[name]
        if cells.dtype.kind in "iuf":
            return self.numbers(name)
        return cells.mask(cells.astype(str).isin(self._na_in(name))) if self.na else cells

    def _na_in(self, name: str) -> list[str]:
        return self.na.get(None, []) + self.na.get(name, [])

    def _numbers(self, name: str) -> pd.Series:
        if self.cells.delimiter is None:
            return self.cells.frame[name]
        text = self._text(name)
        if self._decimal != ",":
            try:
                return _as_floats(text)
            except pa.ArrowInvalid:
                pass
        lowered = text.str.lower()
        if lowered.dropna().isin(list(_TRUTH)).all():
            return lowered.map(_TRUTH).astype(float)
        bare = _bare(text.mask(lowered.isin(_NO_NUMBER)))
        is_number = bare.str.fullmatch(f"(?:{_number_pattern(self._decimal)}|-?inf)")
        _refuse(name, text, bare.notna() & ~is_number.fillna(False), "numbers")
        digits = bare.str.replace(
            f"[{_SPACES}{',' if self._decimal == '.' else '.'}]", "", regex=True
        )
        return _as_floats(digits.str.replace(",", "."))

    def dates(self, name: str, cost: Callable[[pd.Series], float] | None = None) -> pd.Series:
        """Where both day first and month first fit, a far lower ``cost`` decides."""
        text = self._text(name)
        present = text.dropna()
        formats = self._date_formats(present.iloc[0]) if len(present) else ["ISO8601"]
        readings = [
            pd.to_datetime(text, format=form, errors="coerce", utc=True).dt.tz_localize(None)
            for form in formats
        ]
        other, best = (sorted(readings, key=lambda dates: dates.count())[i] for i in (0, -1))
        _refuse(name, text, text.notna() & best.isna(), "dates (see --date-format)")
        if other.count() < best.count() or other.equals(best):
            return best
        costs = [cost(dates) if cost else 0.0 for dates in readings]
        if not 2 * min(costs) < max(costs):
            raise ValueError(
                f"The dates in column {name!r} can be read day first or month first. "
                f"Choose with --date-format '{formats[0]}' or '{formats[1]}'."
            )
        return readings[np.argmin(costs)]

    def names(self, name: str) -> pd.Series:
        """Return names or texts as they were typed. Only an empty one is missing: NA is a name."""
        if self.cells.delimiter is None:
            return self.cells.frame[name]
        text = self.cells.frame[name].str.strip()
        return text.mask(text == "").astype(object)

    def labels(self, name: str, known: list[str]) -> pd.Series:
        """Spell each label as the model knows it, or else as the file most often does."""
        text = self.cells.frame[name]
        missing = _MISSING + self._na_in(name)
        typed = list(text.value_counts().index)
        spelling = {fold(label): label.strip() for label in reversed(typed)}
        spelling |= {fold(label): label for label in reversed(known)}
        meaning = {
            label: None if label.strip() in missing else spelling[fold(label)] for label in typed
        }
        return text.astype(object).map(meaning | {label: label for label in known})

    def _text(self, name: str) -> pd.Series:
        text = self.cells.frame[name].str.strip()
        return text.mask(text.isin(_MISSING + self._na_in(name)))

    def _date_formats(self, example: str) -> list[str]:
        if self.date_format or ISO_DATE.fullmatch(example):
            return [self.date_format or "ISO8601"]
        orders = [False] if example[:4].isdigit() else [True, False]
        with warnings.catch_warnings(action="ignore"):  # pandas warns when only one order fits.
            guesses = [guess_datetime_format(example, dayfirst=order) for order in orders]
        return [guess for guess in guesses if guess] or ["ISO8601"]

    @cached_property
    def _decimal(self) -> str:
        """The file's decimal mark, from the cells that are numbers with only one of the two."""
        if self.decimal:
            return self.decimal
        sample = self.cells.frame.iloc[:: 1 + len(self.cells.frame) // _EVIDENCE_ROWS]
        text = _bare(pd.concat([cells for _, cells in sample.items()]).str.strip())
        text = text[text.str.contains("[.,]")]
        point, comma = (text.str.fullmatch(_number_pattern(mark)) for mark in ".,")
        for_point, for_comma = (point & ~comma).sum(), (comma & ~point).sum()
        unclear = text[point & comma]
        if self.cells.delimiter != ";":
            unclear = unclear[unclear.str.contains(",") & (self.cells.delimiter != ",")]
        if for_point == for_comma == 0 and len(unclear):
            raise ValueError(
                f"{unclear.iloc[0]} in row {unclear.index[0]} has either a decimal mark or a "
                "thousands separator. Name the decimal mark with --decimal . or --decimal ,"
            )
        return "," if for_comma > for_point else "."


def _bare(text: pd.Series) -> pd.Series:
    """Drop currency and percent signs, and write minus signs plainly."""
    signed = text.str.replace("\u2212", "-")
    # Accountants put negative amounts in brackets.
    signed = signed.mask(signed.str.match(r"\(.*\)$").fillna(False), "-" + signed.str.slice(1, -1))
    return signed.str.replace("^-[$€£¥] ?", "-", regex=True).str.replace(_UNITS, "", regex=True)


def _as_floats(text: pd.Series) -> pd.Series:
    values = pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return pd.Series(np.asarray(values), text.index, name=text.name)


def _refuse(name: str, text: pd.Series, is_bad: pd.Series, expected: str) -> None:
    if is_bad.any():
        rows = first_few(f"{row} ({cell[:30]!r})" for row, cell in text[is_bad].items())
        raise ValueError(f"Column {name!r} should hold {expected}, but see rows {rows}.")
