"""Where a wide sheet has its times: in a column, in the header, or partly in each."""

from contextlib import suppress

import pandas as pd

from tubeloss.cli.options import Layout
from tubeloss.cli.times import time_columns
from tubeloss.data.date_parts import unit_in_name
from tubeloss.files.date_columns import is_named_as_time
from tubeloss.files.dates import like_a_period
from tubeloss.files.values import Reader
from tubeloss.maths.checks import Mask

_NUMBERED = r"^(\D*)(\d+)$"
_YEAR_OR_QUARTER = r"(?i)(FY ?)?(19|20)\d\d|.*(Q[1-4]|[1-4]Q).*"
_FEWEST_PERIODS, _EVIDENCE_ROWS = 3, 50


def hint(reader: Reader, layout: Layout) -> str:
    """Return a sentence that suggests --wide, if the table looks as if it needs that."""
    if column_of_years(reader, layout) or len(period_headers(reader, True)) >= _FEWEST_PERIODS:
        return " It seems to have a column for each period: add --wide."
    if (time := column_of_times(reader, layout)) and len(reader.names) > 2:
        times = reader.cells.table.select(time_columns(reader, time)).to_pandas()
        return " If it has a column for each series, add --wide." * (not times.duplicated().any())
    return ""


def column_of_times(reader: Reader, layout: Layout) -> str | None:
    """Return the column that --time names, or else the first that plainly holds times."""
    with suppress(ValueError):  # With periods in the header, --time is a name to write.
        if layout.time:
            return ",".join(time_columns(reader, layout.time))
    periods = period_headers(reader, may_count_steps=False)
    if len(periods) > len(reader.names) / 2 and not periods.str.isdigit().all():
        return None
    for name in reader.names:
        cells = printed(reader, name).dropna()[:_EVIDENCE_ROWS]
        # Item numbers such as 2001 look like years, so digits need a name that says so.
        is_named = is_named_as_time(name) or unit_in_name(name) == "year"
        is_plain = is_named or not _are_numbers(cells) or reader.holds_times(name)
        if is_plain and name not in layout.ids and like_a_period(cells).mean() > 0.5:
            return name
    return None


def period_headers(reader: Reader, may_count_steps: bool) -> pd.Series:
    """Return the text of each header that names a period, by its column's name."""
    # R puts an X before a header that begins with a digit.
    text = pd.Series(reader.names, reader.names).str.replace(r"^X(?=\d)", "", regex=True)
    readings = [text, _without_shared(text, r"^([^\W\d_]+[ _])"), _without_shared(text, r"( \D+)$")]
    periods = max((each[like_a_period(each)] for each in readings), key=len)
    is_coarse = periods.str.fullmatch(_YEAR_OR_QUARTER)
    if is_coarse.mean() < 0.5:  # Subtotals stand among the months.
        periods = periods[~is_coarse]
    if not may_count_steps:
        return periods
    prefixes, numbers = (cells for _, cells in text.str.extract(_NUMBERED).items())
    steps = numbers[prefixes.isin(prefixes.mode()[:1]) & ~text.str.startswith("Unnamed")]
    return steps if len(steps) > len(periods) and not periods.str.isdigit().any() else periods


def _without_shared(text: pd.Series, pattern: str) -> pd.Series:
    """Take the commonest word off the headers that have it, as the Sales of "Sales Jan-23"."""
    words = text.str.extract(pattern)[0]
    return text[words.isin(words.mode()[:1])].str.replace(pattern, "", regex=True)


def column_of_years(reader: Reader, layout: Layout) -> str | None:
    """Return the column of years, if the header has their months or quarters."""
    if len(parts_of_a_year(reader)) < _FEWEST_PERIODS:
        return None
    named = [name for name in reader.names if unit_in_name(name) == "year" or name == layout.time]
    for name in named or [name for name in reader.names[:1] if name.startswith("Unnamed")]:
        if printed(reader, name).str.fullmatch(r"(19|20)\d\d").mean() > 0.5:
            return name
    return None


def parts_of_a_year(reader: Reader) -> pd.Series:
    """Return the headers such as Jan or Q1, by their columns' names."""
    text = pd.Series(reader.names, reader.names)
    text = text[text.str.match(r"[^\W\d]") & (text.map(unit_in_name) != "year")]
    return text[like_a_period(text + " 2020") & ~like_a_period(text)]


def naming_columns(reader: Reader, leading: list[str], is_filled: Mask) -> list[str]:
    """Return as many of the first columns as it takes to tell the rows apart."""
    cells = pd.DataFrame({name: reader.verbatim(name) for name in leading}, reader.cells.rows)
    # Row numbers, as pandas and R write them, would be other ones in the next export.
    if (
        len(leading) > 1
        and leading[0].startswith("Unnamed")
        and _are_numbers(printed(reader, leading[0]))
    ):
        leading = leading[1:]
    for count in range(1, len(leading) + 1):
        if not cells.loc[is_filled, leading[:count]].duplicated().any():
            return leading[:count]
    if not leading and is_filled.sum() > 1:
        raise ValueError("No column before the periods names the series. Choose one with --id.")
    return leading


def _are_numbers(cells: pd.Series) -> bool:
    return bool(cells.str.fullmatch(r"-?\d+([.,]\d+)?").all())


def printed(reader: Reader, name: str) -> pd.Series:
    return reader.cells.printed(name).to_pandas().astype("string")
