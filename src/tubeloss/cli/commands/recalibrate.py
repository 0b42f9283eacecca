"""The options of the commands that change a model's calibration."""

from tubeloss.cli.options import CalibrateBy, Jobs, Model, ModelOutput, TrueValues
from tubeloss.cli.source import Reading, Source, Table, reads_tables


@reads_tables
def calibrate(
    model: Model,
    table: Table,
    output: ModelOutput,
    calibrate_by: CalibrateBy = None,
    target: TrueValues = None,
    jobs: Jobs = None,
    *,
    reading: Reading,
) -> None:
    """Recalibrate a model on fresh rows with known values."""
    from tubeloss.cli.recalibrate import run_calibrate

    source = Source(table, reading)
    run_calibrate(model, source, output, target, calibrate_by, jobs)


@reads_tables
def update(
    model: Model,
    table: Table,
    output: ModelOutput,
    target: TrueValues = None,
    jobs: Jobs = None,
    *,
    reading: Reading,
) -> None:
    """Take in the latest rows with known values, so that the intervals follow any drift."""
    from tubeloss.cli.recalibrate import run_update

    source = Source(table, reading)
    run_update(model, source, output, target, jobs)
