import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tubeloss
from tests.helpers import ROOT, intervals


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
    ("command", "message"),
    [
        ("fit train.csv --target prise -o own.tube", "Did you mean 'price'?"),
        ("fit train.csv --target PRI -o own.tube", "Did you mean 'price'?"),
        ("fit absent.csv --target price -o own.tube", "absent.csv: No such file"),
        ("fit train.csv --target price -o train.csv", "also an input"),
        ("fit train.csv --target price -o absent/own.tube", "folder does not exist"),
        ("fit train.csv --target price -o own.tube --preset paper", "--preset must be one of"),
        ("fit train.csv --target price -o own.tube --drop areal", "Did you mean 'area'?"),
        ("fit train.csv --target price -o own.tube --features price", "is the target"),
        ("fit train.csv --target price -o own.tube --calibrate-by listed", "must name groups"),
        ("fit train.csv --target price -o own.tube --time area", "not a column of dates"),
        ("fit train.csv --target price -o own.tube --sheet one", "not one"),
        ("fit train.csv --target price -o own.tube --min 2000", "lie outside limits"),
        ("fit train.csv --target price -o own.tube --time listed --drop listed", "must be among"),
        ("calibrate m.tube train.csv -o own.tube", "include training rows"),
        ("calibrate m.tube new.csv -o new.csv", "also an input"),
        ("evaluate m.tube new.csv --report out.csv", "should end in .html"),
        ("predict m.tube new.csv -o out.xls", "Use .csv, .tsv, .xlsx or .parquet"),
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


def test_columns_get_their_roles(run, houses):
    X, y = houses
    weights, owners = np.arange(400) % 4, np.arange(400) // 5
    X.assign(w=weights, owner=owners, price=y).to_csv("roles.csv", index=False)
    output = run(
        "fit roles.csv --target price -o own.tube --preset fast --weight W --group owner "
        "--drop rooms,listed"
    )
    assert "Left out 100 rows of weight 0: 2, 6," in output.err
    assert "Left out as asked (4): rooms, listed, w, owner" in output.err
    expected = tubeloss.TubeRegressor(preset="fast", random_state=0)
    expected.fit(X[["area", "town"]], y, weights, owners)
    assert tubeloss.load("own.tube").predict_interval(X) == pytest.approx(
        expected.predict_interval(X)
    )
    run("fit roles.csv --target price -o own.tube --preset fast --features town --features AREA")
    assert list(tubeloss.load("own.tube").feature_names_in_) == ["town", "area"]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda y, u: {"land": y * u, "house": y * (1 - u)}, "land and house give price away"),
        (lambda y, u: {"rate": u.round(3), "cost": (y / u).round(2)}, "rate and cost give"),
        (lambda y, u: {"log": np.log(y).where(u < 0.7)}, "fit again with --drop log"),
        (lambda y, u: {"guess": y * (0.8 + 0.4 * u)}, None),
    ],
)
def test_giveaways_are_pointed_out(run, houses, extra, message):
    X, y = houses
    u = np.random.default_rng(0).uniform(0.1, 0.9, len(y))
    X.assign(**extra(y, u), price=y).to_csv("leaky.csv", index=False)
    notes = run("fit leaky.csv --target price -o own.tube --preset fast").err
    assert message in notes if message else "away" not in notes


def test_levels_sides_and_far_rows(run, house_model, new_houses):
    X = new_houses[0][:20].copy()
    X.loc[3, "area"] = 50_000
    X.to_csv("few.csv", index=False)
    output = run("predict m.tube few.csv --level 0.95 --level 0.8 --side upper --flag-far")
    result = pd.read_csv(io.StringIO(output.out))
    assert list(result) == [*X, "prediction", "upper_80", "upper_95", "far_outside"]
    expected = house_model.predict_interval(X, 0.95, side="upper")[:, 1]
    assert result["upper_95"].to_numpy() == pytest.approx(expected)
    assert result["far_outside"].dropna().to_dict() == {3: "area"}
    assert "1 of 20 rows lie far outside" in run("predict m.tube few.csv").err


def test_a_scheduled_check_fails_until_the_model_is_recalibrated(run, new_houses):
    shifted = new_houses[0].assign(price=new_houses[1] + 200)
    shifted[:500].to_csv("fresh.csv", index=False)
    shifted[500:].to_csv("later.csv", index=False)
    run("evaluate m.tube later.csv")
    assert json.loads(run("evaluate m.tube later.csv --fail-if-short --json", code=3).out)
    assert (
        "for each town (3)" in run("calibrate m.tube fresh.csv -o m.tube --calibrate-by Town").out
    )
    assert "By town" in run("evaluate m.tube later.csv --fail-if-short").out
    assert "no verdict" in run("evaluate m.tube fresh.csv --fail-if-short", code=1).err
    described = run("info m.tube").out
    for fact in ["Target: price, learned from 400 rows", "on 500 fresh rows", "Dates (1): listed"]:
        assert fact in described


def test_calibrating_by_a_column_that_is_no_feature(run, houses):
    X, y = houses
    X.assign(shop=["=tiny"] * 5 + ["North", "NORTH ", "south"] * 131 + [None] * 2, price=y).to_csv(
        "shops.csv", index=False
    )
    output = run("fit shops.csv --target price -o own.tube --calibrate-by shop --drop shop")
    assert "for each shop (2): North, south" in output.out
    assert "(2): =tiny, (missing)" in output.out
    assert "no column 'shop'" in run("predict own.tube new.csv", code=1).err
    groups = json.loads(run("evaluate own.tube shops.csv --json").out)["coverage_by_group"]
    assert groups["North"]["rows"] == 262


@pytest.mark.parametrize("name", ["table", "kernel", "forecaster"])
def test_info_on_released_files(run, name):
    assert "Level: 9" in run(f"info '{ROOT}/tests/released/{name}.tube'").out


@pytest.mark.skipif(sys.platform == "win32", reason="These are POSIX signals and pipes.")
@pytest.mark.parametrize("how", ["pipe", "interrupt"])
def test_a_closed_pipe_and_ctrl_c_end_quietly(run, how):
    header, _, rows = Path("new.csv").read_text("utf-8").partition("\n")
    Path("long.csv").write_text(f"{header}\n{rows * 5}", "utf-8")
    command = [sys.executable, "-m", "tubeloss", "predict", "m.tube", "long.csv"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A shell's background job ignores Ctrl-C, and its children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline().startswith(b"area,")
        if how == "pipe":
            process.stdout.close()
        else:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        assert process.stderr.read() == b""
        assert process.wait() in ((0, 1, 141) if how == "pipe" else (130,))


def test_fit_and_predict_tell_of_new_customers(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"customer": np.arange(1000) // 5, "x": rng.normal(size=1000)})
    table["y"] = 3 * rng.normal(size=200)[table["customer"]] + rng.normal(size=1000)
    table[:900].to_csv("visits.csv", index=False)
    table[895:905].to_csv("next.csv", index=False)
    output = run("fit visits.csv --target y -o v.tube")
    assert "Held-out coverage" in output.out
    assert "For a customer that training never saw" in output.out
    assert "5 of 10 rows" in run("predict v.tube next.csv").err


@pytest.mark.parametrize(
    ("command", "slow"),
    [
        ("info m.tube", {"numpy"}),
        ("predict m.tube new.csv --above 9", {"sklearn", "lightgbm", "scipy.stats"}),
        ("evaluate m.tube new.csv", {"sklearn", "lightgbm", "scipy.stats"}),
    ],
)
def test_asking_a_model_imports_no_library_for_fitting(run, command, slow):
    arguments = [sys.executable, "-X", "importtime", "-m", "tubeloss", *command.split()]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout == run(command).out
    assert "typer" in imported
    assert not imported & slow
