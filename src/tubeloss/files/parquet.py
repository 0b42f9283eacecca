"""A Parquet file, or a folder of them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tubeloss.files.cells import Cells, check_width, column_names

_BATCH_CELLS = 1_000_000
_SPAN_CELLS = 5_000_000
# The names under which pandas and Dask store an index that has none.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# These keep deleted and outdated rows in their files, and only their logs tell which.
_TABLE_FORMATS = {
    "a Delta Lake": "_delta_log",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Hudi": ".hoodie",
}


class Span(NamedTuple):
    """Some row groups of one file. ``before`` counts the table's rows that come earlier."""

    file: str
    row_groups: list[int]
    before: int
    rows: int


class Parquet:
    delimiter = None

    def __init__(self, path: Path, label: str) -> None:
        self.label, path = label, path.absolute()  # Workers have other working folders.
        # For each file, the columns that it does not store: folder keys and a pandas RangeIndex.
        self.files = _folder_keys(path, _parts(path, label)) if path.is_dir() else {str(path): {}}
        with self._reading():
            self.schema = _common_schema([self._schema(file) for file in self.files])
        check_width(label, len(self.schema))
        self._stored, self.headers = _kept_columns(self.schema)
        self.names = column_names(label, self.headers)

    def batches(self) -> Iterator[Cells]:
        before = 0
        with self._reading():
            for file in self.files:
                for table in self._tables(file):
                    yield self._cells(table, before)
                    before += len(table)
        if before == 0:
            yield self._cells(self.schema.empty_table(), 0)

    def spans(self) -> list[Span]:
        """Divide the rows into runs of row groups, each a good size for one task."""
        spans: list[Span] = []
        with self._reading():
            for file in self.files:
                metadata = pq.read_metadata(file)
                for group in range(metadata.num_row_groups):
                    rows = metadata.row_group(group).num_rows
                    last = spans[-1] if spans else Span("", [], 0, 0)
                    if last.file == file and (last.rows + rows) * len(self.schema) <= _SPAN_CELLS:
                        groups = [*last.row_groups, group]
                        spans[-1] = Span(file, groups, last.before, last.rows + rows)
                    elif rows:
                        spans.append(Span(file, [group], last.before + last.rows, rows))
        return spans

    def read(self, span: Span) -> Cells:
        with self._reading():
            return self._cells(
                pa.concat_tables(self._tables(span.file, span.row_groups)), span.before
            )

    def _schema(self, file: str) -> pa.Schema:
        with _opened(file) as source:
            schema, rows = source.schema_arrow, source.metadata.num_rows
        for name, value in self.files[file].items():
            if name not in schema.names:
                schema = schema.append(pa.field(name, pa.scalar(value).type))
        for index in (schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, dict) and index["name"] and index["name"] not in schema.names:
                name, values = (
                    str(index["name"]),
                    range(index["start"], index["stop"], index["step"]),
                )
                if len(values) == rows:  # A part may carry the range of the frame it was cut from.
                    self.files[file][name] = values
                    schema = schema.insert(0, pa.field(name, pa.int64()))
        return schema

    def _tables(self, file: str, row_groups: list[int] | None = None) -> Iterator[pa.Table]:
        size = 1 + _BATCH_CELLS // max(len(self.schema), 1)
        with _opened(file) as source:
            earlier_groups = range(row_groups[0] if row_groups else 0)
            start = sum(source.metadata.row_group(group).num_rows for group in earlier_groups)
            for batch in source.iter_batches(size, row_groups, use_threads=False):
                table = pa.Table.from_batches([batch])
                table.validate(full=True)
                for field in self.schema:
                    if batch.schema.get_field_index(field.name) < 0:
                        value = self.files[file].get(field.name)
                        column = _unstored_column(value, field.type, start, len(table))
                        table = table.append_column(field.name, column)
                start += len(table)
                yield table.select(self.schema.names).cast(self.schema)

    def _cells(self, table: pa.Table, before: int) -> Cells:
        rows = pd.RangeIndex(before + 1, before + 1 + len(table))
        return Cells(pa.table(table.select(self._stored).columns, self.names), rows, self.headers)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, LookupError) as error:
            raise ValueError(f"{self.label} is not readable as Parquet ({error}).") from error


def _opened(file: str) -> pq.ParquetFile:
    # Until it has converted some of pandas' periods, Arrow reads them as plain integers.
    pa.array(pd.array([], "period[D]"))
    # Spark's INT96 times reach the year 9999, and nanoseconds only 2262.
    return pq.ParquetFile(
        file, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )


def _parts(folder: Path, label: str) -> list[Path]:
    """Return the files in order, without those such as _SUCCESS and .part-0.crc."""

    def holds_data(name: str) -> bool:
        return not name.startswith((".", "_")) or (name[0] == "_" and "=" in name)

    def refuse(error: OSError) -> None:
        raise error

    parts, folders = [], list(folder.resolve().parents)
    for parent, inner, files in os.walk(folder, onerror=refuse, followlinks=True):
        inner[:] = filter(holds_data, inner)
        folders.append(Path(parent))
        parts += [Path(parent, name) for name in files if holds_data(name)]
    for kind, log in _TABLE_FORMATS.items():
        if root := next((place for place in folders if any(place.glob(log))), None):
            raise ValueError(
                f"{root} is {kind} table, whose Parquet files may include deleted and outdated "
                "rows. Export its current rows to Parquet or CSV, and give tubeloss that."
            )
    if not parts:
        raise ValueError(f"{label} is a folder with no Parquet files.")
    return sorted(parts, key=lambda part: (len(str(part)), part))


def _folder_keys(folder: Path, parts: list[Path]) -> dict[str, dict[str, Any]]:
    """Return each file with the columns that its path spells out, as in year=2024/part.parquet."""
    files: dict[str, dict[str, Any]] = {}
    for part in parts:
        pairs = (
            name.split("=", 1) for name in part.parent.relative_to(folder).parts if "=" in name
        )
        files[str(part)] = {unquote(k): None if v == _NULL_KEY else unquote(v) for k, v in pairs}
    for name in {name for keys in files.values() for name in keys}:
        having = [keys for keys in files.values() if keys.get(name) is not None]
        if all(_PLAIN_INTEGER.fullmatch(keys[name]) for keys in having):  # Not zip=01234.
            for keys in having:
                keys[name] = int(keys[name])
    return files


def _common_schema(schemas: list[pa.Schema]) -> pa.Schema:
    """A column stays a dictionary only if it is one in every part."""
    plain = {
        field.name
        for schema in schemas
        for field in schema
        if not (pa.types.is_dictionary(field.type) or pa.types.is_null(field.type))
    }

    def common(field: pa.Field) -> pa.Field:
        if field.name in plain and pa.types.is_dictionary(field.type):
            field = field.with_type(field.type.value_type)
        return field.with_type(pa.large_string()) if field.type == pa.string_view() else field

    alike = [pa.schema(map(common, schema)) for schema in schemas]
    return pa.unify_schemas(alike, promote_options="permissive")


def _kept_columns(schema: pa.Schema) -> tuple[list[str], list[str]]:
    """Return the stored names and the headers of all columns but a counter of the rows.

    Any other unnamed index, such as one of dates, is called "index", as by ``reset_index``.
    """
    headers: dict[str, str] = {}
    for field in schema:
        if not _UNNAMED_INDEX.fullmatch(field.name):
            headers[field.name] = field.name
        elif not pa.types.is_integer(field.type):
            free = (f"level_{i - 1}" if i else "index" for i in count())
            taken = {*schema.names, *headers.values()}
            headers[field.name] = next(name for name in free if name not in taken)
    return list(headers), list(headers.values())


def _unstored_column(value: Any, kind: pa.DataType, start: int, length: int) -> pa.Array:
    if isinstance(value, range):
        return pa.array(value.start + value.step * np.arange(start, start + length))
    return pa.repeat(pa.scalar(value, kind), length)
