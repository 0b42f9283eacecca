"""The readers and writers themselves, without a model."""

import csv
import datetime as dt
import io
import zipfile
from decimal import Decimal
from itertools import accumulate
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from tubeloss.files import decoding, excel_writing
from tubeloss.files.cells import Cells
from tubeloss.files.tables import open_table, read_whole
from tubeloss.files.writing import check_room, table_writer, write_frame


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "_BLOCK_SIZE", 16)
        yield


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path, **options):
    with open_table(Path(path), **options) as table:
        return read_whole(table).table.to_pydict()


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "a.csv"

    def read_text(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(path, **options)

    return read_text


@given(
    st.text("a£é≤Ã©東🙂", min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"])
)
def test_unicode_is_never_misread(read_text, label, encoding):
    assert read_text(f"band,x\n{label},1\n".encode(encoding)) == {"band": [label], "x": ["1"]}


@pytest.mark.parametrize("title", ["", "<?xml version='1.0' encoding='koi8-r'?>\n"])
@pytest.mark.parametrize("rows", [0, 1, 2, 3, 500])
def test_cp1252_wherever_it_first_shows(read_text, title, rows):
    content = title + "price,y\n" + "1,2\n" * rows + "£3 é,4\n"
    assert read_text(content.encode("cp1252"))["price"][-1] == "£3 é"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("x,y\né,1\n".encode() + b"a,1\n" * 9 + b"\xe9,1\n", {}, "--encoding cp1252"),
        ("<?xml encoding='cp850'?>\nx,y\nü,1\n".encode("cp850"), {}, "not cp1252 text"),
        ("x,y\n1,2\n".encode("utf-16-le"), {}, "--encoding utf-16-le"),
        ("x,y\n1,2\n", {"encoding": "utf-9"}, "utf-9 is not known"),
        ("Title\n\nx,y\n1,2\n1,2\n3\n", {}, "Row 6 .* has 1 cells.*--delimiter"),
        ('x,y\n1,"a\nb"\n2,"a\nb', {}, "Row 3 .* opens a quotation mark"),
    ],
)
def test_text_that_is_refused(read_text, content, options, message):
    with pytest.raises(ValueError, match=message):
        read_text(content, **options)


def test_one_column_with_decimal_commas(read_text):
    assert read_text("area\n1,5\n2\n1.200,25\n") == {"area": ["1,5", "2", "1.200,25"]}
    assert read_text("2023,2024\n1,5\n") == {"2023": ["1"], "2024": ["5"]}


def test_a_named_encoding(read_text):
    assert read_text("x,y\nЖизнь,1\n".encode("cp1251"), encoding="cp1251")["x"] == ["Жизнь"]


@given(
    st.lists(st.text("a', ;|\t\"\n", min_size=1), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["", "Sales 'by' town\n\n"]),
)
def test_any_text_in_any_layout(read_text, notes, delimiter, title):
    notes, file = [*notes, "He said, 'no', and left", *["ok"] * 30], io.StringIO()
    rows = [["n", "long\nname", "y"], *([i, note, "1,5"] for i, note in enumerate(notes))]
    csv.writer(file, delimiter=delimiter).writerows(rows)
    assert read_text(title + file.getvalue())["long\nname"] == notes


def sheet_of(rows, merged=(), number_format="yyyy-mm-dd"):
    """Read back rows that start at B2. Dates, and floats that are not whole, get the format."""
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet, style = book.add_worksheet(), book.add_format({"num_format": number_format})
        for area in merged:
            sheet.merge_range(area, "")
        for i, row in enumerate(rows, 1):
            for j, cell in enumerate(row, 1):
                sheet.write(i, j, cell, style if isinstance(cell, float | dt.date) else None)
    return read("a.xlsx")


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("rows", "merged", "expected"),
    [
        pytest.param(
            [["Sales"], ["town", "a", "b"], ["X", 1, 2], ["", 3], ["", 4, 5]],
            ["B2:D2", "B4:B5", "C5:D5"],
            {"town": ["X", "X", None], "a": [1, 3, 4], "b": [2, 3, 5]},
            id="title, down and across",
        ),
        pytest.param(
            [["town", "Sales", "", "Cost"], ["", 2023, 2024, 2023], ["X", 1, 2, 3]],
            ["B2:B3", "C2:D2"],
            {"town": ["X"], "Sales 2023": [1], "Sales 2024": [2], "Cost 2023": [3]},
            id="headings over repeated names",
        ),
        pytest.param(
            [["Shop", "", "Result"], ["town", "size", "y"], ["X", 1, 2]],
            ["B2:C2"],
            {"town": ["X"], "size": [1], "y": [2]},
            id="headings over distinct names",
        ),
        pytest.param(
            [["town", "", "y"], [], ["X", "", 1], [], ["Y", "", 2]],
            ["B2:C3", "D2:D3", "B4:C5", "D4:D5", "B6:C7", "D6:D7"],
            {"town": ["X", "Y"], "y": [1, 2]},
            id="merged only to make room",
        ),
        pytest.param(
            [
                ["Sales", "", "Draft"],
                [],
                ["", 2023, "", 2024],
                ["item", *["H1", "H2"] * 2],
                ["X", 1],
            ],
            ["B2:C2", "D2:F2", "C4:D4", "E4:F4"],
            {
                "item": ["X"],
                "2023 H1": [1],
                "2023 H2": [None],
                "2024 H1": [None],
                "2024 H2": [None],
            },
            id="years over their parts, under two titles",
        ),
    ],
)
def test_merged_cells(rows, merged, expected):
    assert sheet_of(rows, merged) == expected


@pytest.mark.usefixtures("here")
def test_pandas_levels_of_rows_and_columns():
    index = pd.MultiIndex.from_product([["A"], [1, 2]], names=["town", "shop"])
    columns = pd.MultiIndex.from_product([["Sales", "Cost"], [2023, 2024]])
    frame = pd.DataFrame(np.arange(8).reshape(2, 4), index, columns)
    frame.to_excel("a.xlsx")
    frame.columns = [f"{what} {year}" for what, year in columns]
    assert read("a.xlsx") == frame.reset_index().to_dict("list")


@pytest.mark.usefixtures("here")
def test_merged_cells_and_durations_in_ods():
    def cell(value, spans=""):
        kind = "time" if value.startswith("PT") else "string"
        content = f'office:value-type="{kind}" office:{kind}-value="{value}"'
        return f"<table:table-cell {spans} {content}/>"

    rows = [
        cell("town") + cell("took"),
        cell("X", 'table:number-rows-spanned="2"') + cell("PT06H00M00S"),
        "<table:covered-table-cell/>" + cell("PT30H15M00S"),
    ]
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table")
    )
    with zipfile.ZipFile("a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f'<office:document-content {spaces}><table:table table:name="S">'
            '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
            + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
            + "</table:table></office:document-content>",
        )
    took = [dt.timedelta(hours=6), dt.timedelta(hours=30.25)]
    assert read("a.ods") == {"town": ["X", "X"], "took": took}


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("periods", "names"),
    [
        ([dt.date(2023, month, 1) for month in range(1, 9)], "2023-0{}-01"),
        ([dt.datetime(2023, 1, day) for day in range(1, 9)], "2023-01-0{}"),
        (range(2021, 2029), "202{}"),
        (range(202301, 202309), "20230{}"),
    ],
)
@pytest.mark.parametrize("filled", [2, 8])
def test_a_header_of_periods(periods, names, filled):
    body = [[item, *range(filled)] for item in "ABC"]
    table = sheet_of([["Printed on", dt.date(2024, 5, 1)], [], ["item", *periods], *body])
    assert list(table) == ["item", *(names.format(i) for i in range(1, 9))]
    assert table["item"] == list("ABC")


@pytest.mark.usefixtures("here")
def test_times_made_by_adding_are_whole_but_milliseconds_stay():
    added = accumulate([45292.0] + [1 / 24] * 2999)
    rows = [[time, 45292 + (i + 1) / 864_000] for i, time in enumerate(added)]
    table = sheet_of([["added", "fine"], *rows], number_format="yyyy-mm-dd hh:mm")
    assert table["added"] == list(pd.date_range("2024", periods=3000, freq="h"))
    assert table["fine"] == list(pd.date_range("2024", periods=3001, freq="100ms")[1:])


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("number_format", ["h:mm", "[h]:mm"])
@pytest.mark.parametrize("days", [[0.25, 1.0, 1.5, 75.25], [1.25, 2.0]])
def test_durations_of_a_day_or_more(number_format, days):
    table = sheet_of([["took"], ["N/A"], *([d] for d in days)], number_format=number_format)
    assert table["took"] == [None, *map(dt.timedelta, days)]


@pytest.mark.usefixtures("here")
def test_times_of_day_stay_so():
    assert sheet_of([["at"], ["N/A"], [0.25]], number_format="h:mm")["at"] == [None, dt.time(6)]


def folder_of(parts):
    for name, table in parts.items():
        Path("parts", name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(table), Path("parts", name))
    return read("parts")


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("index", "name"),
    [
        (pd.Index([7, 2, 5]), None),
        (pd.Index([7, 2, 5], name="__null_dask_index__"), None),
        (pd.Index([7, 2, 5], name="shop"), "shop"),
        (pd.RangeIndex(2020, 2026, 2, name="year"), "year"),
        (pd.date_range("2024", periods=3), "index"),
    ],
)
def test_an_index_is_kept_unless_it_counts_rows(index, name):
    frame = pd.DataFrame({"y": [1, 2, 3]}, index)
    frame.to_parquet("a.parquet", row_group_size=2)
    expected = {"y": [1, 2, 3]} | ({name: list(index)} if name else {})
    assert read("a.parquet") == folder_of({"0.pq": frame[:2], "1.pq": frame[2:]}) == expected
    with open_table(Path("a.parquet")) as table:
        last = table.read(table.spans()[0]._replace(row_groups=[1], before=2, rows=1))
    assert last.table.to_pydict() == {key: values[2:] for key, values in expected.items()}


@pytest.mark.usefixtures("here")
def test_folder_keys_and_parts_of_different_types():
    parts = {
        "zip=01234/n=1/a.pq": {"town": pa.array(["X"]).dictionary_encode()},
        "zip=a%2Fb/n=-20/a.pq": {"town": ["Y"]},
        "zip=__HIVE_DEFAULT_PARTITION__/n=3/a.pq": {"town": pa.array(["Z"], pa.large_string())},
        "_temporary/a.pq": {"town": ["unfinished"]},
    }
    expected = {"town": ["X", "Y", "Z"], "zip": ["01234", "a/b", None], "n": [1, -20, 3]}
    assert folder_of(parts) == expected
    assert folder_of({"zip=a%2Fb/n=-20/a.pq": {"town": pa.nulls(1)}})["town"] == ["X", None, "Z"]


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/1.metadata.json", "Iceberg"),
        (".hoodie/a", "Hudi"),
    ],
)
def test_tables_with_a_log_are_refused(log, name):
    folder_of({"table/data/a.parquet": {"y": [1]}})
    Path("parts/table", log).parent.mkdir()
    Path("parts/table", log).write_text("{}")
    for folder in ("parts", "parts/table", "parts/table/data"):
        with pytest.raises(ValueError, match=name):
            read(folder)


@pytest.mark.usefixtures("here")
def test_sparks_last_day():
    table = pa.table({"until": [dt.datetime(9999, 12, 31)]})
    pq.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read("a.parquet") == table.to_pydict()


def written(*batches):
    with table_writer(Path("out.xlsx")) as write:
        for values in batches:
            table = pa.table({"x": values})
            write(Cells(table, pd.RangeIndex(len(table)), ["x"]))
    return openpyxl.load_workbook("out.xlsx").active


DAY, NOON = dt.datetime(2024, 3, 1), dt.datetime(2024, 3, 1, 12)


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("values", "formats", "widest"),
    [
        ([DAY], ["yyyy-mm-dd"], "2024-03-01"),
        ([DAY, NOON], ["yyyy-mm-dd hh:mm"] * 2, "2024-03-01 12:00"),
        ([123456789012, 2024], ["0"] * 2, "123456789012"),
        ([3.0, 2024.0], ["0"] * 2, "2024"),
        ([50.5, 0.125], ["0.000"] * 2, "50.500"),
        ([1e9 / 7, 10 / 3, 0.01 / 3], ["#,##0.00"] * 2 + ["#,##0.0000"], "142,857,142.86"),
        ([0.1 / 3, 0.1 / 7], ["0.0000"] * 2, "0.0333"),
        ([1e-8 / 3, 1e-8, 0.5], ["0.00E+00"] * 2 + ["0.000000"], "3.33E-09"),
        (pa.array([Decimal("1234.5"), Decimal(2)], pa.decimal128(38, 18)), ["0.0"] * 2, "1234.5"),
        (["a name that is a good deal longer than most"], ["General"], "x" * 43),
    ],
)
def test_a_workbook_shows_its_cells_plainly(values, formats, widest):
    sheet = written(values)
    header, *cells = sheet["A"]
    for cell, value in zip(cells, pa.array(values).to_pylist(), strict=True):
        is_number = isinstance(value, float | Decimal)
        assert cell.value == (pytest.approx(float(value), 1e-15) if is_number else value)
    assert [cell.number_format for cell in cells] == formats
    assert len(widest) < sheet.column_dimensions["A"].width < len(widest) + 7
    assert (header.font.b, sheet.freeze_panes) == (True, "A2")


@pytest.mark.usefixtures("here")
def test_a_workbook_allows_for_later_batches_and_zones():
    sheet = written([1.0], [1e9 / 7])
    assert (sheet["A3"].number_format, sheet.column_dimensions["A"].width > 14) == (
        "#,##0.00",
        True,
    )
    cell = written(pd.DatetimeIndex([NOON], tz="Asia/Kolkata"))["A2"]
    assert (cell.value, cell.number_format) == (NOON, 'yyyy-mm-dd hh:mm "+0530"')


@pytest.mark.usefixtures("here")
def test_more_rows_than_a_workbook_holds(monkeypatch):
    check_room(Path("a.xlsx"), 1_048_575)
    check_room(Path("a.csv"), 1_048_576)
    with pytest.raises(ValueError, match="a workbook holds 1,048,575"):
        check_room(Path("a.xlsx"), 1_048_576)
    monkeypatch.setattr(excel_writing, "_MOST_ROWS", 2)
    Path("a.csv").write_text("x\n1\n2\n")
    with open_table(Path("a.csv")) as table, pytest.raises(ValueError, match="2 rows"):
        check_room(Path("a.xlsx"), table)


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("name", ["out.xlsx", "out.csv", "out.parquet"])
@pytest.mark.parametrize("rows", [40, 2000])
def test_a_disk_that_fills(name, rows):
    resource = pytest.importorskip("resource")
    frame = pd.DataFrame(np.random.default_rng(0).random((rows, 2)), columns=["a", "b"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=name):  # noqa: PT012
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
            write_frame(frame, Path(name))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(Path().iterdir()) == []
