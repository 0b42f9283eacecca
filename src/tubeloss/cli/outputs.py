"""Checks on a command's output files, before any work is done."""

import os
import sys
from pathlib import Path

from tubeloss.files.tables import STANDARD_STREAM
from tubeloss.storage.atomic import check_writable

_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")


def check_output(output: Path, *inputs: Path) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    if output.is_dir():
        raise ValueError(f"{output} is a folder that exists already. Choose another name.")
    if any(_is_part_of(output, path) for path in inputs):
        raise ValueError(f"{output} is also an input, and would be lost. Choose another name.")
    if output != STANDARD_STREAM:
        check_writable(output)


def check_model_output(output: Path, *inputs: Path) -> None:
    check_output(output, *inputs)
    if output.suffix.lower() in _TABLE_SUFFIXES or output == STANDARD_STREAM:
        raise ValueError(
            f"-o {output} looks like a table, but it is to hold a model. Try model.tube."
        )


def check_report(report: Path | None, *inputs: Path) -> None:
    if report:
        check_output(report, *inputs)
        if report.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"--report writes a web page, so {report} should end in .html.")


def _is_part_of(output: Path, source: Path) -> bool:
    if source.is_dir():
        return output.resolve().is_relative_to(source.resolve())
    if not output.is_file():
        return False
    if source == STANDARD_STREAM:  # The shell may have opened the output as standard input.
        return os.path.samestat(output.stat(), os.fstat(sys.stdin.fileno()))
    return source.exists() and output.samefile(source)
