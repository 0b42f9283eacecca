"""How tables of series are read, and how their times continue."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import long_table
from tubeloss import TubeForecaster
from tubeloss.series.clock import Clock
from tubeloss.series.table import ForecastWarning

pytestmark = pytest.mark.filterwarnings("ignore:The history is too short")
NOISE = np.random.default_rng(0).normal(20, 1, 200)


def forecast(df, h=5, **params):
    return TubeForecaster(h, random_state=0, **params).fit(df).predict()


GRIDS = {
    "hours over a clock change": pd.date_range(
        "2021-03-24", periods=110, freq="h", tz="Europe/Berlin"
    ),
    "hours with the change behind": pd.date_range(
        "2021-10-30", periods=110, freq="h", tz="Europe/Berlin"
    ),
    "days over a clock change": pd.date_range(
        "2021-07-27", periods=110, freq="D", tz="America/New_York"
    ),
    "six hours on the wall": pd.date_range("2021-03-20", periods=110, freq="6h").tz_localize(
        "Europe/Berlin"
    ),
    "quarter hours": pd.date_range("2021-01-01 00:05", periods=110, freq="15min"),
    "days at nine": pd.date_range("2021-01-01 09:00", periods=110, freq="D"),
    "Mondays": pd.date_range("2021-01-04", periods=110, freq="W-MON"),
    "fortnights": pd.date_range("2021-01-04", periods=110, freq="2W-FRI"),
    "business days": pd.date_range("2021-01-06", periods=110, freq="B"),
    "month starts": pd.date_range("1749-01-01", periods=110, freq="MS"),
    "month ends": pd.date_range("2001-02-28", periods=110, freq="ME"),
    "last business days": pd.date_range("2001-01-01", periods=110, freq="BME"),
    "mid-months": pd.date_range("2001-01-15", periods=110, freq=pd.DateOffset(months=1)),
    "quarter ends": pd.date_range("1990-01-01", periods=110, freq="QE"),
    "years": pd.date_range("1900-01-01", periods=110, freq="YS"),
    "integers by five": pd.Index(range(-3, 547, 5)),
}


@pytest.mark.parametrize("times", GRIDS.values(), ids=GRIDS)
def test_future_times_continue_the_grid(times):
    result = forecast(pd.DataFrame({"ds": times[:90], "y": NOISE[:90]}), h=20)
    assert list(result["ds"]) == list(times[90:])
    assert str(getattr(result["ds"].dtype, "tz", None)) == str(getattr(times, "tz", None))


@given(st.sampled_from(list(GRIDS)), st.sets(st.integers(1, 100), max_size=25))
def test_ticks_follow_time_whatever_is_left_out(name, left_out):
    kept = np.delete(np.arange(110), list(left_out))
    times = GRIDS[name][kept]
    clock = Clock.infer(times, np.zeros(len(times), int))
    assert clock.ticks(times).tolist() == kept.tolist()


def test_order_names_text_dates_and_polars_do_not_matter():
    df = long_table(NOISE.reshape(2, 100))
    expected = forecast(df)
    assert forecast(df.sample(frac=1, random_state=0).assign(unused="x")).equals(expected)
    assert forecast(df.assign(ds=df["ds"].astype(str))).equals(expected)
    assert forecast(pl.from_pandas(df)).equals(expected)
    names = {"unique_id": "shop", "ds": "day", "y": "sales"}
    renamed = forecast(df.rename(columns=names), id_col="shop", time_col="day", target_col="sales")
    assert renamed.equals(expected.rename(columns=names))


@pytest.mark.parametrize("as_nan", [False, True])
def test_gaps_are_reported_and_lags_follow_time(as_nan):
    week = np.array([0, 0, 0, 0, 0, 30, 10])
    df = long_table([NOISE[:196] + np.tile(week, 28)])
    is_gap = df.index.isin([20, 21, 22, 90, 150, 187, 193])
    df = df.assign(y=df["y"].mask(is_gap)) if as_nan else df[~is_gap]
    with pytest.warns(ForecastWarning, match="7 of 196 steps have no value.* 2020-01-21"):
        model = TubeForecaster(7, random_state=0).fit(df)
    assert model.predict()["tube"].to_numpy() == pytest.approx(20 + week, abs=2)


def test_sales_export_without_its_empty_days():
    sales = np.random.default_rng(0).poisson(0.8, (3, 200))
    sales[:, 0], sales[0, -1], sales[1, -3:] = 1, 2, 0
    full = long_table(sales)
    export = full[full["y"] > 0]
    with pytest.raises(ValueError, match="missing='zero' or missing='gap'"):
        forecast(export)
    assert forecast(export, missing="zero").equals(forecast(full))
    with pytest.warns(ForecastWarning, match="gaps"):
        model = TubeForecaster(5, missing="gap").fit(export)
    assert model.predict()["tube"].mean() > 1.1


def test_duplicate_times():
    df = long_table([NOISE[:100]])
    doubled = pd.concat([df, df.assign(y=3 * df["y"])])
    with pytest.raises(ValueError, match=r"series 's0' at 2020-01-01.*aggregate="):
        forecast(doubled)
    for how, factor in [("sum", 4), ("mean", 2), ("first", 1)]:
        history = TubeForecaster(2, aggregate=how).fit(doubled).history_
        assert history["y"].to_numpy() == pytest.approx(factor * NOISE[:100])


@pytest.mark.parametrize("freq", ["6h", "D", "2D", "W", "W-MON", "MS", "ME"])
def test_freq_resamples_as_pandas_does(freq):
    rng = np.random.default_rng(0)
    ds = pd.Timestamp("2020-01-01") + pd.to_timedelta(
        np.sort(rng.uniform(0, 1500, 60_000)), "D"
    ).round("s")
    df = pd.DataFrame({"ds": ds, "y": rng.random(60_000)})
    model = TubeForecaster(1, freq=freq, aggregate="sum", missing="zero").fit(df)
    expected = df.resample(freq, on="ds")["y"].sum()
    assert list(model.history_["ds"]) == list(expected.index)
    assert model.history_["y"].to_numpy() == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda df: df.drop(columns="ds"), "missing: 'ds'"),
        (lambda df: df[:0], "no rows"),
        (lambda df: df[:3], "too short"),
        (lambda df: df.assign(y=np.nan), "no values"),
        (lambda df: df.assign(y=df["y"].mask(df.index == 7, np.inf)), r"'y'.* 7 \(inf\)"),
        (lambda df: df.assign(ds=df["ds"].dt.strftime("%d/%m/%Y")), "ISO 8601"),
        (lambda df: df.assign(ds=df["ds"].mask(df.index == 7)), r"'ds'.* rows 7"),
        (
            lambda df: df.assign(ds=df["ds"] + pd.to_timedelta((df.index == 7) * 3, "min")),
            "2020-01-08 00:03.*freq=",
        ),
        (
            lambda df: df.assign(ds=df["ds"].mask(df.index == 7, pd.Timestamp("2200-01-01"))),
            "mistyped",
        ),
    ],
)
def test_bad_tables(change, message):
    with pytest.raises(ValueError, match=message):
        forecast(change(long_table([NOISE[:100]])))


@pytest.mark.parametrize(
    "setting",
    [
        {"h": 0},
        {"model": "arima"},
        {"tails": "left"},
        {"confidence_level": 95},
        {"freq": "often"},
        {"missing": 0},
    ],
)
def test_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must"):
        forecast(long_table([NOISE]), **setting)
