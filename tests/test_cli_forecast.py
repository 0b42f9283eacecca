import io
from pathlib import Path

import matplotlib.image
import numpy as np
import pandas as pd
import pytest

from tests.helpers import long_table, seasonal_panel
from tubeloss import TubeForecaster

pytestmark = pytest.mark.filterwarnings("ignore:The history is too short")
SHOPS = "--time day --target sales --id shop --horizon 4"
NAMES = {"unique_id": "shop", "ds": "day", "y": "sales"}


def table(output):
    return pd.read_csv(io.StringIO(output.out), dtype={"shop": str}, keep_default_na=False)


def test_panel_with_future_backtest_and_plot(run):
    df = long_table(seasonal_panel(2, 124)).rename(columns=NAMES)
    df["shop"] = df["shop"].map({"s0": "007", "s1": "NA"})
    df["promo"] = np.random.default_rng(0).random(248) < 0.3
    df["sales"] += 30 * df["promo"]
    past, future = df[df["day"] < "2020-04-30"], df[df["day"] >= "2020-04-30"]
    past.to_csv("past.csv", index=False)
    future.drop(columns="sales").to_csv("future.csv", index=False, sep=";", date_format="%d.%m.%Y")
    output = run(
        f"forecast past.csv {SHOPS} --future future.csv --backtest --plot fan.png --level 0.8"
    )
    model = TubeForecaster(4, id_col="shop", time_col="day", target_col="sales", random_state=0)
    expected = (
        model.set_params(future_features=["promo"], confidence_level=0.8).fit(past).predict(future)
    )
    result = table(output)
    assert list(result) == list(expected)
    assert list(result["shop"]) == list(future["shop"])
    assert result.iloc[:, 2:].to_numpy() == pytest.approx(expected.iloc[:, 2:].to_numpy())
    for words in ["of 24 values", "repeats the last 7 steps", "by steps ahead: 1:", "by promo:"]:
        assert words in output.err
    assert matplotlib.image.imread("fan.png").std() > 0


@pytest.mark.parametrize("form", ["%m/%d/%Y", "%d/%m/%Y"])
def test_ambiguous_dates_take_the_regular_reading(run, form):
    df = long_table(seasonal_panel(1, 72), "MS").drop(columns="unique_id")
    df.to_csv("months.csv", index=False, date_format=form)
    result = table(run("forecast months.csv --time ds --target y --horizon 2"))
    assert list(result["ds"]) == ["2026-01-01", "2026-02-01"]
    assert "unique_id" not in result


def test_resampling_and_absent_days(run):
    sales = np.random.default_rng(0).poisson(1, (1, 280))
    df = long_table(sales).rename(columns=NAMES)
    df[df["sales"] > 0].to_csv("sales.csv", index=False)
    assert "--missing" in run(f"forecast sales.csv {SHOPS}", code=1).err
    assert table(run(f"forecast sales.csv {SHOPS} --missing zero"))["tube"].mean() == pytest.approx(
        1, abs=0.3
    )
    assert "--aggregate" in run(f"forecast sales.csv {SHOPS} --freq W", code=1).err
    weekly = table(run(f"forecast sales.csv {SHOPS} --freq W --aggregate sum"))
    assert weekly["tube"].mean() == pytest.approx(7, abs=2)


def test_destroyed_timestamps_are_refused_by_row(run):
    Path("meter.csv").write_text(
        "t,kwh\n10/12/2012 11:30,0.1\n" + "00:00.0,0.6\n30:00.0,0.2\n" * 40
    )
    assert (
        "rows 3 ('00:00.0')"
        in run("forecast meter.csv --time t --target kwh --horizon 2", code=1).err
    )


def test_header_without_rows(run):
    Path("empty.csv").write_text("t,y\n")
    assert "no rows" in run("forecast empty.csv --time t --target y --horizon 2", code=1).err


@pytest.mark.parametrize(
    ("horizon", "said"), [(4, "Known in advance: promo."), (5, "Not used: promo.")]
)
def test_last_rows_without_a_target_are_the_future(run, horizon, said):
    df = long_table(seasonal_panel(1, 84)).assign(town="Cork", promo=np.arange(84) % 5 == 1)
    df["y"] = (df["y"] + 40 * df["promo"]).where(df.index < 80)
    df.assign(visits=df["y"] * 2).to_csv("one.csv", index=False)
    output = run(f"forecast one.csv --time ds --target y --horizon {horizon}")
    assert said in output.err
    known = ["promo"] if horizon == 4 else []
    model = TubeForecaster(horizon, future_features=known, random_state=0).fit(df[:80])
    expected = model.predict(df if known else None)
    assert table(output)["tube"].to_numpy() == pytest.approx(expected["tube"].to_numpy())


@pytest.mark.parametrize(
    ("horizon", "said", "on_page"),
    [(30, "too short for 3 windows", "Past forecasts"), (90, "no backtest", "no backtest")],
)
def test_a_history_too_short_for_the_backtest(run, horizon, said, on_page):
    long_table(seasonal_panel(1, 90)).to_csv("short.csv", index=False)
    output = run(f"forecast short.csv --time ds --target y --horizon {horizon} --report r.html")
    assert len(table(output)) == horizon
    assert said in output.err
    assert on_page in Path("r.html").read_text("utf-8")


def test_holidays_by_code_or_from_a_file(run):
    days = pd.date_range("2021-01-01", "2023-07-01")
    fairs = pd.to_datetime(["2021-03-09", "2021-09-22", "2022-05-05", "2023-01-17", "2023-07-03"])
    y = 100 + 50 * days.isin(fairs) - 50 * ((days.month == 7) & (days.day == 4))
    y += np.random.default_rng(0).integers(-2, 3, len(days))
    pd.DataFrame({"day": days, "y": y}).to_csv("sales.csv", index=False)
    listed = pd.DataFrame({"ds": fairs, "holiday": "Fair"})
    listed.to_csv("fairs.csv", index=False, sep=";", date_format="%d.%m.%Y")
    command = "forecast sales.csv --time day --target y --horizon 3 --preset fast --holidays"
    assert table(run(f"{command} fairs.csv"))["tube"][1] == pytest.approx(150, abs=8)
    assert table(run(f"{command} US"))["tube"].to_numpy() == pytest.approx([100, 100, 50], abs=8)
    assert "ISO code" in run(f"{command} Narnia", code=1).err


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        ("--side upper", {"side": "upper"}),
        ("--quantile 0.9 --quantile 0.1", {"quantiles": [0.1, 0.9]}),
        ("--quantile 0.5 --side lower", {"quantiles": [0.5], "side": "lower", "level": 95}),
        ("--total --steps 2 --side lower", {"steps": 2, "side": "lower"}),
        ("--total --over series --by State", {"over": "series", "by": "state"}),
        ("--total --over both --quantile 0.5", {"over": "both", "quantiles": [0.5]}),
    ],
)
def test_sides_quantiles_and_totals(run, options, asked):
    df = long_table(seasonal_panel(3, 60)).assign(state=np.repeat(["WA", "NT", "WA"], 60))
    df.to_csv("sales.csv", index=False)
    command = "forecast sales.csv --time ds --target y --horizon 3 --preset fast --plot fan.svg"
    result = table(run(f"{command} {options}"))
    model = TubeForecaster(3, preset="fast", static_features=asked.get("by"), random_state=0).fit(
        df
    )
    expected = model.predict_total(**asked) if "--total" in options else model.predict(**asked)
    assert list(result) == list(expected)
    assert result.filter(like="tube").values == pytest.approx(expected.filter(like="tube").values)
    drawn = f"95% {asked['side']} bound" if "side" in asked else "95% interval"
    assert drawn in Path("fan.svg").read_text("utf-8")


def test_a_total_of_one_series_with_a_one_sided_report(run):
    long_table(seasonal_panel(1, 60)).drop(columns="unique_id").to_csv("one.csv", index=False)
    command = "forecast one.csv --time ds --target y --horizon 3 --preset fast"
    result = table(run(f"{command} --total --side upper --report r.html"))
    assert list(result) == ["tube", "tube-hi-95"]
    assert "Past forecasts" in Path("r.html").read_text("utf-8")
    assert "--total" in run(f"{command} --steps 2", code=2).err
    assert "at most" in run(f"{command} --total --steps 4", code=2).err
    assert "town" in run(f"{command} --total --by town", code=1).err


def test_groups_are_written_as_they_were_typed(run):
    df = long_table(seasonal_panel(4, 40)).assign(zip=np.repeat(["07000", "", "0260", "07000"], 40))
    df.to_csv("sales.csv", index=False)
    command = "forecast sales.csv --time ds --target y --horizon 2 --preset fast --total --by zip"
    assert [line.split(",")[0] for line in run(command).out.split()] == ["zip", "0260", "07000", ""]
