"""A Parquet file, or a folder of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tubeloss.files.cells import Cells, check_width, column_names

_BATCH_CELLS = 1_000_000
_SPAN_CELLS = 5_000_000


class Span(NamedTuple):
    file: str
    row_groups: list[int]
    before: int
    rows: int


class Parquet:
    delimiter = None

    def __init__(self, path: Path, label: str) -> None:
        self.label, path = label, path.absolute()  # Workers have other working folders.
        with self._reading():
            self.files = _files(path) if path.is_dir() else {str(path): {}}
            if not self.files:
                raise FileNotFoundError("it holds no Parquet files")
            schemas = [_schema(file, keys) for file, keys in self.files.items()]
            self.schema = pa.unify_schemas(schemas, promote_options="permissive")
            index = (self.schema.pandas_metadata or {}).get("index_columns", [])
        check_width(label, len(self.schema))
        # pandas keeps a plain index out of the columns; it counts as one only if it has a name.
        ranges = [entry for entry in index if isinstance(entry, dict) and entry["name"]]
        self._range = ranges[0] if ranges and path.is_file() else None
        self._stored = [name for name in self.schema.names if not name.startswith("__index_level_")]
        self.headers = ([str(self._range["name"])] if self._range else []) + self._stored
        self.names = column_names(label, self.headers)

    def batches(self) -> Iterator[Cells]:
        count = 0
        with self._reading():
            for file in self.files:
                for table in self._tables(file):
                    yield self._cells(table, count)
                    count += len(table)
        if count == 0:
            yield self._cells(self.schema.empty_table(), 0)

    def spans(self) -> list[Span]:
        """Divide the rows into runs of row groups, each a good size for one task."""
        spans: list[Span] = []
        with self._reading():
            for file in self.files:
                metadata = pq.read_metadata(file)
                for group in range(metadata.num_row_groups):
                    rows, last = (
                        metadata.row_group(group).num_rows,
                        (spans or [Span("", [], 0, 0)])[-1],
                    )
                    if last.file == file and (last.rows + rows) * len(self.schema) <= _SPAN_CELLS:
                        spans[-1] = Span(
                            file, [*last.row_groups, group], last.before, last.rows + rows
                        )
                    elif rows:
                        spans.append(Span(file, [group], last.before + last.rows, rows))
        return spans

    def read(self, span: Span) -> Cells:
        with self._reading():
            return self._cells(
                pa.concat_tables(self._tables(span.file, span.row_groups)), span.before
            )

    def _tables(self, file: str, row_groups: list[int] | None = None) -> Iterator[pa.Table]:
        size = 1 + _BATCH_CELLS // max(len(self.schema), 1)
        with pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False) as source:
            for batch in source.iter_batches(size, row_groups, use_threads=False):
                table = pa.Table.from_batches([batch])
                table.validate(full=True)
                for field in self.schema:
                    if batch.schema.get_field_index(field.name) < 0:
                        value = pa.scalar(self.files[file].get(field.name), field.type)
                        table = table.append_column(field.name, pa.repeat(value, len(table)))
                yield table.select(self.schema.names).cast(self.schema)

    def _cells(self, table: pa.Table, before: int) -> Cells:
        columns = table.select(self._stored).columns
        if self._range:
            places = np.arange(before, before + len(table))
            columns.insert(0, self._range["start"] + self._range["step"] * places)
        rows = pd.RangeIndex(before + 1, before + 1 + len(table))
        return Cells(pa.table(columns, names=self.names), rows, self.headers)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, LookupError) as error:
            raise ValueError(f"{self.label} is not readable as Parquet ({error}).") from error


def _files(folder: Path) -> dict[str, dict[str, object]]:
    """Return each file with the columns that its path spells out, as in year=2024/part.parquet."""
    import pyarrow.dataset as ds

    dataset = ds.dataset(folder, format="parquet", partitioning="hive")
    parts = sorted(dataset.get_fragments(), key=lambda part: (len(part.path), part.path))
    return {part.path: ds.get_partition_keys(part.partition_expression) for part in parts}


def _schema(file: str, keys: dict[str, object]) -> pa.Schema:
    schema = pq.read_schema(file)
    for name, value in keys.items():
        if name not in schema.names:
            schema = schema.append(pa.field(name, pa.scalar(value).type))
    return schema
