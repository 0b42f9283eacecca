"""A sheet's merged cells, which hold their value only at the top left."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import iterparse

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

# The first and last cell of a merged area, each as its row and column in the sheet.
Corners = tuple[tuple[int, int], tuple[int, int]]


class Area(NamedTuple):
    rows: list[int]
    columns: list[int]


def fill_merged(rows: list[list[Any]], start: tuple[int, int], merged: list[Corners]) -> list[Area]:
    """Copy each merged value to the cells that it covers, and return those areas.

    ``start`` is the place of ``rows`` in the sheet. Rows and columns with no value of their own
    were merged only to make room, and stay empty.
    """
    if not merged:
        return []
    values_in_row = [len(row) - row.count("") for row in rows]
    values_in_column = [len(column) - column.count("") for column in zip(*rows, strict=True)]
    areas = []
    for first, last in merged:
        top, left, bottom, right = (c[k] - start[k] for c in (first, last) for k in (0, 1))
        if not (0 <= top < len(rows) and 0 <= left < len(rows[0])) or rows[top][left] == "":
            continue
        area = Area(
            [i for i, count in enumerate(values_in_row[top : bottom + 1], top) if count],
            [j for j, count in enumerate(values_in_column[left : right + 1], left) if count],
        )
        if area.columns[1:] and values_in_row[top] == 1 and isinstance(rows[top][left], str):
            continue  # A title or a footnote.
        for i in area.rows:
            for j in area.columns:
                rows[i][j] = rows[top][left]
        areas.append(area)
    return areas


def header_rows(rows: list[list[Any]], found: int, areas: list[Area]) -> range:
    """Extend the header from row ``found`` to the rows that merged cells join to it."""

    def fills_a_gap(above: list[Any], below: list[Any]) -> bool:
        return any(upper == "" != lower for upper, lower in zip(above, below, strict=True))

    def continues_below(row: int) -> bool:
        here = [area for area in areas if row in area.rows]
        if any(area.rows[-1] > row for area in here):
            return True
        if row + 1 == len(rows) or all(len(area.columns) == 1 for area in here):
            return False
        # Under a heading over several columns come either their names or their first values.
        above, below = rows[row : row + 2]
        has_unnamed = any(fills_a_gap(above, lower) for lower in rows[row + 1 : row + 4])
        return row < found or has_unnamed or (any(below) and all(type(c) is str for c in below))

    first = last = found
    while first > 0 and continues_below(first - 1):
        first -= 1
    while continues_below(last):
        last += 1
    if first < last < len(rows) - 1:  # pandas gives the names of its index a row of their own.
        names, below = rows[last : last + 2]
        last += all("" in pair for pair in zip(names, below, strict=True))
    return range(first, last + 1)


def joined_headers(levels: list[list[str]]) -> list[str]:
    """Name each column by its lowest header or, if those repeat, by all: "Sales 2024"."""
    words = [list(dict.fromkeys(filter(None, column))) for column in zip(*levels, strict=True)]
    lowest = [column[-1] for column in words if column]
    repeats = len(set(lowest)) < len(lowest)
    return [" ".join(column if repeats else column[-1:]) for column in words]


def merged_in_ods(path: Path, sheet: str) -> Iterator[Corners]:
    """Read an OpenDocument sheet's merged areas, which calamine does not report."""

    def count(element: Any, what: str) -> int:
        return int(element.get(f"{_TABLE}number-{what}", 1))

    name, row = None, 0
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as content:
        for event, element in iterparse(content, ("start", "end")):
            if (event, element.tag) == ("start", f"{_TABLE}table"):
                name, row = element.get(f"{_TABLE}name"), 0
            elif (event, element.tag) == ("end", f"{_TABLE}table-row"):
                column = 0
                for cell in element if name == sheet else []:
                    down, across = count(cell, "rows-spanned"), count(cell, "columns-spanned")
                    if down * across > 1:
                        for top in range(row, row + count(element, "rows-repeated")):
                            yield (top, column), (top + down - 1, column + across - 1)
                    column += count(cell, "columns-repeated")
                row += count(element, "rows-repeated")
                element.clear()
