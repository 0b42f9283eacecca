"""One batch of rows with its predictions, and a tally of what to tell the user."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from tubeloss.cli.inputs import features_for
from tubeloss.cli.options import Request
from tubeloss.cli.terminal import note
from tubeloss.files.cells import Cells
from tubeloss.files.conventions import Conventions
from tubeloss.files.values import Reader
from tubeloss.maths.checks import Side, first_few
from tubeloss.tables.answers import Answers
from tubeloss.wording import amount

_FAR = "far_outside"
_EXPLAINED_FEATURES = 3
# A feature is named if its effect is at least this share of all the features' effects.
_LEAST_EFFECT = 0.05


@dataclass
class Tally:
    rows: int = 0
    far_rows: int = 0
    far_examples: list[str] = field(default_factory=list)
    renamed: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, predicted: pd.DataFrame) -> "Tally":
        far = predicted[_FAR][predicted[_FAR] != ""]
        return cls(len(predicted), len(far), [f"{row} ({names})" for row, names in far[:6].items()])

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.far_rows += other.far_rows
        self.far_examples = (self.far_examples + other.far_examples)[:6]
        self.renamed = other.renamed

    def tell(self, request: Request, output: Path | None) -> None:
        if self.renamed:
            note(
                f"The usual column names are taken, so the new ones are {', '.join(self.renamed)}."
            )
        if self.far_rows:
            note(
                f"{self.far_rows:,} of {self.rows:,} rows lie far outside the training data, or "
                "have a label, group or empty cell that training never saw: "
                f"rows {first_few(self.far_examples)}. The intervals allow for new labels, groups "
                "and empty cells, but may be too narrow where a number is far out."
                + (
                    ""
                    if request.flag_far
                    else " predict --flag-far marks each of them in a column."
                )
            )
        if output:
            note(f"Wrote {self.rows:,} rows to {output}.")


Predictions = Generator[tuple[Cells, Tally], None, None]


def predict_batch(
    model: Any, cells: Cells, conventions: Conventions, request: Request
) -> tuple[Cells, Tally]:
    """Return the cells as they were typed, followed by the new columns."""
    reader = Reader(cells, conventions)
    X = features_for(model, reader)
    levels = request.levels if len(request.levels) > 1 else next(iter(request.levels), None)
    answers = Answers(model, X)
    added = answers.frame(levels, cast(Side, request.side), flag_far=True)
    tally, flags = Tally.of(added), added.pop(_FAR)
    added = added.assign(**dict(_decisions(answers, reader, request)))
    if request.flag_far:
        added[_FAR] = flags
    while added.columns.isin(cells.table.column_names).any():
        added = added.add_prefix("tube_")
        tally.renamed = list(added)
    table = cells.table
    for name, values in added.items():
        kind = pa.float64() if values.dtype.kind == "f" else pa.string()
        table = table.append_column(name, pa.array(values, kind))
    return replace(cells, table=table, headers=[*cells.headers, *added]), tally


def _decisions(answers: Answers, reader: Reader, request: Request) -> Iterator[tuple[str, Any]]:
    if shares := sorted(set(request.quantiles)):
        names = [f"quantile_{share * 100:.10g}" for share in shares]
        yield from zip(names, answers.quantiles(shares).T, strict=True)
    for side, asked in [("above", request.above), ("below", request.below)]:
        for threshold in asked:
            values = _threshold(threshold, side, reader)
            chances = answers.probability(**{side: np.nan_to_num(values)})
            yield f"chance_{side}_{threshold}", np.where(np.isnan(values), np.nan, chances)
    if request.explain:
        lines = answers.explanation(max(request.levels, default=None))
        for kind in ("prediction", "width"):
            yield f"{kind}_drivers", _strongest(lines, kind, len(answers.X))


def _threshold(text: str, side: str, reader: Reader) -> Any:
    with suppress(ValueError):
        if np.isfinite(number := float(text)):
            return number
    try:
        name = reader.find(text)
    except ValueError as error:
        raise ValueError(
            f"--{side} takes a number, such as 15 or 0.5, or a column. {error}"
        ) from None
    return reader.numbers(name).to_numpy(float, na_value=np.nan)


def _strongest(lines: pd.DataFrame, kind: str, count: int) -> pd.Series:
    """Return for each row words such as ``area +120; town -31``."""
    if count == 0:
        return pd.Series([], dtype=object)
    names, effects = (lines[name].to_numpy().reshape(count, -1) for name in ("feature", kind))
    baseline, names, effects = effects[:, :1], names[:, 1:], effects[:, 1:]
    # Where all intervals are equally wide, the effects on the width are rounding errors.
    effects = np.where(np.abs(effects) > 1e-9 * np.abs(baseline), effects, 0)
    order = np.argsort(-np.abs(effects), kind="stable")[:, :_EXPLAINED_FEATURES]
    words = [
        "; ".join(
            f"{name[i]} {'+' * int(effect[i] > 0)}{amount(effect[i])}"
            for i in places
            if abs(effect[i]) > _LEAST_EFFECT * np.abs(effect).sum()
        )
        for name, effect, places in zip(names, effects, order, strict=True)
    ]
    return pd.Series(words, lines.index[:: len(lines) // count], object)
