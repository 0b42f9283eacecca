import re

import pandas as pd
import pytest

from tests.helpers import ROOT, long_table, run_examples, run_shell_examples, seasonal_panel


@pytest.mark.parametrize(
    "page",
    [
        "tables",
        "decisions",
        "trust",
        "kernel",
        "forecasting",
        "from-mapie",
        "scaling-out",
        "../README",
    ],
)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(f"docs/{page}.md")["model"].fitted_


@pytest.mark.parametrize("page", ["command-line", "forecasting", "scaling-out", "../README"])
def test_shell_examples(page, run, houses, new_houses):
    sales, later = (pd.concat(rows, axis=1).assign(id=7) for rows in (houses, new_houses))
    sales.to_csv("sales.csv", index=False)
    later.to_csv("later.csv", index=False)
    later.drop(columns="price").to_csv("new.csv", index=False)
    for table, folder in [(sales, "orders"), (later, "new-orders")]:
        table.to_parquet(folder, partition_cols=["town"], index=False)
    daily = long_table(seasonal_panel(2, 300)).set_axis(["shop", "day", "sales"], axis=1)
    daily[: 600 if page == "forecasting" else 300].to_csv("daily.csv", index=False)
    daily.rename(columns={"shop": "item"}).to_parquet("sales", partition_cols=["item"], index=False)
    assert all(
        output.out or "Wrote" in output.err for output in run_shell_examples(f"docs/{page}.md", run)
    )


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.filterwarnings("ignore:Labels, entities or blanks")  # One airline is very rare.
def test_the_late_flights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/late-flights.md")
    assert (names["tenths"]["said"] - names["tenths"]["happened"]).abs().median() < 0.04
    names["plt"].close()


def test_the_portfolio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/portfolio.md")
    (whole,), added = names["whole"].itertuples(), names["added"].sum()
    assert whole.lower < names["actual"].sum() < whole.upper
    assert whole.upper - whole.lower < (added["upper"] - added["lower"]) / 4
    names["plt"].close()
