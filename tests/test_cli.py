import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tubeloss


def intervals(output):
    return pd.read_csv(io.StringIO(output.out)).iloc[:, -3:].to_numpy()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_fit_predict_evaluate_match_python(run, suffix, house_model, houses, new_houses):
    pd.concat(houses, axis=1).to_parquet("train.parquet")
    pd.concat(new_houses, axis=1).to_parquet("new.parquet")
    fitted = run(f"fit train.{suffix} --target price -o own.tube")
    assert "Fitting the bounds" in fitted.err
    assert f"{house_model.held_out_.coverage:.1%} of 400 rows" in fitted.out
    expected = house_model.predict_frame(new_houses[0])
    assert intervals(run(f"predict own.tube new.{suffix}")) == pytest.approx(expected.to_numpy())
    run(f"predict own.tube new.{suffix} -o out.parquet")
    assert list(pd.read_parquet("out.parquet")) == [*houses[0], "price", *expected]
    result = json.loads(run(f"evaluate own.tube new.{suffix} --json").out)
    bounds = new_houses[1], expected["lower"], expected["upper"]
    assert result["coverage"] == tubeloss.metrics.coverage(*bounds)
    assert result["interval_score"] == pytest.approx(tubeloss.metrics.interval_score(*bounds))


def test_kernel_model(run):
    run("fit train.csv --target price -o own.tube --model kernel")
    assert isinstance(tubeloss.load("own.tube"), tubeloss.KernelTubeRegressor)
    assert json.loads(run("evaluate own.tube new.csv --json").out)["coverage"] > 0.85


def test_verdicts(run, new_houses):
    output = run("evaluate m.tube train.csv")
    assert "training rows" in output.err
    assert "promised" not in output.out
    new_houses[0].assign(price=new_houses[1] + 200).to_csv("shifted.csv")
    assert (
        "significantly below the promised 80%" in run("evaluate m.tube shifted.csv --level 0.8").out
    )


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
        ("x,y\n" + "1,2\n" * 30 + "1,2,3\n", "Row #32"),
        (
            "x,y\n" + "1,2\n" * 10 + "\n?0.2,3\n",
            "'x' should hold numbers, but see rows 13 ('?0.2')",
        ),
        ("x,y\n1,tall\n2,short\n", "'y' should hold numbers, but see rows 2 ('tall')"),
        ("x,y\n" + "01/02/2020,2\n" * 10, "--date-format"),
        ("x;y\n" + "1.234;2\n" * 10, "--decimal"),
    ],
)
def test_bad_tables(run, tmp_path, content, message):
    (tmp_path / "bad.csv").write_text(content)
    assert message in run("fit bad.csv --target y -o own.tube", code=1).err
    assert not (tmp_path / "own.tube").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit train.csv --target prise -o own.tube", "Did you mean 'price'?"),
        ("fit absent.csv --target price -o own.tube", "absent.csv: No such file"),
        ("fit train.csv --target price -o train.csv", "also an input"),
        ("fit train.csv --target price -o absent/own.tube", "folder does not exist"),
        ("fit train.csv --target price -o own.tube --preset paper", "--preset must be one of"),
        ("predict m.tube new.csv -o m.tube", "also an input"),
        ("predict new.csv m.tube", "not a tubeloss model"),
        ("predict m.tube new.csv --level 0.999", "at least 999 rows"),
    ],
)
def test_mistakes(run, command, message):
    assert message in run(command, code=1).err


def test_level_as_a_percentage(run):
    assert "fraction" in run("fit train.csv --target price -o own.tube --level 90", code=2).err


def test_demo(run):
    assert "consistent with the promised 90%" in run("demo").out


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tubeloss", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "scipy", "sklearn", "lightgbm", "pyarrow", "torch"}
