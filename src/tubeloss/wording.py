"""Numbers and cells as people read them."""

from typing import Any

import numpy as np
import pandas as pd

_LONGEST_TEXT = 60


def amount(value: float) -> str:
    """Show about four significant digits, without an exponent for large values."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def percent(level: float) -> str:
    return f"{level * 100:g}%"


def shown(value: Any) -> str:
    """Show any cell briefly."""
    if np.ndim(value) == 0 and pd.isna(value):
        return ""
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    if isinstance(value, float | np.floating):
        number = float(value)
        could_be_a_year = abs(number) < 1e4 and number.is_integer()
        return str(int(number)) if could_be_a_year else amount(number)
    return shortened(str(value), _LONGEST_TEXT)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
