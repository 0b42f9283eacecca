"""One batch of rows with its predictions, and a tally of what to tell the user."""

from collections.abc import Generator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from tubeloss.cli.inputs import features_for
from tubeloss.cli.options import Request
from tubeloss.cli.terminal import note
from tubeloss.files.cells import Cells
from tubeloss.files.conventions import Conventions
from tubeloss.files.values import Reader
from tubeloss.maths.checks import first_few

_FAR = "far_outside"


@dataclass
class Tally:
    rows: int = 0
    far_rows: int = 0
    far_examples: list[str] = field(default_factory=list)
    renamed: list[str] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.far_rows += other.far_rows
        self.far_examples = (self.far_examples + other.far_examples)[:6]
        self.renamed = other.renamed

    def tell(self, request: Request, output: Path | None) -> None:
        if self.renamed:
            note(f"The table has such columns, so the new ones are {', '.join(self.renamed)}.")
        if self.far_rows:
            note(
                f"{self.far_rows:,} of {self.rows:,} rows lie far outside the training data, or "
                "hold a label, entity or blank that it lacked: "
                f"rows {first_few(self.far_examples)}. "
                "The intervals allow for new labels, entities and blanks, but not for far numbers."
                + ("" if request.flag_far else " --flag-far marks each of them in a column.")
            )
        if output:
            note(f"Wrote {self.rows:,} rows to {output}.")


Predictions = Generator[tuple[Cells, Tally], None, None]


def predict_batch(
    model: Any, cells: Cells, conventions: Conventions, request: Request
) -> tuple[Cells, Tally]:
    """Return the cells as they were typed, followed by the new columns."""
    X = features_for(model, Reader(cells, conventions))
    levels = request.levels if len(request.levels) > 1 else next(iter(request.levels), None)
    added = model.predict_frame(X, levels, request.side, flag_far=True)
    far = added[_FAR][added[_FAR] != ""]
    tally = Tally(len(added), len(far), [f"{row} ({names})" for row, names in far[:6].items()])
    if not request.flag_far:
        del added[_FAR]
    while added.columns.isin(cells.table.column_names).any():
        added = added.add_prefix("tube_")
        tally.renamed = list(added)
    table = cells.table
    for name, values in added.items():
        kind = pa.float64() if values.dtype.kind == "f" else pa.string()
        table = table.append_column(name, pa.array(values, kind))
    return replace(cells, table=table, headers=[*cells.headers, *added]), tally
