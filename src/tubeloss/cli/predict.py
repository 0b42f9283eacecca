"""`tubeloss predict`."""

from pathlib import Path

import pandas as pd

from tubeloss.cli.inputs import features_for, open_model, open_table
from tubeloss.cli.options import Source, check_output
from tubeloss.cli.terminal import note, progress
from tubeloss.files.cells import check_format, write_table


def run_predict(
    model_path: Path, source: Source, output: Path | None, level: float | None, jobs: int | None
) -> None:
    if output:
        check_output(output, model_path, source.path)
        check_format(output)
    model, reader = open_model(model_path, jobs), open_table(source)
    with progress():
        added = model.predict_frame(features_for(model, reader), level)
    typed = reader.cells.frame.set_axis(reader.cells.headers, axis=1)
    while added.columns.isin(typed.columns).any():
        added = added.add_prefix("tube_")
        note(f"The table has such columns already, so the new ones are {', '.join(added)}.")
    write_table(pd.concat([typed, added], axis=1), output)
    if output:
        note(f"Wrote {len(added):,} rows to {output}.")
