"""The manual's examples. Its links are checked when the site is built."""

import re

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from tests.helpers import ROOT, long_table, run_examples, run_shell_examples, seasonal_panel


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def stated(page, words):
    """Return the number that a page gives in place of the # in these words."""
    text = " ".join((ROOT / f"docs/{page}.md").read_text("utf-8").split())
    pattern = re.escape(words).replace(r"\#", r"(\d+(?:,\d{3})*)")
    return int(re.search(pattern, text)[1].replace(",", ""))


@pytest.mark.parametrize(
    "page", ["tables", "decisions", "trust", "kernel", "forecasting", "scaling-out", "../README"]
)
def test_python_examples(page):
    assert run_examples(f"docs/{page}.md")["model"].fitted_


def check_commands(page, run):
    outputs = run_shell_examples(f"docs/{page}.md", run)
    assert all(output.out or "Wrote" in output.err for output in outputs)


@pytest.mark.parametrize("page", ["command-line", "scaling-out", "../README"])
def test_shell_examples(page, run, houses, new_houses):
    sales, later = (pd.concat(rows, axis=1).assign(id=7) for rows in (houses, new_houses))
    sales.to_csv("sales.csv", index=False)
    sales.to_parquet("orders", partition_cols=["town"], index=False)
    later.to_csv("later.csv", index=False)
    later.drop(columns="price").to_csv("new.csv", index=False)
    daily = long_table(seasonal_panel(2, 150)).set_axis(["item", "day", "sales"], axis=1)
    daily[:150].to_csv("daily.csv", index=False)
    daily.to_parquet("sales", partition_cols=["item"], index=False)
    check_commands(page, run)


def test_a_planners_week(run):
    weekly = long_table(seasonal_panel(4, 61).round(), "W-MON")
    weekly = weekly.set_axis(["item", "week", "units"], axis=1)
    weekly["shop"] = weekly["item"].isin(["s0", "s1"]).map({True: "north", False: "south"})
    latest = weekly["week"].max()
    weekly[weekly["week"] < latest].to_excel("sales.xlsx", index=False)
    weekly.to_excel("export.xlsx", index=False)
    months = pd.period_range("2021-01", periods=48, freq="M").astype(str)
    pd.DataFrame(seasonal_panel(4, 48), list("abcd"), months).to_excel(
        "by-month.xlsx", index_label="item"
    )
    check_commands("forecasting", run)
    forecast = pd.read_excel("forecast.xlsx", engine="openpyxl")
    assert len(forecast) == 4 * 8
    assert forecast["week"].min() == latest + pd.Timedelta(weeks=1)


def test_pricing_a_house():
    names, about = run_examples("docs/house-price.md"), pytest.approx
    (price,), result = names["price"].itertuples(), names["result"]
    for words, value in {
        "expects about $#": price.prediction,
        "from about $#": price.lower,
        "to $#.": price.upper,
        "asking about $#": names["asking"].item(),
    }.items():
        assert value == about(stated("house-price", words), rel=0.05)
    assert 100 * names["chance"].item() == about(stated("house-price", "is about #%"), abs=3)
    assert 100 * result.coverage == about(stated("house-price", "About #%"), abs=2)
    assert result.rows["actual"].iloc[0] == stated("house-price", "sold for $#")
    assert names["reasons"][1:].set_index("feature")["width"].idxmax() == "Lot_Area"


def test_promising_a_delivery_time():
    names, about = run_examples("docs/delivery-time.md"), pytest.approx
    (promise,), by_day = names["promise"].itertuples(), names["by_day"]
    for words, value in {
        "take about # minutes": promise.prediction,
        "promise # minutes": promise.upper,
        "about # minutes shorter": names["fixed"] - names["promised"].mean(),
    }.items():
        assert value == about(stated("delivery-time", words), abs=1.5)
    assert names["late"].mean().tolist() == about([0.05, 0.05], abs=0.01)
    assert by_day["tubeloss"].max() < 0.08 < by_day.loc[["Fri", "Sat"], "one promise"].min()
