"""The `tubeloss` program: its commands, and how their errors are shown."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from tubeloss import __version__
from tubeloss.cli.commands.evaluate import evaluate
from tubeloss.cli.commands.fit import fit
from tubeloss.cli.commands.forecast import forecast
from tubeloss.cli.commands.predict import predict
from tubeloss.cli.commands.recalibrate import calibrate, update
from tubeloss.cli.options import Model, Report
from tubeloss.cli.terminal import note, note_warnings_once

app = typer.Typer(
    help="Put an honest range around a prediction.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"tubeloss {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def info(model: Model) -> None:
    """Describe a model: its target, columns and calibration."""
    from tubeloss.cli.info import run_info

    run_info(model)


def demo(report: Report = None) -> None:
    """Fit, predict and evaluate on the diabetes data that scikit-learn ships."""
    from tubeloss.cli.demo import run_demo

    run_demo(report)


for command in (fit, predict, evaluate, update, calibrate, info, forecast, demo):
    app.command()(command)


def main() -> None:
    # Full collections only walk the libraries' objects, at a fifth of a small command's time.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    note_warnings_once()
    try:
        app(prog_name="tubeloss")
    except KeyboardInterrupt:
        sys.exit(130)
    except MemoryError:
        note("Error: There is not enough memory for this table.")
        sys.exit(1)
    except (ValueError, OSError, ImportError) as error:
        if isinstance(error, OSError) and error.filename:
            note(f"Error: {error.filename}: {error.strerror}.")
        else:
            note(f"Error: {error}")
        sys.exit(1)
