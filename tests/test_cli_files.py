import datetime as dt
import io
import os
import signal
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tubeloss
from tests.helpers import intervals
from tubeloss.cli import app, batches, predict
from tubeloss.files import decoding, delimited, parquet
from tubeloss.files.tables import open_table, read_whole
from tubeloss.files.writing import write_frame


@pytest.mark.parametrize(
    ("options", "before"),
    [
        ({"sep": ";", "decimal": ",", "encoding": "cp1252", "date_format": "%d.%m.%Y"}, ""),
        ({"sep": "\t", "encoding": "utf-16", "lineterminator": "\r\n"}, ""),
        ({"encoding": "utf-8-sig", "float_format": "{:,.2f}".format, "lineterminator": "\r"}, ""),
        ({"header": [" AREA", "Rooms ", "Town", "listed", "PRICE"]}, "Sales, 2020\n\n"),
        ({"sep": ";", "decimal": ","}, "Sales;;;;\n;;;;\n"),
    ],
)
def test_files_as_people_save_them(run, new_houses, options, before, tmp_path):
    encoding = options.get("encoding", "utf-8")
    text = before + pd.concat(new_houses, axis=1).to_csv(index=False, **options) + "\n\n"
    (tmp_path / "saved.csv").write_bytes(text.replace("Bern", " BERN").encode(encoding))
    assert run("evaluate m.tube saved.csv --json") == run("evaluate m.tube new.csv --json")


def test_cells_come_back_as_typed_but_never_as_formulas(run, tmp_path):
    (tmp_path / "few.csv").write_text(
        "id,=note,area,rooms,town,listed\n00123,=1+1,50.50,2,NA,2020-05-01\n7,-4.5,,3,Oslo,\n"
    )
    output = run("predict m.tube few.csv")
    rows = [line.rsplit(",", 3)[0] for line in output.out.splitlines()]
    assert rows == [
        "id,'=note,area,rooms,town,listed",
        "00123,'=1+1,50.50,2,NA,2020-05-01",
        "7,-4.5,,3,Oslo,",
    ]
    assert output.err.count("Warning") == 1
    assert np.isfinite(intervals(output)).all()


def test_missing_code_in_the_target(run, houses):
    houses[0].assign(price=houses[1].mask(houses[1].index < 9, -9999)).to_csv(
        "coded.csv", index=False
    )
    command = "fit coded.csv --target price -o own.tube --preset fast"
    assert "--na 'price=-9999'" in run(command, code=1).err
    assert "Left out 9 of 400" in run(f"{command} --na price=-9999").err
    assert "from 400 rows" in run(f"{command} --na price=").err


def test_empty_targets_are_counted(run, houses):
    houses[0].assign(price=houses[1].mask(houses[1].index % 4 == 1)).to_csv("gaps.csv", index=False)
    output = run("fit gaps.csv --target price -o own.tube --preset fast")
    assert "Left out 100 of 400 rows with no price: 3, 7," in output.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n2,3\n", "at least 9 rows"),
        ("x,x,y\n1,2,3\n", "more than one column named 'x'"),
        ("x,y\n" + "1,2\n" * 30 + "1,2,3\n", "Row 32 of bad.csv has 3 cells"),
        (
            "x,y\n" + "1,2\n" * 10 + "\n?0.2,3\n",
            "'x' should hold numbers, but see rows 13 ('?0.2')",
        ),
        ("x,y\n1,tall\n2,short\n", "'y' should hold numbers, but see rows 2 ('tall')"),
        ("x,y\n" + "01/02/2020,2\n" * 10, "--date-format"),
        ("x;y\n" + "1.234;2\n" * 10, "--decimal"),
        ("version;y\n" + "1.0;324,500\n" * 10, "--decimal"),
    ],
)
def test_bad_tables(run, tmp_path, content, message):
    (tmp_path / "bad.csv").write_text(content)
    assert message in run("fit bad.csv --target y -o own.tube", code=1).err
    assert not (tmp_path / "own.tube").exists()


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(delimited, "_LONGEST_ROW", 2**11)
    monkeypatch.setattr(decoding, "_BLOCK_SIZE", 2**8)
    monkeypatch.setattr(parquet, "_BATCH_CELLS", 1500)


def test_excel_sheets(run, new_houses):
    table = pd.concat(new_houses, axis=1)
    table["area"] = [str(x) if i % 9 == 0 else x for i, x in enumerate(table["area"])]
    with pd.ExcelWriter("book.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"Read me": ["Prices are in euros"]}).to_excel(book, sheet_name="Notes")
        table.to_excel(book, sheet_name="Sales 2020", index=False, startrow=3, startcol=1)
        book.sheets["Sales 2020"]["B1"] = "Sales by town"
    assert "--sheet chooses Sales 2020" in run("evaluate m.tube book.xlsx", code=1).err
    assert "Did you mean 'Sales 2020'?" in run("evaluate m.tube book.xlsx --sheet Sale2020", 1).err
    assert run("evaluate m.tube book.xlsx --sheet 'sales 2020'") == run("evaluate m.tube new.csv")
    for name, source in [("a", "book.xlsx --sheet 'Sales 2020'"), ("b", "new.csv")]:
        run(f"fit {source} --target price -o {name}.tube --preset fast")
    assert run("predict a.tube new.csv") == run("predict b.tube new.csv")


def test_excel_output_keeps_text_as_text_and_numbers_as_numbers(run):
    Path("few.csv").write_text(
        "id,=note,area,rooms,town,listed\n00123,=1+1,50.50,2,NA,2020-05-01\n7,<r>x</r>,,3,Bern,\n"
    )
    run("predict m.tube few.csv -o out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [row[:6] for row in sheet.values] == [
        ("id", "=note", "area", "rooms", "town", "listed"),
        ("00123", "=1+1", 50.5, 2, "NA", "2020-05-01"),
        ("7", "<r>x</r>", None, 3, "Bern", None),
    ]
    assert sheet["B1"].data_type == sheet["B2"].data_type == "s"
    assert sheet["C2"].number_format == "0.00"
    sheet["F2"], sheet["A3"] = dt.datetime(2020, 5, 1), 7
    sheet.parent.save("typed.xlsx")
    run("predict m.tube typed.xlsx -o again.xlsx")
    again = list(openpyxl.load_workbook("again.xlsx").active.values)
    assert [row[:6] for row in again] == [row[:6] for row in sheet.values]
    assert again[1][-3:] == pytest.approx(again[1][-6:-3])


@pytest.mark.parametrize("name", ["new.csv", "new.xlsx", "new.parquet"])
def test_standard_input(run, new_houses, monkeypatch, name):
    write_frame(pd.concat(new_houses, axis=1), Path(name))
    expected = run("evaluate m.tube new.csv")
    with open(name) as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "also an input" in run(f"predict m.tube - -o {name}", code=1).err
        assert run("evaluate m.tube -") == expected


@pytest.mark.usefixtures("small_batches")
def test_batches_are_read_alike(run, house_model, new_houses):
    """What settles the encoding, decimal mark and date order comes only in the last row."""
    X = new_houses[0].assign(area=1.234, town="Bern", listed=pd.Timestamp("2020-02-03"))
    X.loc[999, ["area", "town", "listed"]] = 77.5, "Århus", pd.Timestamp("2020-02-23")
    X.loc[[5, 900], "town"] = "Oslo", "Rome"
    options = {"sep": ";", "decimal": ",", "encoding": "cp1252", "date_format": "%d/%m/%Y"}
    X.to_csv("late.csv", index=False, **options)
    with open_table(Path("late.csv")) as table:
        assert len(list(table.batches())) > 1
    output = run("predict m.tube late.csv")
    with pytest.warns(UserWarning, match="not seen"):
        assert intervals(output) == pytest.approx(house_model.predict_frame(X).to_numpy())
    assert output.err.count("not seen in training") == 1
    assert "rows 7 (town), 902 (town)" in output.err


@pytest.mark.usefixtures("small_batches")
def test_an_error_in_a_late_batch_leaves_the_old_output(run):
    Path("out.csv").write_text("old")
    with open("new.csv", "a") as file:
        file.write("large,2,Bern,2020-01-01,5\n")
    before = set(Path().iterdir())
    assert "rows 1002 ('large')" in run("predict m.tube new.csv -o out.csv", code=1).err
    assert (Path("out.csv").read_text(), set(Path().iterdir())) == ("old", before)


@pytest.mark.usefixtures("small_batches")
def test_a_partitioned_parquet_folder(run, house_model, new_houses):
    table = pd.concat(new_houses, axis=1).assign(code=pd.array([2**60 + 1, None] * 500, "Int64"))
    table.to_parquet("parts", partition_cols=["rooms"], index=False)
    assert "also an input" in run("predict m.tube parts -o parts/out.parquet", code=1).err
    run("predict m.tube parts -o out.parquet")
    result = pd.read_parquet("out.parquet", dtype_backend="numpy_nullable")
    assert (len(result), set(result["code"].dropna())) == (1000, {2**60 + 1})
    assert result["upper"].to_numpy(float) == pytest.approx(
        house_model.predict_interval(result)[:, 1]
    )


def test_a_small_file_is_read_as_the_training_file_was(run, houses):
    table = pd.concat(houses, axis=1)
    table.loc[:30, "rooms"] = -1
    table.to_csv("euro.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    run("fit euro.csv --target price -o own.tube --preset fast --na rooms=-1")
    Path("one.csv").write_text("area;rooms;town;listed\n1.234;-1;bern;01.12.2020\n")
    Path("clean.csv").write_text("area,rooms,town,listed\n1234,,Bern,2020-12-01\n")
    output = run("predict own.tube one.csv")
    assert np.array_equal(intervals(output), intervals(run("predict own.tube clean.csv")))
    assert output.err.count("as in training") == 2


@pytest.mark.parametrize("name", ["coded.csv", "coded.parquet", "coded.xlsx"])
def test_numbers_that_are_categories(run, houses, name):
    table = pd.concat(houses, axis=1)
    write_frame(table.assign(doors=table["rooms"].astype(str).replace("6", "6+")), Path(name))
    command = f"fit {name} --target price -o own.tube --preset fast --categorical rooms"
    if name == "coded.csv":
        assert "--categorical doors" in run(command, code=1).err
        command += ",doors"
    assert "Categories (3): rooms, town, doors" in run(command).err
    assert "not seen" not in run(f"predict own.tube {name}").err


def test_a_formulas_error_is_missing(run):
    for name, cell in [("error.csv", "#DIV/0!"), ("empty.csv", "")]:
        Path(name).write_text(f"area,rooms,town,listed\n{cell},2,Bern,2020-05-01\n")
    expected = intervals(run("predict m.tube empty.csv"))
    assert np.array_equal(intervals(run("predict m.tube error.csv")), expected)


def test_a_header_alone_gives_a_header(run):
    Path("none.csv").write_text("area,rooms,town,listed")
    assert run("predict m.tube none.csv").out == "area,rooms,town,listed,prediction,lower,upper\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: ",".join(f"c{i}" for i in range(16_385)) + "\n", "the limit is 16,384"),
        (lambda: "x,y\n" + "a" * 131_073 + ",1\n", "131,072 characters"),
        (lambda: "x,y\n" + "a,1\n" * 60 + "a" * 131_073 + ",1\n", "Row 62 of column 'x'"),
        (lambda: "x,y\n" + "a,1\n" * 60 + '"' + "a,1\n" * 900_000, "quotation mark"),
        (lambda: "x" * 3_000_000, "1 MiB"),
    ],
)
def test_limits(run, content, message):
    Path("huge.csv").write_text(content())
    assert message in run("fit huge.csv --target y -o own.tube", code=1).err


@given(st.lists(st.text(st.sampled_from('a1 ,;"\n\r\t=é'), min_size=1), min_size=1, max_size=5))
def test_written_text_reads_back(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("round") / "out.csv"
    frame = pd.DataFrame({"n": range(60 + len(texts)), "text": ["plain"] * 60 + texts})
    write_frame(frame, path)
    with open_table(path) as table:
        read = read_whole(table).table["text"].to_pylist()[60:]
    assert [text.removeprefix("'") for text in read] == texts
    assert not any(text.lstrip().startswith("=") for text in read)


def damaged(data, rng):
    data = bytearray(data)
    junk = [b'"', b",", b";", b"\n", b"\r", b"\0", b"\xff", b"1e999", b"-", b"9" * 30, b"/", b"<"]
    for place in rng.integers(len(data), size=rng.integers(1, 4)):
        kind, span = rng.integers(4), slice(place, place + rng.integers(1, 9))
        if kind == 0:
            data[span] = junk[rng.integers(len(junk))]
        elif kind == 1:
            data[span] = rng.bytes(len(data[span]))
        elif kind == 2:
            data[place:place] = data[span] * 3
        else:
            del data[span if rng.random() < 0.8 else slice(place + 1, None)]
    return bytes(data)


def damaged_inside(data, rng):
    """Damage one member of a zip, and leave the zip itself sound."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(buffer, "w") as target:
        chosen = rng.choice(source.namelist())
        for name in source.namelist():
            target.writestr(
                name, damaged(source.read(name), rng) if name == chosen else source.read(name)
            )
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["few.csv", "few.tsv", "few.parquet", "few.xlsx", "m.tube"])
def test_fuzzed_files_give_a_result_or_a_message(run, new_houses, name):
    """`run` fails on a traceback. Set FUZZ_ROUNDS for a longer run."""
    rng, table = np.random.default_rng(0), pd.concat(new_houses, axis=1)[:12]
    write_frame(table, Path("few.csv" if name == "m.tube" else name))
    whole, refusals = Path(name).read_bytes(), 0
    for round_ in range(int(os.environ.get("FUZZ_ROUNDS", "40"))):
        is_inside = whole.startswith(b"PK") and round_ % 2
        Path(name).write_bytes((damaged_inside if is_inside else damaged)(whole, rng))
        command = ["predict", "evaluate"][round_ // 2 % 2]
        output = run(f"{command} m.tube {'few.csv' if name == 'm.tube' else name}", code=(0, 1))
        refusals += "Error: " in output.err
        assert output.out or "Error: " in output.err
    assert refusals > 5


@pytest.mark.parametrize("later", ["fine", '12" pipe'])
def test_an_open_quotation_mark_is_refused(run, later):
    rows = [f"50,2,Bern,2020-05-01,{note}" for note in ["a"] * 70 + ['"big', "b", later, "c"]]
    Path("open.csv").write_text("\n".join(["area,rooms,town,listed,note", *rows]))
    assert "Row 72 of open.csv opens a quotation mark" in run("predict m.tube open.csv", 1).err


def test_zoned_times_mean_the_same_as_text(run, houses):
    X, y = houses
    times = (X["listed"] + pd.to_timedelta(X.index % 24, "h")).dt.tz_localize("Asia/Tokyo")
    table = X.assign(listed=times, price=y + 900 * (times.dt.hour < 9))
    table.to_parquet("zoned.parquet")
    table.to_csv("zoned.csv", index=False)
    run("fit zoned.parquet --target price -o own.tube --preset fast")
    expected = intervals(run("predict own.tube zoned.parquet"))
    assert np.array_equal(intervals(run("predict own.tube zoned.csv")), expected)
    as_text = tubeloss.load("own.tube").predict_frame(pd.read_csv("zoned.csv"))
    assert as_text.to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["totals.csv", "totals.xlsx"])
def test_a_row_of_totals_is_left_out(run, new_houses, name):
    table = pd.concat(new_houses, axis=1)
    table = table.reindex(range(1001)).astype({"area": object})
    table.loc[1000, ["area", "price"]] = "Total", table["price"].sum()
    table.to_excel(name, index=False) if "xlsx" in name else table.to_csv(name, index=False)
    output = run(f"evaluate m.tube {name}")
    assert "Left out row 1002" in output.err
    assert output.out == run("evaluate m.tube new.csv").out


@pytest.mark.parametrize(
    ("options", "before", "rows"),
    [
        ({"sep": ";"}, "Sales report\n", 5),
        ({"sep": "\t"}, "Title\n" * 6, 200),
        ({}, "Sales, all towns, final\n", 200),
        ({}, ",Features,,,Outcome\n", 200),
        ({"date_format": "%m/%d/%y"}, "", 200),
        ({"date_format": "%d-%b-%y"}, "", 200),
        ({"date_format": "%m/%d/%Y %I:%M %p"}, "", 200),
        ({"date_format": "%B %d, %Y"}, "", 200),
    ],
)
def test_titles_and_dates_of_exports(run, new_houses, options, before, rows):
    table = pd.concat(new_houses, axis=1)[:rows]
    Path("clean.csv").write_text(table.to_csv(index=False), "utf-8")
    Path("saved.csv").write_text(before + table.to_csv(index=False, **options), "utf-8")
    assert run("evaluate m.tube saved.csv") == run("evaluate m.tube clean.csv")


def test_labels_match_across_formats_and_in_our_own_output(run, houses):
    X, y = houses
    table = X.assign(town=X["town"].replace("Bern", "+A"), price=y)
    table.to_csv("euro.csv", index=False, sep=";", decimal=",")
    run("fit euro.csv --target price -o own.tube --preset fast --categorical rooms")
    run("predict own.tube euro.csv -o out.csv")
    table["town"] = table["town"].str.upper().astype("category")
    table.astype({"rooms": float}).to_parquet("typed.parquet")
    table.astype({"rooms": float}).to_csv("floats.csv", index=False)
    for name in ("out.csv", "typed.parquet", "floats.csv"):
        assert run(f"evaluate own.tube {name}") == run("evaluate own.tube euro.csv")


@pytest.mark.parametrize(
    ("character", "option"),
    [(" ", "space"), ("\t", "TAB"), ("\t", r"'\t'"), (":", ":"), ("¦", "¦")],
)
def test_a_named_delimiter(run, new_houses, character, option):
    table = pd.concat(new_houses, axis=1)[:20].assign(note=f"a{character}b")
    table.to_csv("clean.csv", index=False)
    table.to_csv("odd.txt", index=False, sep=character)
    assert run(f"predict m.tube odd.txt --delimiter {option}") == run("predict m.tube clean.csv")
    if character != "\t":
        assert "--delimiter" in run("predict m.tube odd.txt", code=1).err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit train.csv --target price --target=area -o own.tube", "given 'price' and 'area'"),
        ("predict m.tube new.csv -o a.csv --output b.csv", "--output takes one value"),
        ("evaluate m.tube new.csv --sheet a --sheet b", "--sheet takes one value"),
        ("fit a --target y -o m --text-pair a b --text-pair a c", "--text-pair takes one value"),
        ("predict m.tube new.csv --delimiter ';;'", "give tab, space or one character"),
    ],
)
def test_mistaken_options(run, command, message):
    assert message in " ".join(run(command, code=2).err.replace("│", "").split())


def test_an_option_may_repeat_its_value(run):
    command = "evaluate m.tube new.csv --json --level 0.8"
    assert run(f"{command} --level .80 --json") == run(command)


def test_arguments_are_never_wildcards(run, monkeypatch):
    settings = {}
    monkeypatch.setattr(app, "app", lambda **given: settings.update(given) or sys.exit(0))
    run("predict m.tube new.csv --na ?")
    assert settings["windows_expand_args"] is False


def test_outputs_that_cannot_be_written_are_refused_first(run):
    """The input does not exist, so any other error would be about that."""
    Path("kept.csv").write_text("old")
    Path("kept.csv").chmod(0o444)
    assert "kept.csv: it is read-only" in run("predict m.tube none.csv -o kept.csv", 1).err
    assert Path("kept.csv").read_text() == "old"
    if sys.platform == "linux":  # Not even the superuser can add a file to this folder.
        assert "/proc/m.tube: Cannot be" in run("fit none.csv --target y -o /proc/m.tube", 1).err


@pytest.mark.parametrize("output", ["out.csv", "out.xlsx"])
def test_sigterm_leaves_no_temporary_files(run, monkeypatch, tmp_path, output):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(predict, "predict_batch", lambda *_: signal.raise_signal(signal.SIGTERM))
    before = set(tmp_path.iterdir())
    run(f"predict m.tube new.csv -o {output}", code=143)
    assert set(tmp_path.iterdir()) == before


def test_a_console_that_is_not_utf8(run, new_houses, monkeypatch):
    pd.concat(new_houses, axis=1).assign(shop="東京").to_csv("shops.csv", index=False)
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    run("evaluate m.tube shops.csv --by shop")
    console.flush()
    assert rb"\u6771\u4eac" in console.buffer.getvalue()


def test_rounding_errors_are_not_named_as_drivers():
    lines = pd.DataFrame({"feature": ["", "a", "b"] * 2, "width": [60, 3e-11, -1e-12, 60, 0, -2]})
    assert list(batches._strongest(lines, "width", 2)) == ["", "b -2"]
