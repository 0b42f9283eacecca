"""Sheets with a column for each period, or for each series, as long tables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tubeloss.cli.options import Layout
from tubeloss.cli.terminal import note
from tubeloss.cli.times import time_columns, times_in
from tubeloss.files.cells import Cells
from tubeloss.files.dates import like_a_period
from tubeloss.files.values import Reader, check_no_missing_code
from tubeloss.maths.checks import Floats, first_few

_NUMBERED = r"^(\D*)(\d+)$"
_FEWEST_PERIODS, _EVIDENCE_ROWS = 3, 50
_HEADER = "the header"


def long_table(
    reader: Reader, layout: Layout, after: pd.Series | None
) -> tuple[pd.DataFrame, Layout]:
    """Return the id, time and target of each filled cell, by its row's number, and their names."""
    if time := _column_of_times(reader, layout):
        table, layout = _by_series(reader, layout._replace(time=time), after)
    else:
        table, layout = _by_period(reader, layout, after)
    check_no_missing_code(table[layout.target], reader.conventions)
    # As in a pivot table, an empty cell stands for an absent row, whose meaning --missing gives.
    return table.dropna(subset=layout.target), layout


def hint(reader: Reader, layout: Layout) -> str:
    """Return a sentence that suggests --wide, if the table looks as if it needs that."""
    if len(_period_headers(reader, may_count_steps=True)) >= _FEWEST_PERIODS:
        return " It seems to have a column for each period: add --wide."
    time = _column_of_times(reader, layout)
    if (
        time
        and not reader.cells.table.select(time_columns(reader, time)).to_pandas().duplicated().any()
    ):
        return " If it has a column for each series, add --wide." * (len(reader.names) > 2)
    return ""


def _column_of_times(reader: Reader, layout: Layout) -> str | None:
    """Return the column that --time names, or else the first that plainly holds times."""
    if layout.time and (names := _if_found(reader, layout.time)):
        return ",".join(names)
    periods = _period_headers(reader, may_count_steps=False)
    has_periods = len(periods) > len(reader.names) / 2
    if has_periods and not periods.str.isdigit().all():
        return None
    # Item numbers such as 2001 look like years, in the header as in a column.
    for name in reader.names:
        cells = _printed(reader, name).dropna()[:_EVIDENCE_ROWS]
        may_be_digits = name == reader.names[0] and not has_periods
        if (may_be_digits or not _are_numbers(cells)) and like_a_period(cells).mean() > 0.5:
            return name
    return None


def _if_found(reader: Reader, time: str) -> list[str]:
    try:
        return time_columns(reader, time)
    except ValueError:
        return []


def _by_series(
    reader: Reader, layout: Layout, after: pd.Series | None
) -> tuple[pd.DataFrame, Layout]:
    assert layout.time
    if len(layout.ids) > 1 or layout.static:
        raise ValueError(
            "With a column for each series, there are no --static or further --id columns."
        )
    taken = time_columns(reader, layout.time)
    others = [name for name in reader.names if name not in taken]
    series = {name: values for name in others if (values := _if_numbers(reader, name)) is not None}
    if not (names := list(series)):
        raise ValueError(f"--wide finds no columns of numbers beside {layout.time!r}.")
    _note_unused([name for name in others if name not in names])
    values = np.column_stack(list(series.values()))
    last_time = _printed(reader, taken[0]).iloc[-1:].fillna("")
    if _ends_with_total(values) and not like_a_period(last_time).any():
        note(f"Left out row {reader.cells.rows[-1]}, which is the total of the others.")
        reader, values = replace(reader, cells=reader.cells.without_last_row()), values[:-1]
    if _ends_with_total(values.T):
        note(f"Left out column {names[-1]!r}, which is the total of the others.")
        names, values = names[:-1], values[:, :-1]
    layout = layout._replace(ids=layout.ids or ["unique_id"], target=layout.target or "y")
    times = times_in(reader, str(layout.time), after)
    columns = {
        layout.ids[0]: pd.Categorical.from_codes(np.tile(range(len(names)), len(times)), names),
        layout.time_col: times.repeat(len(names)),
        layout.target: values.ravel(),
    }
    return pd.DataFrame(columns), layout


def _by_period(
    reader: Reader, layout: Layout, after: pd.Series | None
) -> tuple[pd.DataFrame, Layout]:
    periods = _period_headers(reader, may_count_steps=bool(layout.ids))
    periods = periods.drop([reader.find(name) for name in layout.ids], errors="ignore")
    if periods.empty:
        raise ValueError(
            "--wide finds no periods in the header, and no column of times. Name the column of "
            "times with --time or, if the headers are step numbers, that of the series with --id."
        )
    values = np.column_stack([_numbers(reader, name) for name in periods.index])
    if _ends_with_total(values):
        note(f"Left out row {reader.cells.rows[-1]}, which is the total of the others.")
        reader, values = replace(reader, cells=reader.cells.without_last_row()), values[:-1]
    is_filled = np.asarray(~np.isnan(values).all(axis=1))
    leading = reader.names[: reader.names.index(periods.index[0])]
    ids = list(map(reader.find, layout.ids)) or _naming_columns(reader, leading, is_filled)
    layout = layout._replace(ids=ids, time=layout.time or "ds", target=layout.target or "y")
    taken = [*periods.index, *ids, *map(reader.find, layout.static)]
    _note_unused([name for name in reader.names if name not in taken])
    times = times_in(_Header.reader(periods, reader), _HEADER, after)
    columns: dict[str | None, Any] = {
        **{name: reader.verbatim(name).repeat(len(times)).array for name in ids},
        layout.time_col: times.iloc[np.tile(range(len(times)), len(values))].array,
        layout.target: values.ravel(),
    }
    return pd.DataFrame(columns, reader.cells.rows.repeat(len(times))), layout


def _period_headers(reader: Reader, may_count_steps: bool) -> pd.Series:
    """Return the text of each header that names a period, by its column's name."""
    # R puts an X before a header that begins with a digit.
    text = pd.Series(reader.names, reader.names).str.replace(r"^X(?=\d)", "", regex=True)
    periods = text[like_a_period(text)]
    if not may_count_steps:
        return periods
    prefixes, numbers = (cells for _, cells in text.str.extract(_NUMBERED).items())
    steps = numbers[prefixes.isin(prefixes.mode()[:1]) & ~text.str.startswith("Unnamed")]
    return steps if len(steps) > len(periods) else periods


def _naming_columns(reader: Reader, leading: list[str], is_filled: np.ndarray) -> list[str]:
    """Return as many of the first columns as it takes to tell the rows apart."""
    cells = pd.DataFrame({name: reader.verbatim(name) for name in leading}, reader.cells.rows)
    # Row numbers, as pandas and R write them, would be other ones in the next export.
    if (
        len(leading) > 1
        and leading[0].startswith("Unnamed")
        and _are_numbers(_printed(reader, leading[0]))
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


def _printed(reader: Reader, name: str) -> pd.Series:
    return reader.cells.printed(name).to_pandas().astype("string")


def _numbers(reader: Reader, name: str) -> Floats:
    return reader.numbers(name).to_numpy(float, na_value=np.nan)


def _if_numbers(reader: Reader, name: str) -> Floats | None:
    """Return None for a column of notes. Stray text among numbers is an error."""
    try:
        return _numbers(reader, name)
    except ValueError:
        reader.infer(name)
        return None


def _ends_with_total(values: Floats) -> bool:
    """Say whether the last row is the sum of several others, in every column."""
    last, others = np.nan_to_num(values[-1]), np.nan_to_num(values[:-1])
    is_telling = ((others != 0).sum(axis=0) > 1).any()
    return bool(is_telling and np.allclose(last, others.sum(axis=0), rtol=1e-3, atol=0))


def _note_unused(names: list[str]) -> None:
    if names:
        note(f"Columns that are not used: {first_few(names, 10)}.")


@dataclass
class _Header:
    """The periods in a header as a table of one column, to be read as any other times are."""

    names: list[str]
    headers: list[str]
    delimiter: str | None
    cells: Cells

    @classmethod
    def reader(cls, periods: pd.Series, sheet: Reader) -> Reader:
        column = pa.table({_HEADER: pa.array(periods.tolist(), pa.string())})
        cells = Cells(column, pd.Index([sheet.cells.rows[0] - 1] * len(periods)), [_HEADER])
        table = cls([_HEADER], [_HEADER], sheet.conventions.table.delimiter, cells)
        return Reader(cells, replace(sheet.conventions, table=table))

    def batches(self) -> Iterator[Cells]:
        yield self.cells
