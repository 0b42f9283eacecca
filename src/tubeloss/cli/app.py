"""The `tubeloss` program: its commands, and how their errors are shown."""

import atexit
import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from tubeloss import __version__
from tubeloss.cli.commands.evaluate import evaluate
from tubeloss.cli.commands.fit import fit
from tubeloss.cli.commands.forecast import forecast
from tubeloss.cli.commands.predict import predict
from tubeloss.cli.commands.recalibrate import calibrate, update
from tubeloss.cli.options import Model, Report
from tubeloss.cli.terminal import escape_unprintable, note, note_warnings_once

app = typer.Typer(
    help="Put an honest range around a prediction.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


class _Command(TyperCommand):
    """Refuses two values for an option that takes one. Typer would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        collector = copy(self)
        collector.params = list(map(copy, self.params))
        for option in collector.params:
            if isinstance(option, TyperOption):
                option.multiple = True
        given = collector.make_parser(ctx).parse_args(list(args))[0]
        for option in self.params:
            if isinstance(option, TyperOption) and not option.multiple:
                typed = given.get(str(option.name), [])
                if len(typed) > 1 and len({option.process_value(ctx, each) for each in typed}) > 1:
                    listed = " and ".join(map(repr, typed))
                    ctx.fail(f"{option.opts[0]} takes one value, but was given {listed}.")
        return super().parse_args(ctx, args)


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
    app.command(cls=_Command)(command)


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Let SIGTERM and SIGHUP unwind as Ctrl-C does, so that temporary files are removed."""

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second signal ends the process at once.
        sys.exit(128 + number)

    with ExitStack() as stack:
        for number in signal.Signals:
            if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield


def main() -> None:
    # Full collections only walk the libraries' objects, at a fifth of a small command's time.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    note_warnings_once()
    escape_unprintable()
    try:
        with _exit_on_signals():
            # On Windows, Typer would take the ? of --na "?" for a wildcard.
            app(prog_name="tubeloss", windows_expand_args=False)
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
