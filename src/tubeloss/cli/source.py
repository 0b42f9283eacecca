"""A command's table, and the options that say how to read it."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

Table = Annotated[
    Path,
    typer.Argument(
        metavar="TABLE", help="A CSV, TSV, Excel or Parquet file, a Parquet folder, or - for stdin."
    ),
]


class DecimalMark(StrEnum):
    point = "."
    comma = ","


def _option(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Reading the table", **settings)


def _delimiter(given: str | None) -> str | None:
    character = (
        {"tab": "\t", "\\t": "\t", "space": " "}.get(given.lower(), given) if given else given
    )
    if character is not None and (len(character) != 1 or character in '"\r\n'):
        raise typer.BadParameter("give tab, space or one character other than a quotation mark.")
    return character


class Reading(NamedTuple):
    """How to read a file. Each field is an option of every command that reads a table."""

    encoding: Annotated[str | None, _option(help="Text encoding, such as cp1251.")] = None
    delimiter: Annotated[
        str | None,
        _option(help="What separates the cells: tab, space or any character.", callback=_delimiter),
    ] = None
    decimal: Annotated[DecimalMark | None, _option(help="Decimal mark.")] = None
    date_format: Annotated[
        str | None, _option(help="Format of dates, such as %d/%m/%Y, %Y%m, %YQ%q or %Y-W%V.")
    ] = None
    na: Annotated[
        list[str] | None,
        _option(
            "--na",
            metavar="[COL=]VALUE",
            help="A value that means missing, in one column or in all; repeatable.",
        ),
    ] = None
    sheet: Annotated[str | None, _option(help="An Excel sheet.", show_default="the first")] = None


class Source(NamedTuple):
    path: Path
    reading: Reading = Reading()

    @property
    def label(self) -> str:
        return "standard input" if self.path == Path("-") else self.path.name

    def beside(self, path: Path) -> "Source":
        """Return another file of the same command, with the same encoding and formats."""
        return Source(path, self.reading._replace(na=None, sheet=None))


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one option for each field of its keyword parameter ``reading``."""

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        reading = Reading(*(given.pop(name) for name in Reading._fields))
        command(**given, reading=reading)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    parameters = [*own, *inspect.signature(Reading).parameters.values()]
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_options
