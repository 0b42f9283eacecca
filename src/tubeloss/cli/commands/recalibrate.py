"""The options of the commands that change a model's calibration."""

from tubeloss.cli.options import (
    CalibrateBy,
    DateFormat,
    Decimal,
    Encoding,
    Jobs,
    MissingValues,
    Model,
    ModelOutput,
    Sheet,
    Source,
    Table,
    TrueValues,
)


def calibrate(
    model: Model,
    table: Table,
    output: ModelOutput,
    calibrate_by: CalibrateBy = None,
    target: TrueValues = None,
    jobs: Jobs = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    na: MissingValues = None,
    sheet: Sheet = None,
) -> None:
    """Recalibrate a model on fresh rows with known values."""
    from tubeloss.cli.recalibrate import run_calibrate

    source = Source(table, encoding, decimal, date_format, na, sheet)
    run_calibrate(model, source, output, target, calibrate_by, jobs)


def update(
    model: Model,
    table: Table,
    output: ModelOutput,
    target: TrueValues = None,
    jobs: Jobs = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    na: MissingValues = None,
    sheet: Sheet = None,
) -> None:
    """Take in the latest rows with known values, so that the intervals follow any drift."""
    from tubeloss.cli.recalibrate import run_update

    source = Source(table, encoding, decimal, date_format, na, sheet)
    run_update(model, source, output, target, jobs)
