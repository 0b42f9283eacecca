"""The options of the commands that change a model's calibration."""

from tubeloss.cli.options import (
    CalibrateBy,
    Jobs,
    Model,
    ModelOutput,
    TrueValues,
    Wide,
    refuse_given,
)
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
    from tubeloss.cli.models import is_forecaster
    from tubeloss.cli.recalibrate import run_calibrate

    if is_forecaster(model):
        raise ValueError(f"{model} holds a forecaster, which `tubeloss update` recalibrates.")
    source = Source(table, reading)
    run_calibrate(model, source, output, target, calibrate_by, jobs)


@reads_tables
def update(
    model: Model,
    table: Table,
    output: ModelOutput,
    target: TrueValues = None,
    wide: Wide = False,
    jobs: Jobs = None,
    *,
    reading: Reading,
) -> None:
    """Give a model the latest true values, so that its intervals and forecasts follow them."""
    from tubeloss.cli.models import is_forecaster

    source = Source(table, reading)
    if is_forecaster(model):
        from tubeloss.cli import saved_forecaster

        saved_forecaster.run_update(model, source, output, target, wide, jobs)
    else:
        from tubeloss.cli.recalibrate import run_update

        refuse_given({"--wide": wide}, "A table model takes no {}.")
        run_update(model, source, output, target, jobs)
