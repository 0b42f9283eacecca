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
from tubeloss.cli.wide_layout import (
    column_of_times,
    column_of_years,
    naming_columns,
    parts_of_a_year,
    period_headers,
    printed,
)
from tubeloss.files.cells import Cells
from tubeloss.files.dates import like_a_period
from tubeloss.files.values import Reader, check_no_missing_code
from tubeloss.maths.checks import Floats, first_few

_HEADER = "the header"


def long_table(
    reader: Reader, layout: Layout, after: pd.Series | None
) -> tuple[pd.DataFrame, Layout]:
    """Return the id, time and target of each filled cell, by its row's number, and their names."""
    years = column_of_years(reader, layout)
    if not years and (time := column_of_times(reader, layout)):
        table, layout = _by_series(reader, layout._replace(time=time), after)
    else:
        table, layout = _by_period(reader, layout, years, after)
    check_no_missing_code(table[layout.target], reader.conventions)
    # As in a pivot table, an empty cell stands for an absent row, whose meaning --missing gives.
    return table.dropna(subset=layout.target), layout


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
    last_time = printed(reader, taken[0]).iloc[-1:].fillna("")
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
    reader: Reader, layout: Layout, years: str | None, after: pd.Series | None
) -> tuple[pd.DataFrame, Layout]:
    periods = parts_of_a_year(reader) if years else period_headers(reader, bool(layout.ids))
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
    if years:  # The year comes first, so that it helps to tell the rows apart.
        leading = list(dict.fromkeys([years, *leading]))
    ids = list(map(reader.find, layout.ids)) or naming_columns(reader, leading, is_filled)
    ids, time = [name for name in ids if name != years], layout.time != years and layout.time
    layout = layout._replace(ids=ids, time=time or "ds", target=layout.target or "y")
    taken = [*periods.index, years, *ids, *map(reader.find, layout.static)]
    _note_unused([name for name in reader.names if name not in taken])
    rows, headers = reader.cells.rows.repeat(len(periods)), np.tile(periods, len(values))
    if years:
        headers = headers + " " + printed(reader, years).fillna("").to_numpy().repeat(len(periods))
    codes, distinct = pd.factorize(headers)
    times = times_in(_Header.reader(distinct, reader), _HEADER, after)
    columns: dict[str | None, Any] = {
        **{name: reader.verbatim(name).repeat(len(periods)).array for name in ids},
        layout.time_col: times.array.take(codes),
        layout.target: values.ravel(),
    }
    return pd.DataFrame(columns, rows), layout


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
    def reader(cls, periods: np.ndarray, sheet: Reader) -> Reader:
        column = pa.table({_HEADER: pa.array(periods.tolist(), pa.string())})
        cells = Cells(column, pd.Index([sheet.cells.rows[0] - 1] * len(periods)), [_HEADER])
        table = cls([_HEADER], [_HEADER], sheet.conventions.table.delimiter, cells)
        return Reader(cells, replace(sheet.conventions, table=table))

    def batches(self) -> Iterator[Cells]:
        yield self.cells
