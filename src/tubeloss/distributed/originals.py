"""Undo Dask's conversion of every column of Python objects into text.

Decimals, durations, and booleans with blanks would otherwise be read as labels.
"""

from collections.abc import Iterator
from typing import Any

import dask.dataframe as dd
import pandas as pd

from tubeloss.data.columns import Column, Kind

_PARSED: tuple[Kind, ...] = ("number", "duration")


def original_kinds(frame: dd.DataFrame) -> dict[Any, Kind]:
    """Return the kind that each text column had where it entered Dask, if that was not text.

    Digits that were text from the start stay labels, as they do in the local fit.
    """
    # A column that the user has set since is what they made it.
    assigned = {key for step in _steps(frame, "Assign") for key in step.keys}
    wanted = {name for name in _text_columns(frame._meta) if name not in assigned}
    kinds = {}
    for source in _unconverted_sources(frame) if wanted else []:
        names = [name for name, dtype in source.dtypes.items() if name in wanted and dtype == "O"]
        for partition in source.to_delayed() if names else []:
            for name, cells in partition[names].compute().items():
                if cells.notna().any():
                    kinds[name] = Column.infer(str(name), cells).kind
            if not (names := [name for name in names if name not in kinds]):
                break
    return {name: kind for name, kind in kinds.items() if kind in _PARSED}


def restored(partition: pd.DataFrame, kinds: dict[Any, Kind]) -> pd.DataFrame:
    """Parse the text columns that ``kinds`` gives as numbers or durations."""
    partition = partition.copy(deep=False)
    for name in _text_columns(partition):
        if (kind := kinds.get(name, "text")) in _PARSED:
            text = partition[name].replace({"True": "1", "False": "0", "NaN": None})
            (values,) = Column(str(name), kind).measure(text)
            partition[name] = values if kind == "number" else pd.to_timedelta(values, "s")
    return partition


def _text_columns(frame: pd.DataFrame) -> list[Any]:
    return [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.StringDtype)]


def _unconverted_sources(frame: dd.DataFrame) -> Iterator[dd.DataFrame]:
    steps = [
        step.substitute_parameters({"pyarrow_strings_enabled": False})
        for step in _steps(frame, "FromPandas")
    ]
    steps += [step.frame for step in _steps(frame, "ArrowStringConversion")]
    return (dd.DataFrame(step) for step in steps if step.ndim == 2)


def _steps(frame: dd.DataFrame, name: str) -> list[Any]:
    """Steps are told by name, because Dask keeps their classes in private modules."""
    return [step for step in frame.expr.walk() if type(step).__name__ == name]
