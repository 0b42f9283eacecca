"""From a command's files to the long tables that a forecaster takes."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from tubeloss.cli import wide
from tubeloss.cli.inputs import whole_table, without_total
from tubeloss.cli.options import Layout
from tubeloss.cli.roles import listed_names
from tubeloss.cli.source import Source
from tubeloss.cli.times import time_columns, times_in
from tubeloss.cli.wide_layout import hint
from tubeloss.data.schema import Schema
from tubeloss.files.dates import like_a_period
from tubeloss.files.numbers import matches
from tubeloss.files.values import Reader
from tubeloss.series.columns import Columns, columns_known_ahead


def read_first_tables(
    forecaster: Any, layout: Layout, reader: Reader, future: Reader | None
) -> tuple[pd.DataFrame, pd.DataFrame | None, Layout]:
    """Read the history and its future features, and give the forecaster their columns' names."""
    table, layout = _series(reader, layout, None)
    static = list(map(reader.find, layout.static))
    id_col = layout.ids if len(layout.ids) > 1 else (layout.ids or ["unique_id"])[0]
    known = [] if layout.is_wide else _known_ahead(table, layout, id_col, static, reader, future)
    for name in static:
        table[name] = table[name] if name in layout.ids else _static(reader, name)
    for name in known:
        table[name] = reader.infer(name)
    forecaster.set_params(
        id_col=id_col,
        time_col=layout.time_col,
        target_col=layout.target,
        future_features=known,
        static_features=static,
    )
    if future is None:
        return table, None, layout
    schema = Schema.infer(table[known], True)
    return table, _future(future, layout, schema, table[layout.time_col]), layout


def read_later_table(model: Any, source: Source, target: str | None, is_wide: bool) -> pd.DataFrame:
    """Read an export for a saved forecaster, in the layout of its first one."""
    held = model.fitted_.table
    with whole_table(source, model) as reader:
        layout = _layout_of(model, reader)._replace(target=target or model.target_col)
        is_long = _has(reader, str(layout.target))
        was_wide = model.file_conventions_.get("is_wide", False)
        layout = layout._replace(is_wide=is_wide or (was_wide and not is_long))
        table, found = _series(reader, layout, _times_of(model))
        names = [found.time_col, found.target, *found.ids]
        own = [model.time_col, model.target_col, *held.columns.ids]
        table = table.rename(columns=dict(zip(names, own, strict=False)))
        # Only a new series needs its static columns.
        static = [name for name in held.columns.static if _has(reader, name)]
        for name in static:
            table[name] = table[name] if name in table else _static(reader, reader.find(name))
        for column in held.future_schema.columns if held.future_schema else []:
            table[column.name] = reader.like(column)
    return table


def read_later_future(model: Any, source: Source) -> pd.DataFrame:
    if (schema := model.fitted_.table.future_schema) is None:
        raise ValueError(
            f"This forecaster has no features that are known in advance, so it needs no "
            f"{source.label}. To give it new values, run `tubeloss update`."
        )
    with whole_table(source, model) as reader:
        return _future(reader, _layout_of(model, reader), schema, _times_of(model))


def read_holidays(forecaster: Any, source: Source) -> None:
    if path := holiday_file(forecaster):
        with whole_table(source.beside(path)) as listed:
            times, names = listed.dates(listed.find("ds")), listed.verbatim(listed.find("holiday"))
        forecaster.set_params(holidays=pd.DataFrame({"ds": times, "holiday": names}))


def holiday_file(forecaster: Any) -> Path | None:
    """No country's code has a dot in it."""
    return Path(forecaster.holidays) if "." in (forecaster.holidays or "") else None


def resolved(layout: Layout, names: list[str]) -> Layout:
    """Name the id columns as the table does. Without --id, that is its unique_id, if any."""
    ids = [name for entry in layout.ids for name in listed_names(entry, names)]
    return layout._replace(ids=list(dict.fromkeys(ids)) or ["unique_id"] * ("unique_id" in names))


def _series(reader: Reader, layout: Layout, after: pd.Series | None) -> tuple[pd.DataFrame, Layout]:
    """Return the ids, times and targets by their rows' numbers, and the names of their columns."""
    if len(reader.cells) == 0:
        raise ValueError("The table has a header but no rows.")
    if layout.is_wide:
        with suppress(ValueError):  # With a column for each series, --id is a name to write.
            layout = resolved(layout, reader.names)
        return wide.long_table(reader, layout, after)
    try:
        if not (layout.time and layout.target):
            raise ValueError("Name the table's columns with --time and --target.")
        times, target = time_columns(reader, layout.time), reader.find(layout.target)
    except ValueError as error:
        raise ValueError(f"{error}{hint(reader, layout)}") from None
    layout = resolved(layout, reader.names)._replace(time=",".join(times), target=target)
    last_time = reader.cells.series(times[0]).iloc[-1:]
    if (
        last_time.hasnans
        or not (like_a_period(last_time) | last_time.astype(str).str.isdigit()).any()
    ):
        reader = without_total(reader, target)
    columns = {name: reader.verbatim(name) for name in layout.ids}
    columns[layout.time_col] = times_in(reader, ",".join(times), after)
    return pd.DataFrame(columns | {target: reader.target(target)}), layout


def _known_ahead(
    table: pd.DataFrame,
    layout: Layout,
    id_col: str | list[str],
    static: list[str],
    reader: Reader,
    future: Reader | None,
) -> list[str]:
    """Return the features: the --future file's columns, or those that the last rows fill."""
    taken = [*table, *time_columns(reader, str(layout.time)), *static]
    if future:
        known = [name for name in map(reader.find, future.names) if name not in taken]
        if not known:
            raise ValueError("The --future file has no columns besides the time and the series.")
        return known
    if not table[layout.target].hasnans:
        return []
    others = {name: reader.verbatim(name) for name in reader.names if name not in taken}
    roles = Columns(id_col, layout.time_col, str(layout.target), [], [], None, None, None)
    return columns_known_ahead(table.assign(**others), roles)


def _future(reader: Reader, layout: Layout, schema: Schema, after: pd.Series) -> pd.DataFrame:
    columns = {column.name: reader.like(column) for column in schema.columns}
    ids = {name: reader.verbatim(reader.find(name)) for name in layout.ids}
    return pd.DataFrame(
        columns | ids | {layout.time_col: times_in(reader, str(layout.time), after)}
    )


def _static(reader: Reader, name: str) -> pd.Series:
    """A total's group is written as it was typed: 007 is a label, and 7 is not 7.0."""
    values = reader.infer(name)
    if values.dtype.kind != "f":
        return values
    if reader.cells.is_text(name) and matches(reader.cells.series(name).dropna(), r"0\d+").any():
        return reader.labels(name, [])
    return values.convert_dtypes()


def _layout_of(model: Any, reader: Reader) -> Layout:
    held = model.fitted_.table
    time = model.file_conventions_.get("time", model.time_col)
    is_alone = len(held.ids) == 1 and not _has(reader, held.columns.ids[0])
    ids = held.columns.ids if held.has_ids and not is_alone else []
    return Layout(time, model.target_col, ids, [], False)


def _times_of(model: Any) -> pd.Series:
    return model.history_[model.time_col].drop_duplicates()


def _has(reader: Reader, name: str) -> bool:
    with suppress(ValueError):
        return bool(reader.find(name))
    return False
