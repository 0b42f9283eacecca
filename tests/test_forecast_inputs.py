"""How tables of series are read, and how their times continue."""

from contextlib import nullcontext
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dateutil import tz
from hypothesis import given, reject
from hypothesis import strategies as st

import tubeloss
from tests.helpers import check_released_forecaster, long_table
from tubeloss import TubeForecaster
from tubeloss.series.clock import Clock
from tubeloss.series.columns import Columns
from tubeloss.series.future import origins_and_future
from tubeloss.series.table import SeriesTable
from tubeloss.series.warnings import ForecastWarning
from tubeloss.storage.archive import _pack, _unpack
from tubeloss.storage.records import from_plain, to_plain

pytestmark = pytest.mark.filterwarnings("ignore:The history is too short")
NOISE = np.random.default_rng(0).normal(20, 1, 200)


def forecast(df, h=5, **params):
    return TubeForecaster(h, random_state=0, **params).fit(df).predict()


def read(df, future=(), freq=None, aggregate=None, missing=None):
    columns = Columns("unique_id", "ds", "y", list(future), [], freq, aggregate, missing)
    return SeriesTable.read(df, columns)


def at(times, **columns):
    return pd.DataFrame({"ds": times, "y": np.resize(NOISE, len(times)), **columns})


def next_times(table, count):
    return list(table.clock.times(table.panel.last_ticks.max() + 1 + np.arange(count)))


def reopened(table):
    members = {}
    return from_plain(_unpack(_pack(to_plain(table), members), members, 10**9))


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


@pytest.mark.parametrize(
    ("freq", "whole"),
    [
        ("6h", slice(None)),
        ("D", slice(None)),
        ("2D", slice(None)),
        ("B", slice(None)),
        ("W", slice(1, -1)),
        ("W-MON", slice(1, -1)),
        ("2W", slice(1, -1)),
        ("MS", slice(-1)),
        ("ME", slice(-1)),
        ("QE", slice(-1)),
    ],
)
def test_freq_resamples_as_pandas_does(freq, whole):
    rng = np.random.default_rng(0)
    ds = pd.Timestamp("2020-01-01") + pd.to_timedelta(
        np.sort(rng.uniform(0, 1500, 60_000)), "D"
    ).round("s")
    df = pd.DataFrame({"ds": ds, "y": rng.random(60_000)})
    with nullcontext() if whole == slice(None) else pytest.warns(ForecastWarning, match="in part"):
        history = read(df, freq=freq, aggregate="sum", missing="zero").history()
    expected = df.resample(freq, on="ds")["y"].sum().iloc[whole]
    assert list(history["ds"]) == list(expected.index)
    assert history["y"].to_numpy() == pytest.approx(expected.to_numpy())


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
        {"preset": "paper"},
        {"confidence_level": 95},
        {"freq": "often"},
        {"missing": 0},
    ],
)
def test_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must"):
        forecast(long_table([NOISE]), **setting)


def opening_times(is_open, freq="h", zone=None):
    times = pd.date_range("2023-01-04", "2023-04-30", freq=freq)
    return times[is_open(times.day_of_week, times.hour)].tz_localize(zone)


def office(day, hour):
    return (day < 5) & (hour >= 9) & (hour <= 17)


OPENINGS = {
    "office hours": (opening_times(office), [9, 45]),
    "half hours": (opening_times(office, "30min"), [18, 90]),
    "over a clock change": (opening_times(office, zone="Europe/Berlin"), [9, 45]),
    "a lunch break": (opening_times(lambda d, h: office(d, h) & (h != 13)), [8, 40]),
    "short Saturdays": (
        opening_times(lambda d, h: office(d, h) | office(d - 1, h) & (h < 13) & (d > 0)),
        [49],
    ),
    "every day": (opening_times(lambda d, h: office(0, h)), [9, 63]),
    "Monday to Saturday": (opening_times(lambda d, h: d < 6, "D"), [6, 313]),
    "Sunday to Thursday": (opening_times(lambda d, h: ~d.isin([4, 5]), "D"), [5, 261]),
    "three days a week": (opening_times(lambda d, h: d.isin([0, 2, 4]), "D"), [3, 157]),
}


@pytest.mark.parametrize("name", OPENINGS)
@pytest.mark.parametrize("holidays", [[], ["2023-01-16", "2023-02-20", "2023-02-22"]])
def test_closed_times_are_not_steps(name, holidays):
    times, seasons = OPENINGS[name]
    past = times[times.tz_localize(None) < "2023-03-23"]
    rows = past[~past.strftime("%F").isin(holidays)]
    gaps = f"^{len(past) - len(rows)} of {len(past):,} steps"
    with pytest.warns(ForecastWarning, match=gaps) if holidays else nullcontext():
        table = reopened(read(at(rows)))
    assert next_times(table, len(times) - len(past)) == list(times[len(past) :])
    assert table.clock.usual_seasons() == seasons


@given(st.sampled_from(["h", "D"]), st.integers(10, 900), st.floats(0.03, 1), st.integers(0, 999))
def test_random_gaps_are_not_closed_times(freq, length, share, seed):
    is_present = np.random.default_rng(seed).random(length) < share
    is_present[:2] = True
    times = pd.date_range("2023", periods=length, freq=freq)[is_present]
    try:
        clock = Clock.infer(times, np.zeros(len(times), int), find_closed_times=True)
    except ValueError:  # So few neighbours that the grid itself is in doubt.
        reject()
    assert clock.open_slots == []


def test_closed_times_in_later_tables_and_under_settings():
    times = OPENINGS["Monday to Saturday"][0][:58]  # To a Saturday.
    df = at(times, price=np.arange(58.0))
    table, days = read(df, ["price"]), pd.date_range(times[-1], periods=4)[1:]
    future = origins_and_future(table, at(days, price=[50, 3, 7]), 2)[1]
    assert future.ravel() == pytest.approx(table.panel.covariates[[3, 7], 0])
    with pytest.raises(ValueError, match="had no rows in the fit: 2023-03-12"):
        table.extended(at(days, price=1))
    assert next_times(read(df, missing="zero"), 3) == list(days)
    with pytest.warns(ForecastWarning, match="gaps"):
        assert next_times(read(df, freq="D"), 3) == list(days)


FREQUENCIES = [
    pd.DateOffset(months=1),
    pd.DateOffset(years=1),
    pd.DateOffset(weeks=2),
    "bh",
    "SMS",
    timedelta(minutes=90),
    pd.offsets.MonthEnd(2),
    pd.offsets.BusinessHour(start="08:30", end="12:30"),
    pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu"),
    pd.offsets.CustomBusinessDay(holidays=["2023-02-01", "2023-03-13"]),
    pd.offsets.CustomBusinessDay(calendar=np.busdaycalendar("1111110", ["2023-03-04"])),
]


@pytest.mark.parametrize("freq", FREQUENCIES, ids=repr)
def test_frequencies_continue_and_are_stored(freq):
    times = pd.date_range("2023-01-15", periods=60, freq=freq)
    table = reopened(read(at(times[:30]), freq=freq))
    assert next_times(table.extended(at(times[30:35])), 25) == list(times[35:])
    assert next_times(read(at(times[:30]), freq=table.columns.freq), 30) == list(times[30:])


@pytest.mark.parametrize(
    "freq", ["0D", "-1D", "2bh", "ns", pd.DateOffset(day=3), pd.DateOffset(months=1, days=2)]
)
def test_frequencies_that_make_no_grid(freq):
    with pytest.raises(ValueError, match="freq must"):
        read(long_table([NOISE]), freq=freq)


@pytest.mark.parametrize("freq", ["h", "D"])
@pytest.mark.parametrize("is_given", [False, True])
def test_dateutil_zones_over_a_clock_change(freq, is_given):
    times = pd.date_range(end="2021-03-29", periods=60, freq=freq, tz=tz.gettz("Europe/Berlin"))
    table = read(at(times[:20]), freq=freq if is_given else None)
    assert [t.isoformat() for t in next_times(table, 40)] == [t.isoformat() for t in times[20:]]
    with pytest.raises(ValueError, match="has no name"):
        read(at(times.tz_convert(tz.tzstr("CET-1CEST"))))


SOURCES = {
    "days": pd.date_range("2021", "2023-12-31"),
    "hours": pd.date_range("2021", "2023-12-31 23:00", freq="6h", tz="Europe/Berlin"),
    "weeks": pd.date_range("2021", "2023-12-31", freq="W"),
    "business days": pd.bdate_range("2021", "2023-12-31"),
    "Monday to Saturday": pd.bdate_range("2021", "2023-12-31", freq="C", weekmask="1111110"),
    "transactions": pd.bdate_range("2021", "2023-12-31").repeat(4)
    + pd.to_timedelta(np.random.default_rng(0).integers(9 * 3600, 17 * 3600, 781 * 4), "s"),
}


@given(st.sampled_from(list(SOURCES)), st.integers(0, 200), st.integers(0, 200), st.booleans())
def test_a_roll_up_keeps_exactly_the_whole_months(name, start, cut, by_end):
    times, freq = SOURCES[name], "ME" if by_end else "MS"
    days = (times.tz_localize(None) - pd.Timestamp("2021")).days
    everything = at(times).assign(y=1.5)
    df = everything[(days >= start) & (days < 1095 - cut)]
    sums, full = (each.resample(freq, on="ds")["y"].sum() for each in (df, everything))
    whole = sums[sums == full[sums.index]]
    with (
        nullcontext() if len(whole) == len(sums) else pytest.warns(ForecastWarning, match="in part")
    ):
        history = read(df, freq=freq, aggregate="sum").history()
    assert dict(zip(history["ds"], history["y"], strict=True)) == whole.to_dict()


def test_holidays_and_slow_items_do_not_make_a_period_partial():
    days = pd.bdate_range("2020-01-01", "2021-12-31")
    days = days[
        ~days.strftime("%m-%d").isin(["01-01", "05-01", "07-14", "11-11", "12-25", "12-31"])
    ]
    slow = pd.date_range("2020-01-20", "2021-12-15", freq="13B")
    df = pd.concat([at(days, unique_id="fast"), at(slow, unique_id="slow")])
    assert read(df, freq="MS", aggregate="sum").panel.lengths.tolist() == [24, 24]


@pytest.mark.parametrize("missing", [None, "zero"])
def test_partial_periods_of_one_series_and_in_updates(missing):
    def days(first, last, name="old"):
        return at(pd.date_range(first, last), unique_id=name).assign(y=2.0)

    df = pd.concat([days("2023-01-01", "2023-06-30"), days("2023-03-20", "2023-06-30", "new")])
    with pytest.warns(ForecastWarning, match=r"left out: 2023-03-01 \(series 'new'\)\.$"):
        table = reopened(read(df, freq="MS", aggregate="sum", missing=missing))
    assert table.panel.y.tolist() == [60, 62, 60, 62, 56, 62, 60, 62, 60]
    for part in (days("2023-07-01", "2023-07-01"), days("2023-07-04", "2023-07-31")):
        with pytest.warns(ForecastWarning, match="2023-07-01.*again whole"):
            assert table.extended(part).history().equals(table.history())
    assert table.extended(days("2023-07-01", "2023-07-31")).panel.y[-2:].tolist() == [60, 62]
    with pytest.raises(ValueError, match="no whole period"):
        read(days("2023-07-04", "2023-07-25"), freq="MS", aggregate="sum")


@pytest.mark.parametrize("year", [2204, 2032, 1923])
@pytest.mark.parametrize("settings", [{}, {"freq": "s"}, {"missing": "zero"}])
def test_a_mistyped_year_is_refused(year, settings):
    times = pd.Series(
        pd.date_range("2023-05-16", periods=200, freq="s" if "freq" in settings else "D")
    )
    table = read(at(times[:150]), **settings)
    times[170] = times[170].replace(year=year)
    for reading in (
        lambda: read(at(times), **settings),
        lambda: table.extended(at(times[170:171])),
    ):
        with pytest.raises(ValueError, match=f"far from all others: {year}-.*mistyped"):
            reading()


@pytest.mark.parametrize(("freq", "year"), [("D", 2024), ("D", 2019), ("MS", 2025)])
def test_a_near_year_is_mistyped_if_the_right_one_is_lacking(freq, year):
    times = pd.Series(pd.date_range("2020", "2023-12-31", freq=freq))
    with pytest.raises(ValueError, match=f"{year}-06-01.*mistyped"):
        read(at(times.mask(times == "2022-06-01", pd.Timestamp(year, 6, 1))))


@pytest.mark.parametrize(("before", "pause"), [(400, 182), (40, 182), (1500, 500)])
def test_a_pause_is_not_a_mistyped_year(before, pause):
    df = at(pd.date_range("2020", periods=before + pause + 1))
    with pytest.warns(ForecastWarning, match=f"^{pause} of"):
        table = read(df.drop(range(before, before + pause)))
    assert table.history().equals(read(df[:before]).extended(df[-1:]).history())


def test_a_horizon_far_beyond_the_history():
    with pytest.raises(ValueError, match="horizon of 301 steps: the longest series has 30"):
        forecast(long_table([NOISE[:30]]), h=301)


def ending_at(ends, freq="D"):
    """Return 60 steps of a series for each end, and the table of the rows before those ends."""
    df = long_table(np.tile(NOISE[:60], (len(ends), 1)), freq).assign(price=lambda df: df.index % 9)
    return df, df[np.tile(np.arange(60), len(ends)) < np.repeat(ends, 60)]


def forecast_ids(table, X_df=None):
    return [table.ids[i] for i in table.panel.series[origins_and_future(table, X_df, 5)[0]]]


def test_discontinued_lagging_and_unknown_items():
    everything, past = ending_at([50, 50, 50, 48, 20])
    table, ahead = read(past, ["price"]), everything[everything["ds"] > past["ds"].max()]
    with pytest.warns(ForecastWarning) as caught:
        origins, future = origins_and_future(
            table, pd.concat([ahead, ahead[:1].assign(unique_id="new")]), 5
        )
    unknown, lagging, ended = (str(warning.message) for warning in caught)
    assert unknown.endswith("no forecast: 'new'.")
    assert lagging.endswith("unknown: 's3'.")
    assert ended.endswith("no forecast: 's4' (2020-01-20).")
    assert table.panel.series[origins].tolist() == [0, 1, 2, 3]
    assert np.argwhere(np.isnan(future[..., 0])).tolist() == [[3, 0], [3, 1]]
    assert len(forecast_ids(table, everything)) == 5
    with pytest.warns(ForecastWarning, match="'s4'"):
        assert forecast_ids(read(past)) == ["s0", "s1", "s2", "s3"]


@pytest.mark.parametrize(
    ("ends", "freq"),
    [([50, 50, 50, 20], None), ([50, 40, 30, 20], "D"), ([20, 30, 30, 40, 50], "D")],
)
def test_panels_without_a_present_keep_every_series(ends, freq):
    assert len(forecast_ids(read(ending_at(ends, freq)[1]))) == len(ends)


def test_last_rows_without_a_target_are_the_future(tmp_path):
    df = at(pd.bdate_range("2023", periods=80), price=np.arange(80) % 9, shop="Cork")
    table = df.assign(y=df["y"].where(df.index < 70))
    settings = {"future_features": ["price"], "freq": pd.offsets.CustomBusinessDay()}
    model = TubeForecaster(5, random_state=0, **settings).fit(table)
    assert model.predict().equals(model.predict(df))
    assert not model.predict().equals(model.predict(df.assign(price=1)))
    model.update(df[70:73]).save(tmp_path / "m.tube")
    loaded = tubeloss.load(tmp_path / "m.tube")
    assert loaded.predict().equals(model.predict(df))
    revised = table[73:].assign(price=1, y=df["y"].where(df.index == 73))
    assert loaded.update(revised).predict().equals(loaded.predict(revised))
    with pytest.raises(ValueError, match=r"future values of price.*no row for .* 2023-04-24"):
        loaded.update(df[74:76]).predict()
    with pytest.warns(ForecastWarning, match="in 'price' is not used"):
        read(table)


def test_a_forecaster_of_format_3_is_refitted():
    check_released_forecaster("forecaster-3")
