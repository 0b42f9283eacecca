"""A series' times, from a column of a file."""

import pandas as pd

from tubeloss.cli.roles import listed_names
from tubeloss.data.times import ISO_DATE
from tubeloss.files.dates import gappiness
from tubeloss.files.numbers import matches
from tubeloss.files.values import Reader


def time_columns(reader: Reader, name: str) -> list[str]:
    """Return the file's columns that make up the time: one, or several such as "year,month"."""
    return listed_names(name, reader.names)


def times_in(reader: Reader, name: str, after: pd.Series | None = None) -> pd.Series:
    """Where days and months could be swapped, take the reading that gives a regular series."""
    name, *further = time_columns(reader, name)
    if further:
        parts = {part: reader.numbers(part) for part in [name, *further]}
        return pd.to_datetime(pd.DataFrame({"day": 1, **parts}))
    cells = reader.cells.series(name)
    if len(cells) == 0:
        raise ValueError("The table has a header but no rows.")
    if not reader.cells.is_text(name):
        return cells
    text, has_format = cells.str.strip(), reader.conventions.given_date_format is not None
    if not has_format and matches(text, r"-?\d+(\.0*)?").mean() > 0.5:
        return reader.numbers(name)
    if not has_format and matches(text, ISO_DATE.pattern).all():
        return text.astype(object)  # The forecaster parses these itself, with their offsets.

    earlier = [] if after is None else [pd.to_datetime(after)]
    return reader.dates(name, cost=lambda reading: gappiness(pd.concat([*earlier, reading])))
