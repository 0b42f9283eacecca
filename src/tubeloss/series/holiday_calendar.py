"""The dates and names of holidays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.data.inputs import as_frame, is_table
from tubeloss.data.schema import require_columns
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.series.cells import as_times
from tubeloss.storage.records import require, stored

# A country's dates are stored this far ahead, so that a saved model never changes with the package.
_YEARS_AHEAD = 50
# Further from any holiday than this, a day is an ordinary one.
_NEAR_DAYS = 7


def day_numbers(times: pd.Index) -> Ints:
    """Count local days from 1970."""
    return times.tz_localize(None).to_numpy().astype("datetime64[D]").astype(int)


def is_weekend(days: Ints) -> Mask:
    return (days + 3) % 7 >= 5  # Day 0 was a Thursday.


@stored("holidays")
@dataclass(frozen=True)
class Holidays:
    """Sorted day numbers, and the place of each day's holiday among the ``names``."""

    days: Ints
    codes: Ints
    names: list[str]

    @classmethod
    def read(cls, given: Any, times: pd.Index) -> "Holidays":
        """``given`` is the ``holidays`` argument, and ``times`` the history's first and last."""
        if given is None:
            return cls(np.empty(0, int), np.empty(0, int), [])
        if not isinstance(times, pd.DatetimeIndex):
            raise ValueError("holidays needs dates, and the times are whole numbers.")
        years = range(times[0].year - 1, times[-1].year + _YEARS_AHEAD)
        table = _of_country(given, years) if isinstance(given, str) else holiday_table(given)
        days = day_numbers(pd.DatetimeIndex(table["ds"]))
        order = np.argsort(days, kind="stable")
        codes, names = pd.factorize(table["holiday"], sort=True)
        return cls(days[order], codes[order], list(names))

    def check(self) -> None:
        is_named = ((self.codes >= 0) & (self.codes < len(self.names))).all()
        require(self.days.shape == self.codes.shape and is_named, "a list of holidays")

    def falls_on(self, times: pd.Index, days_each: int = 1) -> Mask:
        """Say which times have a holiday on their day, or in the days that begin with it."""
        days = day_numbers(times)
        return np.searchsorted(self.days, days + days_each) > np.searchsorted(self.days, days)

    def nearest(self, days: Ints) -> Floats:
        """Return the code of each day's nearest holiday and the days since it, or NaN if far."""
        after = np.searchsorted(self.days, days).clip(max=len(self.days) - 1)
        before = np.maximum(after - 1, 0)
        index = np.where(days - self.days[before] <= self.days[after] - days, before, after)
        result = np.stack([self.codes[index], days - self.days[index]], axis=-1).astype(np.float32)
        result[np.abs(result[..., 1]) > _NEAR_DAYS] = np.nan
        return result


def holiday_table(given: Any) -> pd.DataFrame:
    """Check a user's own holidays, and return their dates and names as text."""
    if not ("ds" in list(given) if isinstance(given, dict) else is_table(given)):
        raise ValueError(
            "holidays must be a code such as 'US' or 'DE-BY', or a data frame with the columns "
            f"ds and holiday; got {given!r}."
        )
    table = as_frame(pd.DataFrame(given) if isinstance(given, dict) else given)
    require_columns(["ds", "holiday"], table.columns)
    times = as_times(table["ds"])
    if not isinstance(times, pd.DatetimeIndex) or table["holiday"].isna().any():
        raise ValueError("Each row of holidays must have a date in ds and a name in holiday.")
    names = table["holiday"].astype(str).to_numpy()
    return pd.DataFrame({"ds": times.strftime("%Y-%m-%d"), "holiday": names})


def _of_country(code: str, years: range) -> pd.DataFrame:
    import holidays

    country, _, region = code.upper().partition("-")
    try:
        # The names must not depend on the machine's language.
        found = holidays.country_holidays(country, region or None, years, language="en_US")
    except NotImplementedError as error:
        raise ValueError(
            f"holidays must be a country's ISO code, with a region if you like, such as 'US' or "
            f"'DE-BY'; got {code!r} ({error})."
        ) from error
    # Future dates of a lunar holiday are marked as estimates, and are still the same holiday.
    rows = [
        (day, name.replace(" (estimated)", "").replace(", estimated", ""))
        for day in found
        for name in found.get_list(day)
    ]
    return pd.DataFrame(rows, columns=["ds", "holiday"])
