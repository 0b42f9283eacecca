"""Numbers as people type them: with either decimal mark, thousands separators and units."""

import numpy as np
import pandas as pd
import pyarrow as pa

NO_NUMBER = ["none", "na", "-", "--", "?", "."]
_UNITS = "^[$€£¥] ?|[ \u00a0]?[$€£¥%]$"
_SPACES = " '\u00a0\u202f\u2019"


def number_pattern(decimal: str) -> str:
    separator = "," if decimal == "." else "."
    grouped = rf"[1-9]\d{{0,2}}(?:[{separator}{_SPACES}]\d{{3}})+"
    return rf"[-+]?(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"


def matches(text: pd.Series, pattern: str) -> pd.Series:
    return text.str.fullmatch(f"(?:{pattern})").fillna(False).astype(bool)


def bare(text: pd.Series) -> pd.Series:
    """Drop currency and percent signs, and write every minus sign as a hyphen."""
    signed = text.str.replace("\u2212", "-")
    # Accountants put negative amounts in brackets.
    signed = signed.mask(matches(signed, r"\(.*\)"), "-" + signed.str.slice(1, -1))
    return signed.str.replace("^-[$€£¥] ?", "-", regex=True).str.replace(_UNITS, "", regex=True)


def plain_floats(text: pd.Series) -> pd.Series | None:
    """Return the numbers if every cell is one as programs write them. This is the quick way."""
    cells = pa.array(text)
    try:
        cells[:64].cast(pa.float64())  # A failure is slow, and most show at once.
        values = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return pd.Series(np.asarray(values), text.index, name=text.name, copy=False)


def typed_floats(text: pd.Series, decimal: str) -> tuple[pd.Series, pd.Series]:
    """Return the numbers, and which cells are filled with something else."""
    stripped = bare(text.mask(text.str.lower().isin(NO_NUMBER)))
    is_number = matches(stripped, f"{number_pattern(decimal)}|-?inf")
    separators = f"[{_SPACES}{',' if decimal == '.' else '.'}]"
    digits = stripped.where(is_number).str.replace(separators, "", regex=True)
    values = plain_floats(digits.str.replace(",", "."))
    assert values is not None
    return values, stripped.notna() & ~is_number


def decimal_evidence(text: pd.Series) -> tuple[int, int, pd.Series]:
    """Count the cells that are numbers only with a point, and only with a comma.

    The cells that are numbers with either, such as 1.234, come third.
    """
    text = bare(text[text.str.contains("[.,]").fillna(False).astype(bool)].str.strip())
    point, comma = (matches(text, number_pattern(mark)) for mark in ".,")
    return int((point & ~comma).sum()), int((comma & ~point).sum()), text[point & comma]
