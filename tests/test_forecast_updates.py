"""Re-sent exports, ids, and checking a fitted forecaster on what has come since."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import long_table, seasonal_panel
from tubeloss import TubeForecaster, load
from tubeloss.series.columns import Columns
from tubeloss.series.ids import series_ids
from tubeloss.series.table import SeriesTable
from tubeloss.series.warnings import ForecastWarning

pytestmark = pytest.mark.filterwarnings("ignore:The history is too short")
ALL = long_table(seasonal_panel(3, 130))
PAST, LATER = (ALL[is_in] for is_in in (ALL["ds"] < "2020-04-20", ALL["ds"] >= "2020-04-20"))


def forecaster(**settings):
    return TubeForecaster(5, preset="fast", random_state=0, **settings)


def table_of(df, id_col="unique_id", freq=None, aggregate=None, missing=None):
    return SeriesTable.read(df, Columns(id_col, "ds", "y", [], [], freq, aggregate, missing))


@pytest.fixture(scope="module")
def fitted():
    return forecaster().fit(PAST)


def test_a_whole_export_gives_what_its_new_rows_give(fitted):
    expected = copy(fitted).update(LATER).predict()
    model = copy(fitted).update(ALL.sample(frac=1, random_state=0))
    assert model.predict().equals(expected)
    assert vars(model.last_update_) == {"new_values": 60, "revised_values": 0, "new_series": 0}
    assert model.update(ALL).predict().equals(expected)
    assert model.last_update_.new_values == 0


def test_revisions_replace_and_new_items_join(fitted, tmp_path):
    export = pd.concat([ALL, LATER[-9:].assign(unique_id="launch")], ignore_index=True)
    export.loc[[3, 108, 109], "y"] += 40
    with pytest.warns(
        ForecastWarning, match="revises 3 of the old values: series 's0' at 2020-01-04"
    ):
        model = copy(fitted).update(export.assign(y=export["y"].mask(export.index == 5)))
    assert model.history_["y"].tolist() == export["y"].tolist()
    assert model.predict()["unique_id"].nunique() == 4
    model.save(tmp_path / "m.tube")
    counts = load(tmp_path / "m.tube").last_update_
    assert vars(counts) == {"new_values": 69, "revised_values": 3, "new_series": 1}


def test_a_revision_moves_the_forecast(fitted):
    doubled = PAST[PAST["unique_id"] == "s1"][-30:].eval("y = 2 * y")
    with pytest.warns(ForecastWarning, match="revises 30"):
        ratio = copy(fitted).update(doubled).predict()["tube"] / fitted.predict()["tube"]
    assert ratio.to_numpy() == pytest.approx([1] * 5 + [2] * 5 + [1] * 5, rel=0.1)


def test_a_revision_reaches_the_archive():
    df = long_table(seasonal_panel(1, 900))
    model = forecaster().fit(df[:890])
    df.loc[2, "y"] += 1
    with pytest.warns(ForecastWarning, match="revises 1 "):
        model.update(df)
    assert model.history_["y"].tolist() == df["y"].tolist()
    assert model.last_update_.new_values == 10


@pytest.mark.filterwarnings("ignore:.*treated as gaps")
@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from(["gap", "zero"]))
def test_the_latest_value_of_each_time_stands(seed, missing):
    rng, cells = np.random.default_rng(seed), long_table(np.ones((3, 12)))
    first, second = (
        cells[is_sent].assign(y=rng.integers(1, 9, is_sent.sum()) * 1.5)
        for is_sent in rng.random((2, 36)) < [[0.7], [0.4]]
    )
    if len(second):
        both = pd.concat([first, second]).drop_duplicates(["unique_id", "ds"], keep="last")
        histories = (
            each.history().sort_values(["unique_id", "ds"], ignore_index=True)
            for each in (
                table_of(first, freq="D", missing=missing).extended(second),
                table_of(both, freq="D", missing=missing),
            )
        )
        pd.testing.assert_frame_equal(*histories)


def test_a_few_corrected_days_do_not_replace_their_weeks():
    days = pd.DataFrame({"ds": pd.date_range("2024-01-01", periods=140), "y": 2.0})
    table = table_of(days, freq="W", aggregate="sum")
    with pytest.warns(ForecastWarning, match="only in part"):
        assert set(table.extended(days.iloc[[7, 30, 31, 62]].assign(y=3)).panel.y) == {14}
    days.loc[30, "y"] = 5
    assert table.extended(days[21:]).panel.y[3:6].tolist() == [14, 17, 14]


@pytest.mark.parametrize(
    ("first", "second"), [("North", " NORTH"), (7, "7"), ("007", 7.0), ("Straße 1", "STRASSE  1")]
)
def test_an_id_in_another_spelling_is_the_same_series(first, second):
    df = long_table(seasonal_panel(1, 20))
    table = table_of(df[:15].assign(unique_id=first)).extended(df[10:].assign(unique_id=second))
    assert (table.ids, table.panel.y.tolist()) == ([first], df["y"].tolist())


def test_spellings_at_the_same_times_are_different_series():
    df = long_table(seasonal_panel(2, 20)).replace({"s0": "aB", "s1": "Ab"})
    assert table_of(df).ids == ["Ab", "aB"]
    assert table_of(df.drop(index=range(4, 24))).ids == ["Ab"]
    assert table_of(df[:20]).extended(df).ids == ["aB", "Ab"]
    with pytest.warns(ForecastWarning, match="taken for one series: 'aB', 'Ab'"):
        assert table_of(df, aggregate="sum").ids == ["aB"]


@given(st.lists(st.tuples(*[st.text("a| \\", max_size=4)] * 2), min_size=1, unique=True))
def test_ids_of_several_columns_never_collide(pairs):
    assert series_ids(pd.DataFrame(pairs, columns=["a", "b"]), ["a", "b"]).is_unique


def test_ids_of_several_columns(fitted):
    def in_parts(df):
        number = df["unique_id"].str[1].astype(int)
        return df.drop(columns="unique_id").assign(
            shop=np.where(number < 2, "a", "b"), item=number % 2
        )

    model = forecaster(id_col=["shop", "item"]).fit(in_parts(PAST))
    result = model.predict()
    pd.testing.assert_frame_equal(result, in_parts(fitted.predict())[list(result)])
    assert list(result)[:3] == list(model.history_)[:3] == ["shop", "item", "ds"]
    assert model.predict_total()[["shop", "item"]].to_numpy().tolist() == [
        ["a", 0],
        ["a", 1],
        ["b", 0],
    ]
    by_shop = model.predict_total(by="shop")["tube"]
    assert by_shop.to_numpy() == pytest.approx(result.groupby("shop")["tube"].sum())
    assert model.evaluate_forecasts(in_parts(LATER), by="shop").groups.value_counts()["b"] == 20
    assert model.update(in_parts(ALL).replace("a", "A")).last_update_.new_series == 0
    with pytest.raises(ValueError, match="'item' is empty in rows 0"):
        model.update(in_parts(ALL).replace({"item": {0: None}}))


def test_later_values_are_compared_with_the_forecasts_that_were_given(fitted):
    model, given = copy(fitted), []
    for _, days in LATER.groupby((LATER["ds"] - LATER["ds"].min()).dt.days // 5):
        given.append(model.predict(level=80, side="upper").assign(y=days["y"].to_numpy()))
        model.update(days)
    given = pd.concat(given).sort_values(["unique_id", "ds"])
    export = pd.concat([PAST.eval("y = y + 9"), LATER, LATER[-9:].assign(unique_id="launch")])
    result = fitted.evaluate_forecasts(export, confidence_level=0.8, side="upper")
    assert result.rows["upper"].to_numpy() == pytest.approx(given["tube-hi-80"])
    assert result.coverage == (given["y"] <= given["tube-hi-80"]).mean()
    assert (
        fitted.evaluate_forecasts(LATER.eval("y = 3 * y").groupby("unique_id").head(5)).coverage
        == 0
    )
    with pytest.raises(ValueError, match="no values after the model's history"):
        fitted.evaluate_forecasts(PAST)
