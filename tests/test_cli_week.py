"""A planner's week in the shell: wide sheets, saved forecasters and re-sent exports."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.helpers import long_table, seasonal_panel
from tubeloss import TubeForecaster, load
from tubeloss.cli.inputs import whole_table
from tubeloss.cli.options import Layout
from tubeloss.cli.series_tables import read_first_tables
from tubeloss.cli.source import Source
from tubeloss.cli.times import times_in

pytestmark = pytest.mark.filterwarnings("ignore:The history is too short")
FAST = "--horizon 3 --preset fast"
SALES = long_table(seasonal_panel(4, 42).round(), "MS").rename(
    columns={"ds": "month", "y": "units"}
)
SALES = SALES.assign(
    shop=np.repeat(["north", "south"], 84), item=np.tile(np.repeat(["007", "tea"], 42), 2)
)
SALES = SALES[["shop", "item", "month", "units"]]
PAST = SALES[SALES["month"] < "2023-04"]


def table(output):
    return pd.read_csv(io.StringIO(output.out), dtype={"item": str})


def by_period(sales, form="%Y-%m-%d"):
    sheet = sales.pivot(index=["shop", "item"], columns="month", values="units")
    return sheet.set_axis(sheet.columns.strftime(form), axis=1).reset_index()


def read(path, time=None, ids=(), static=()):
    model = TubeForecaster(3)
    with whole_table(Source(Path(path))) as reader:
        layout = Layout(time, None, list(ids), list(static), is_wide=True)
        return read_first_tables(model, layout, reader, None)[0]


def test_a_week(run):
    PAST.to_excel("sales.xlsx", index=False)
    first = run(
        f"forecast sales.xlsx --time month --target units --id shop --id item {FAST} "
        "--level 0.8 --level 0.95 --save f.tube"
    )
    bounds = ["tube-lo-95", "tube-lo-80", "tube-hi-80", "tube-hi-95"]
    assert list(table(first)) == ["shop", "item", "month", "tube", *bounds]
    assert run("predict f.tube").out == first.out

    export = pd.concat([SALES, SALES[-5:].assign(item="mugs")], ignore_index=True)
    export.loc[[36, 37], "units"] += 1
    export.rename(columns=str.upper).to_csv(
        "export.csv", index=False, sep=";", date_format="%d.%m.%Y"
    )
    figures = json.loads(run("evaluate f.tube export.csv --json --level 0.8 --by shop").out)
    said = table(first).assign(units=SALES.drop(index=PAST.index)["units"].to_numpy())
    assert figures["rows"] == 12
    assert figures["coverage"] == said["units"].between(said[bounds[1]], said[bounds[2]]).mean()
    assert list(figures["coverage_by_group"]) == ["north", "south"]
    assert "naive" in run("evaluate f.tube export.csv --side upper --report r.html").out
    assert "Past forecasts for north | 007" in Path("r.html").read_text("utf-8")

    counts = "17 new values, 2 revised values, 1 new series"
    assert counts in run("update f.tube export.csv -o f.tube").out
    assert counts in run("info f.tube").out
    second = table(run("predict f.tube --side upper --level 0.9 --plot fans.png"))
    assert (len(second), second["month"][0], list(second)[-1]) == (15, "2023-07-01", "tube-hi-90")
    totals = table(run("predict f.tube --total --by SHOP --steps 2"))
    assert totals["tube"].sum() == pytest.approx(second["tube"][second["month"] < "2023-09"].sum())
    assert "backtest" in run("evaluate f.tube export.csv").err

    assert "tubeloss update" in run("predict f.tube export.csv", code=1).err
    assert "tubeloss update" in run("calibrate f.tube export.csv -o g.tube", code=1).err
    assert "takes no --explain" in run("predict f.tube --explain", code=2).err
    assert "takes no --steps" in run("predict m.tube new.csv --steps 2", code=2).err
    assert "needs a TABLE" in run("predict m.tube", code=2).err


def test_features_of_a_saved_forecaster(run):
    df = long_table(seasonal_panel(2, 100)).assign(promo=np.random.default_rng(0).random(200) < 0.3)
    df["y"] += 30 * df["promo"]
    for name, days in {"past": slice(94), "plan": slice(94, 97), "next": slice(97, 100)}.items():
        rows = df[df["ds"].isin(df["ds"][days])]
        rows.drop(columns=["y"] * (name != "past")).to_csv(f"{name}.csv", index=False)
    first = run(f"forecast past.csv --time ds --target y {FAST} --future plan.csv --save f.tube")
    assert run("predict f.tube plan.csv").out == first.out
    assert "needs the future values of promo" in run("predict f.tube", code=1).err
    df.assign(y=df["y"].mask(df["ds"] >= df["ds"][97])).to_csv("export.csv", index=False)
    expected = load("f.tube").update(df[df["ds"] < df["ds"][97]]).predict(df)["tube"]
    run("update f.tube export.csv -o f.tube")
    for command in ("predict f.tube next.csv", "predict f.tube"):
        assert table(run(command))["tube"].to_numpy() == pytest.approx(expected)


def test_a_week_on_wide_sheets(run):
    by_period(PAST, "%b-%y").to_excel("sales.xlsx", index=False)
    for options in ("", "--time month --target units"):
        assert "add --wide" in run(f"forecast sales.xlsx {FAST} {options}", code=1).err
    result = table(run(f"forecast sales.xlsx --wide {FAST} --save f.tube --max 60"))
    model = TubeForecaster(3, id_col=["shop", "item"], time_col="month", target_col="units")
    expected = model.set_params(preset="fast", random_state=0, limits=(0, 60)).fit(PAST).predict()
    assert result.iloc[:, 3:].to_numpy() == pytest.approx(expected.iloc[:, 3:].to_numpy())
    assert "lowest 0 for series that were never negative, highest 60" in run("info f.tube").out
    by_period(SALES[SALES["month"] == "2023-04-01"], "%b-%y").to_csv("april.csv", index=False)
    assert "4 new values, 0 revised values, 0 new" in run("update f.tube april.csv -o f.tube").out


def test_limits(run):
    long_table(seasonal_panel(1, 60)).to_csv("a.csv", index=False)
    command = f"forecast a.csv --time ds --target y {FAST}"
    free = table(run(command)).iloc[:, 2:]
    low, high = free["tube"].min() + 0.1, free["tube"].max() - 0.1
    held = table(run(f"{command} --min {low} --max {high}")).iloc[:, 2:]
    assert held.to_numpy() == pytest.approx(free.clip(low, high).to_numpy())
    assert "below --max" in run(f"{command} --min 3 --max 2", code=2).err


def test_max_alone_keeps_the_floor_of_what_was_never_negative(run):
    noise = np.random.default_rng(0).normal(size=(4, 100))
    rows = long_table(np.vstack([np.abs(noise[:3]), noise[3:] - 5]))
    rows.to_csv("a.csv", index=False)
    command = f"forecast a.csv --time ds --target y --id unique_id --level 0.99 {FAST}"
    free, held = (table(run(command + more)).iloc[:, 2:] for more in ("", " --max 1"))
    assert free.to_numpy().max() > 1
    assert held.equals(free.clip(upper=1))

    pd.DataFrame({"x": noise[0], "y": (noise[0] + noise[1]).clip(0, 3)}).to_csv("b.csv")
    run("fit b.csv --target y --features x --preset fast --max 3 -o m.tube")
    assert table(run("predict m.tube b.csv"))["lower"].min() == 0


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%b-%y", "%Y%m", "%d/%m/%Y", "X%Y.%m", "Sales %b %Y", None]
)
def test_a_column_for_each_period(tmp_path, form):
    sheet = by_period(SALES, form or "%Y-%m-%d")
    if not form:
        sheet.columns = ["shop", "item", *SALES["month"][:42]]
    sheet["Total"] = sheet.iloc[:, 2:].sum(axis=1)
    sheet.insert(14, "2020" if form != "%Y%m" else "Q4 2020", 9)
    sheet.insert(2, "price", [1.5, 2, 1.5, 2])
    sheet.loc[4] = ["Total", None, None, *sheet.iloc[:, 3:].sum()]
    sheet.to_excel(tmp_path / "a.xlsx", index=False)
    found = read(tmp_path / "a.xlsx").astype({"ds": SALES["month"].dtype})
    assert found.to_numpy().tolist() == SALES.to_numpy().tolist()


def test_a_row_for_each_year(tmp_path):
    parts = SALES.assign(year=SALES["month"].dt.year, name=SALES["month"].dt.strftime("%b"))
    sheet = parts.pivot(index=["shop", "item", "year"], columns="name", values="units")
    sheet.to_excel(tmp_path / "a.xlsx")
    found = read(tmp_path / "a.xlsx").sort_values(["shop", "item", "ds"])
    assert found.to_numpy().tolist() == SALES.to_numpy().tolist()
    (tmp_path / "a.csv").write_text(",Q1,Q2,Q3,Q4\n2022,1,2,3,4\n2023,5,6,7,\n")
    found = read(tmp_path / "a.csv")
    assert (list(found["y"]), found["ds"].max()) == ([*range(1, 8)], pd.Timestamp("2023-07-01"))


def test_item_numbers_are_not_years(tmp_path):
    (tmp_path / "a.csv").write_text("sku,W1,W2,W3\n2001,1,2,3\n2002,4,5,6\n")
    assert list(read(tmp_path / "a.csv", ids=["sku"])["ds"]) == [1, 2, 3] * 2
    with pytest.raises(ValueError, match="with --id"):
        read(tmp_path / "a.csv")


def test_a_column_for_each_step(tmp_path):
    (tmp_path / "a.csv").write_text("id,zone,d_1,d_2,d_3\na,01,,5,6\nb,02,7,,9\n")
    assert read(tmp_path / "a.csv", ids=["id"], static=["zone"]).to_numpy().tolist() == [
        ["a", 2, 5, "01"],
        ["a", 3, 6, "01"],
        ["b", 1, 7, "02"],
        ["b", 3, 9, "02"],
    ]
    with pytest.raises(ValueError, match="step numbers, that of the series with --id"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize("time", [None, "Month"])
@pytest.mark.parametrize("names", [["north", "south"], ["2001", "2002"]])
def test_a_column_for_each_series(run, names, time):
    tea = SALES[SALES["item"] == "tea"]
    sheet = tea.pivot(index="month", columns="shop", values="units").set_axis(names, axis=1)
    sheet.assign(All=sheet.sum(axis=1), note="fine").to_csv("a.csv")
    found = read("a.csv", time, ids=["shop"]).sort_values("shop", kind="stable")
    assert list(found) == ["shop", "month", "y"]
    assert (list(found["shop"].unique()), list(found["y"])) == (names, list(tea["units"]))
    assert "add --wide" in run(f"forecast a.csv --time month --target units {FAST}", code=1).err


def test_later_files_are_read_as_the_first_was(run):
    past, export = (rows.replace("north", "север") for rows in (PAST, SALES))
    command = f"--time month --target units --id shop,item {FAST} --save f.tube"
    for name, rows in {"past": past, "export": export}.items():
        rows.to_csv(f"{name}.csv", index=False, sep="^", encoding="cp1251")
        with pd.ExcelWriter(f"{name}.xlsx") as book:
            rows.assign(units=0).to_excel(book, sheet_name="Budget", index=False)
            rows.to_excel(book, sheet_name="Actual", index=False)
    for suffix, options in [("csv", "--delimiter ^ --encoding cp1251"), ("xlsx", "--sheet actual")]:
        run(f"forecast past.{suffix} {command} {options}")
        output = run(f"update f.tube export.{suffix} -o f.tube")
        assert "12 new values, 0 revised values, 0 new series" in output.out


@pytest.mark.parametrize(
    ("name", "freq", "is_date"), [("t", "MS", True), ("Date", "D", True), ("t", "D", False)]
)
def test_excel_day_numbers(tmp_path, name, freq, is_date):
    days = pd.date_range("2023-12-01", periods=30, freq=freq)
    numbers = (days - pd.Timestamp("1899-12-30")).days
    pd.DataFrame({"a": range(30), name: numbers}).to_csv(tmp_path / "a.csv", index=False)
    assert list(read(tmp_path / "a.csv", name)[name]) == list(days if is_date else numbers)
    with whole_table(Source(tmp_path / "a.csv")) as reader:
        assert list(times_in(reader, name, after=pd.Series(days[:5]))) == list(days)


def test_the_dates_need_not_come_first_and_a_launch_date_is_no_time(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,month\n7,2001,Jan-23\n8,2002,Feb-23\n")
    assert list(read(tmp_path / "a.csv")) == ["unique_id", "month", "y"]
    (tmp_path / "a.csv").write_text("item,launch,Jan-23,Feb-23,Mar-23\na,2020-01-05,1,2,3\n")
    assert read(tmp_path / "a.csv")["ds"].dt.month.tolist() == [1, 2, 3]
