"""Turn a file's text cells into numbers, dates and categories."""

import warnings
from dataclasses import dataclass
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

    def infer(self, name: str) -> pd.Series:
        """Return a training column as what most of its cells are."""
        if self.cells.delimiter is None:
            return self.cells.frame[name]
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
            return self.cells.frame[name]
        if column.kind == "category":
            return self.labels(name, column.levels)
        return {"number": self.numbers, "date": self.dates}.get(column.kind, self._text)(name)

    def numbers(self, name: str) -> pd.Series:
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
        is_number = bare.str.fullmatch(_number_pattern(self._decimal) + "|-?inf")
        _refuse(name, text, bare.notna() & ~is_number.fillna(False), "numbers")
        digits = bare.str.replace(
            f"[{_SPACES}{',' if self._decimal == '.' else '.'}]", "", regex=True
        )
        return _as_floats(digits.str.replace(",", "."))

    def dates(self, name: str) -> pd.Series:
        text = self._text(name)
        present = text.dropna()
        formats = self._date_formats(present.iloc[0]) if len(present) else ["ISO8601"]
        readings = [
            pd.to_datetime(text, format=form, errors="coerce", utc=True) for form in formats
        ]
        best, *others = sorted(readings, key=lambda dates: -dates.count())
        _refuse(name, text, text.notna() & best.isna(), "dates (see --date-format)")
        if any(other.count() == best.count() and not other.equals(best) for other in others):
            raise ValueError(
                f"The dates in column {name!r} can be read day first or month first. "
                f"Choose with --date-format '{formats[0]}' or '{formats[1]}'."
            )
        return best.dt.tz_localize(None)

    def labels(self, name: str, known: list[str]) -> pd.Series:
        """Spell each label as the model knows it, or else as the file most often does."""
        text = self.cells.frame[name]
        typed = list(text.value_counts().index)
        spelling = {fold(label): label.strip() for label in reversed(typed)}
        spelling |= {fold(label): label for label in reversed(known)}
        meaning = {
            label: None if label.strip() in _MISSING else spelling[fold(label)] for label in typed
        }
        return text.astype(object).map(meaning | {label: label for label in known})

    def _text(self, name: str) -> pd.Series:
        text = self.cells.frame[name].str.strip()
        return text.mask(text.isin(_MISSING))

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
    signed = text.str.replace("\u2212", "-").str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    return signed.str.replace("^-[$€£¥] ?", "-", regex=True).str.replace(_UNITS, "", regex=True)


def _as_floats(text: pd.Series) -> pd.Series:
    values = pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return pd.Series(np.asarray(values), text.index, name=text.name)


def _refuse(name: str, text: pd.Series, is_bad: pd.Series, expected: str) -> None:
    if is_bad.any():
        rows = first_few(f"{row} ({cell[:30]!r})" for row, cell in text[is_bad].items())
        raise ValueError(f"Column {name!r} should hold {expected}, but see rows {rows}.")
