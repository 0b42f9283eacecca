import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import tubeloss
from tests.helpers import band, check_forecaster_round_trip, long_table, seasonal_panel
from tubeloss import TubeForecaster
from tubeloss.series.warnings import ForecastWarning

pytestmark = pytest.mark.filterwarnings("ignore:The history is too short")


def fit(values, h, **params):
    return TubeForecaster(h, random_state=0, **params).fit(long_table(values))


def is_inside(y, result, level=95):
    lower, upper = band(result, y.shape, level)
    return (lower <= y) & (y <= upper)


def test_columns_and_nested_levels():
    model = fit(seasonal_panel(30, 150), 7)
    result = model.predict(level=[95, 50, 99.5, 80])
    ordered = [f"tube-lo-{level}" for level in (99.5, 95, 80, 50)]
    ordered += [name.replace("lo", "hi") for name in reversed(ordered)]
    assert list(result) == ["unique_id", "ds", "tube", *ordered]
    assert (np.diff(result[ordered]) >= 0).all()
    assert result[list(model.predict())].equals(model.predict())
    assert model.season_lengths_ == [7]
    with pytest.raises(ValueError, match="percentages"):
        model.predict(level=[0.9])


def test_one_sided_bounds_and_quantiles_agree_and_hold():
    y = np.random.default_rng(0).lognormal(3, 0.5, (200, 84))
    model = fit(y[:, :80], 4, preset="fast")
    result = model.predict(quantiles=[0.95, 0.05, 0.5])
    assert list(result)[2:] == ["tube", "tube-q-5", "tube-q-50", "tube-q-95"]
    under = [(y[:, 80:].ravel() <= result[name]).mean() for name in list(result)[3:]]
    assert under == pytest.approx([0.05, 0.5, 0.95], abs=0.03)
    upper, lower = (model.predict(side=side).iloc[:, 3:] for side in ("upper", "lower"))
    assert [*lower, *upper] == ["tube-lo-95", "tube-hi-95"]
    ends = pytest.approx(result[["tube-q-5", "tube-q-95"]].to_numpy())
    assert np.hstack([lower, upper]) == ends
    assert model.predict(level=[90], quantiles=0.5).iloc[:, 3:5].to_numpy() == ends
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict(quantiles=[10, 90])


def test_random_walks_in_a_panel():
    y = np.random.default_rng(0).normal(size=(1500, 136)).cumsum(axis=1)
    result = fit(y[:, :120], 16).predict()
    assert is_inside(y[:, 120:], result).mean(axis=0) == pytest.approx(0.95, abs=0.025)
    widths = np.subtract(*band(result, (1500, 16))[::-1]).mean(axis=0)
    assert widths == pytest.approx(3.92 * np.sqrt(np.arange(1, 17)), rel=0.12)


@pytest.mark.parametrize("points", [60, 400])
def test_single_random_walks(points):
    covered, steps = [], np.sqrt(np.arange(1, 13))
    for y in np.random.default_rng(1).normal(size=(60, 1, points)).cumsum(axis=2):
        lower, upper = band(fit(y, 12, limits=None, n_jobs=1).predict(), (12,)) - y[0, -1]
        covered.append(norm.cdf(upper / steps) - norm.cdf(lower / steps))
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.025)


def test_short_series_says_that_it_pools():
    model = fit(seasonal_panel(1, 60), 12)
    with pytest.warns(ForecastWarning, match="pooled across steps and series"):
        model.predict()


@pytest.mark.parametrize("h", [1, 2, 3, 12])
def test_twelve_points_run_at_every_horizon_and_cover(h):
    covered = []
    for y in 50 + np.random.default_rng(2).normal(size=(25, 1, 12)):
        lower, upper = band(TubeForecaster(h).fit(long_table(y, "YS")).predict(), (h,)) - 50
        covered.append(norm.cdf(upper) - norm.cdf(lower))
    assert 0.93 < np.mean(covered) < 0.995


@pytest.mark.parametrize("series", [1, 40])
def test_trend_beyond_the_training_range(series):
    line = 10 + 2.0 * np.arange(144)
    y = line + np.random.default_rng(0).normal(size=(series, 144))
    result = fit(y[:, :120], 24).predict()
    assert result["tube"].to_numpy() == pytest.approx(np.tile(line[120:], series), abs=3)
    assert is_inside(y[:, 120:], result).mean() > 0.85


def test_two_seasons_are_found_in_the_values():
    hours = np.arange(1008)
    clean = 5 * np.sin(hours * np.pi / 12) + 4 * (hours % 168 >= 120)
    df = long_table(clean[:960] + np.random.default_rng(0).normal(0, 0.5, (5, 960)), freq=None)
    model = TubeForecaster(48, random_state=0).fit(df)
    assert model.season_lengths_ == [24, 168]
    assert np.abs(model.predict()["tube"] - np.tile(clean[960:], 5)).mean() < 0.4


def test_odd_series_in_a_panel():
    usual, rng = seasonal_panel(30, 157), np.random.default_rng(0)
    odd = {
        "huge": 1e9 * usual[0],
        "tiny": 1e-9 * usual[1],
        "constant": np.full(157, 4.0),
        "zero": np.zeros(157),
        "rare": (rng.random(157) < 0.1) * 5.0,
        "short": usual[2, -12:],
        "single": usual[3, -8:],
    }
    days = pd.date_range("2020-01-01", periods=150)
    parts = [
        pd.DataFrame({"unique_id": name, "ds": days[7 - len(y) :], "y": y[:-7]})
        for name, y in odd.items()
    ]
    df = pd.concat([long_table(usual[4:, :-7]), *parts])
    result = TubeForecaster(7, random_state=0).fit(df).predict().set_index("unique_id")
    for name, y in odd.items():
        lower, upper = band(result.loc[name], (7,))
        assert is_inside(y[-7:], result.loc[name]).sum() >= 5, name
        assert (upper - lower).mean() <= 3 * y.max() + 1e-6, name
    assert result["tube-lo-95"].min() == 0


@pytest.mark.parametrize("value", [0.0, 3.5])
def test_constant_series_alone(value):
    assert fit(np.full((1, 80), value), 3).predict().iloc[:, 2:].to_numpy() == pytest.approx(
        value, abs=1e-6
    )


def test_one_wild_value_is_bridged_but_a_yearly_peak_is_not():
    y = seasonal_panel(40, 207)
    y[:, 70] *= 1000
    result = fit(y[:, :200], 7).predict()
    assert is_inside(y[:, 200:], result).mean() > 0.91
    assert np.diff(band(result, (280,)), axis=0).mean() < 5
    peaks = seasonal_panel(1, 200) + 900 * (np.arange(200) % 52 == 46)
    assert fit(peaks, 3, season_length=52).predict()["tube"].iloc[-1] > 800


def test_backtest_leaves_out_windows_with_too_little_before_them():
    parts = [long_table(seasonal_panel(1, n), None).assign(unique_id=n) for n in (12, 70, 300)]
    with pytest.warns(ForecastWarning, match="2 windows are left out"):
        backtest = TubeForecaster(4, random_state=0).cross_validation(pd.concat(parts), 2, 4)
    assert backtest.groupby("unique_id").size().to_dict() == {70: 8, 300: 8}


def test_tails():
    y = 50 + np.random.default_rng(0).lognormal(size=(600, 104))
    equal, shortest = (
        band(fit(y[:, :100], 4, tails=t).predict(), (600, 4)) for t in ("equal", "shortest")
    )
    future = y[:, 100:]
    assert [(future < equal[0]).mean(), (future > equal[1]).mean()] == pytest.approx(
        [0.025] * 2, abs=0.012
    )
    assert ((shortest[0] <= future) & (future <= shortest[1])).mean() == pytest.approx(
        0.95, abs=0.015
    )
    assert np.diff(shortest, axis=0).mean() < 0.92 * np.diff(equal, axis=0).mean()


def test_r_and_delta():
    model = fit(seasonal_panel(20, 100), 3, r=0.3, delta=0.01)
    assert (model.r_, model.delta_) == (0.3, 0.01)


def test_delta_auto_spends_coverage_that_the_latest_errors_do_not_need():
    """The latest errors are mostly tiny and now and then large, so the tube covers too much."""
    rng = np.random.default_rng(1)
    spiky = np.where(rng.random((40, 200)) < 0.14, 6, 0.2)
    noise = rng.choice([-1, 1], (40, 200)) * np.where(np.arange(200) < 160, 1, spiky)
    plain, chosen = (
        fit(50 + noise, 3, delta=delta, confidence_level=0.8) for delta in (0.0, "auto")
    )
    assert 0.005 < chosen.delta_ < 0.1
    assert chosen.predict().equals(
        fit(50 + noise, 3, delta=chosen.delta_, confidence_level=0.8).predict()
    )
    assert not chosen.predict().equals(plain.predict())


@pytest.fixture(scope="module")
def promotions():
    rng = np.random.default_rng(0)
    df = long_table(seasonal_panel(8, 157))
    df["promo"] = rng.choice(["none", "leaflet"], len(df), p=[0.8, 0.2])
    df["region"] = df["unique_id"].map(lambda name: "north" if name < "s4" else "south")
    df["y"] += 40 * (df["promo"] == "leaflet")
    is_future = df["ds"] > df["ds"].max() - pd.Timedelta(days=7)
    model = TubeForecaster(7, future_features=["promo"], static_features=["region"], random_state=0)
    return model.fit(df[~is_future]), df[is_future], df


def test_future_features_are_joined_on_series_and_time(promotions):
    model, future, everything = promotions
    result = model.predict(future)
    assert np.abs(result["tube"] - future["y"].to_numpy()).mean() < 1.5
    assert model.predict(everything.drop(columns="y").sample(frac=1, random_state=0)).equals(result)


def test_missing_future_features_are_named(promotions):
    model, future, everything = promotions
    with pytest.raises(ValueError, match="future values of promo"):
        model.predict()
    with pytest.raises(ValueError, match="missing: 'promo'"):
        model.predict(future.drop(columns="promo"))
    with pytest.raises(ValueError, match="no row for series 's7' at 2020-06-05"):
        model.predict(future[:-1])
    with pytest.raises(ValueError, match="no 'promo' for series 's0' at 2020-05-30"):
        model.predict(future.assign(promo=None))
    with pytest.raises(ValueError, match="'promo' changes within series"):
        TubeForecaster(7, static_features=["promo"]).fit(everything)


def test_backtest_equals_fit_then_updates():
    df = long_table(seasonal_panel(4, 130))
    model = TubeForecaster(5, random_state=0)
    backtest = model.cross_validation(df, n_windows=4, step_size=3)
    assert list(backtest) == ["unique_id", "ds", "cutoff", "y", "tube", "tube-lo-95", "tube-hi-95"]
    assert backtest.merge(df, on=["unique_id", "ds", "y"]).shape == backtest.shape == (80, 7)
    before = None
    for cutoff, window in backtest.groupby("cutoff"):
        known = df[df["ds"] <= cutoff]
        model = model.update(known[known["ds"] > before]) if before else model.fit(known)
        assert model.predict().iloc[:, 2:].to_numpy() == pytest.approx(
            window.iloc[:, 4:].to_numpy()
        )
        before = cutoff
    assert model.predict().equals(model.update(known[-1:]).predict())


@pytest.mark.filterwarnings("ignore:.*treated as gaps")
@pytest.mark.parametrize("refit", [False, True])
def test_no_look_ahead_even_across_series_that_end_apart(refit):
    df = long_table(seasonal_panel(3, 140) - 44).assign(y=lambda df: df["y"].abs())
    df = df[(df["unique_id"] != "s1") | (df["ds"] < "2020-05-10")].drop([60, 127, 128, 131])

    def backtest(table):
        return (
            TubeForecaster(4, random_state=0).cross_validation(table, 3, 4, refit).drop(columns="y")
        )

    clean = backtest(df)
    assert clean["unique_id"].nunique() == 3
    for cutoff in clean["cutoff"].unique():
        changed = backtest(df.assign(y=df["y"].mask(df["ds"] > cutoff, -1000.5)))
        assert changed[changed["cutoff"] <= cutoff].equals(clean[clean["cutoff"] <= cutoff])


def test_updates_adapt_to_errors_that_the_scale_cannot_see():
    """After the shift, one value in seven is far out, while the others are calmer."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=(20, 700))
    y[:, 300:] *= np.where(rng.random((20, 400)) < 1 / 7, 10, 0.5)
    backtest = TubeForecaster(1, random_state=0).cross_validation(long_table(y), 400)
    assert is_inside(y[:, 300:], backtest)[:, 100:].mean() == pytest.approx(0.95, abs=0.012)


def test_update_takes_new_series():
    df = long_table(seasonal_panel(4, 100))
    model = TubeForecaster(3, random_state=0).fit(df[:300]).update(df[300:])
    assert list(model.predict()["unique_id"].unique()) == ["s0", "s1", "s2", "s3"]


def test_files_keep_history_and_calibration(tmp_path, promotions):
    check_forecaster_round_trip("auto", tmp_path)
    model, future, _ = promotions
    model.save(tmp_path / "m.tube")
    for copy in (tubeloss.load(tmp_path / "m.tube"), pickle.loads(pickle.dumps(model))):
        assert copy.predict(future).equals(model.predict(future))
