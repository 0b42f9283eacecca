"""Ordinary business series: slow items, promotions, holidays, pauses and new items."""

import pickle
from importlib.util import find_spec

import holidays
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm, poisson

import tubeloss
from tests.altered_files import check_altered_files
from tests.helpers import long_table
from tubeloss import TubeForecaster
from tubeloss.series.holiday_calendar import Holidays
from tubeloss.series.members import chronos_process, pretrained

pytestmark = [
    pytest.mark.filterwarnings("ignore:The history is too short"),
    pytest.mark.filterwarnings("ignore:.*treated as gaps"),
]


def noise(shape, sd=5, seed=1):
    return np.random.default_rng(seed).normal(0, sd, shape)


def held_out(df, h, **params):
    """Forecast the last h times at 95%, beside the truth."""
    is_test = df["ds"] >= np.sort(df["ds"].unique())[-h]
    model = TubeForecaster(h, random_state=0, **params).fit(df[~is_test])
    out = model.predict(df[is_test] if "future_features" in params else None).merge(df[is_test])
    out = out.rename(columns={"tube-lo-95": "lo", "tube-hi-95": "hi"})
    return out.assign(hit=out["y"].between(out["lo"], out["hi"]), width=out["hi"] - out["lo"])


@pytest.mark.parametrize("preset", ["default", "fast"])
def test_counts_get_their_own_quantiles_and_mean(preset):
    rates = np.repeat([0.01, 0.2, 1.5, 12], 6)
    y = np.random.default_rng(1).poisson(rates[:, None], (24, 300))
    out = held_out(long_table(y), 7, preset=preset)
    assert (out[["lo", "hi"]] % 1 == 0).all(axis=None)
    means = out.groupby(np.repeat(rates, 7))[["lo", "tube", "hi"]].mean()
    best = np.diff(poisson.ppf([0.025, 0.975], means.index.to_numpy()[:, None]))[:, 0]
    assert (means["hi"] - means["lo"] <= 1.1 * best + 0.5).all()
    held = poisson.cdf(out["hi"], np.repeat(rates, 7)) - poisson.cdf(
        out["lo"] - 1, np.repeat(rates, 7)
    )
    assert (held.reshape(4, -1).mean(axis=1) > 0.945).all()
    assert means["tube"].to_numpy() == pytest.approx(means.index, rel=0.12, abs=0.03)


def test_each_series_has_its_own_floor():
    y = np.abs(noise((6, 150), 1))
    y[0] -= 0.8
    out = held_out(long_table(y), 3, preset="fast").groupby("unique_id")["lo"].min()
    assert out.iloc[0] < -0.5
    assert (out.iloc[1:] >= 0).all()


def test_a_series_that_is_positive_by_chance_gets_no_floor():
    y = noise((8, 100), 1).cumsum(axis=1)
    y[0] = 0.2 + np.abs(y[0] - y[0, -9])
    assert held_out(long_table(y), 8, preset="fast")["lo"].iloc[7] < -2


def test_prices_multiply_and_closed_days_sell_nothing():
    rng = np.random.default_rng(1)
    price = np.where(rng.random((12, 120)) < 0.2, 0.6, 1) * rng.uniform(0.9, 1.1, (12, 120))
    closed = rng.random((12, 120)) < 0.08
    mean = rng.lognormal(5, 1, (12, 1)) * price**-3 * ~closed
    df = long_table(mean * rng.lognormal(0, 0.1, (12, 120)), "W")
    df["price"], df["closed"] = (price * rng.uniform(2, 90, (12, 1))).ravel(), closed.ravel()
    out = held_out(df.assign(mean=mean.ravel()), 8, future_features=["price", "closed"])
    shut, open_ = out[out["closed"]], out[~out["closed"]]
    assert len(shut) > 3
    assert (shut["hi"] == 0).all()
    assert (open_["tube"] / open_["mean"] - 1).abs().mean() < 0.05
    assert open_["hit"].mean() > 0.9


def test_a_feature_acts_along_a_curve():
    heat = 15 + 9 * np.sin(np.arange(500) / 40) + noise(500, 4, 2)
    heat[-3:] = 33, -2, 16
    load = 200 + 6 * np.maximum(heat - 20, 0) + 3 * np.maximum(10 - heat, 0)
    df = long_table([load + noise(500, 2)]).assign(heat=heat)
    out = held_out(df, 3, future_features=["heat"])
    assert out["tube"].to_numpy() == pytest.approx(load[-3:], rel=0.04)


@pytest.fixture(scope="module")
def easter():
    """Sales halve on Good Friday and rise the day before, in a different week each year."""
    days = pd.date_range("2019-01-01", "2024-04-05")
    calendar = holidays.country_holidays("DE", years=range(2019, 2025), language="en_US")
    fridays = pd.to_datetime(calendar.get_named("Good Friday"))
    mean = 200 - 100 * days.isin(fridays) + 60 * days.shift(1).isin(fridays)
    df = pd.DataFrame({"ds": days, "y": mean + noise(len(days)), "mean": mean})
    return df, pd.DataFrame({"ds": fridays, "holiday": "Friday"})


@pytest.mark.parametrize("is_own", [False, True])
def test_a_moving_holiday_and_the_day_before(easter, is_own):
    df, own = easter
    out = held_out(df, 14, holidays=own if is_own else "de-by", preset="fast")
    assert out["mean"].nunique() == 3
    assert out["tube"].to_numpy() == pytest.approx(out["mean"], abs=10)
    assert out["width"].median() < 26


def test_a_lunar_holiday_keeps_its_name_when_its_date_is_an_estimate():
    calendar = Holidays.read("SA", pd.to_datetime(["2020-01-01", "2024-01-01"]))
    years = np.bincount(calendar.codes)[calendar.names.index("Eid al-Fitr Holiday")]
    assert years > 50


def test_a_model_keeps_its_holidays(easter, tmp_path, monkeypatch):
    df, own = easter
    for given_ in (own, "DE"):
        model = TubeForecaster(14, holidays=given_, preset="fast").fit(df[:-14])
        model.save(tmp_path / "m.tube")
        with monkeypatch.context() as patch:
            patch.delattr(holidays, "country_holidays")
            for copy in (tubeloss.load(tmp_path / "m.tube"), pickle.loads(pickle.dumps(model))):
                assert copy.predict().equals(model.predict())


@pytest.mark.parametrize(
    ("given_", "freq", "message"),
    [
        ("Narnia", "D", "ISO code.*'Narnia'"),
        ("DE-XX", "D", "ISO code.*'DE-XX'"),
        (["2020-01-06"], "D", "data frame with the columns"),
        (holidays.US(), "D", "such as 'US'"),
        ({"ds": ["2020-01-06"]}, "D", "missing: 'holiday'"),
        ("US", None, "needs dates"),
    ],
)
def test_bad_holidays(given_, freq, message):
    with pytest.raises(ValueError, match=message):
        TubeForecaster(2, holidays=given_).fit(long_table(noise((1, 50)), freq))


@pytest.mark.parametrize(
    ("freq", "end", "is_peak"),
    [
        ("D", "2023-03-05", lambda t: t.is_month_end),
        (
            "D",
            "2023-11-30",
            lambda t: (t.month == 11) & (t.day_of_week == 3) & (t.day > 21) & (t.day < 29),
        ),
        ("W-FRI", "2023-03-10", lambda t: (t.month == 2) & (t.day > 7) & (t.day <= 14)),
    ],
    ids=["the month's last day", "November's fourth Thursday", "the week before a date"],
)
def test_dates_are_found_without_a_list(freq, end, is_peak):
    times = pd.date_range("2016-01-01", end, freq=freq)
    mean = 100 + 80 * is_peak(times)
    df = pd.DataFrame({"ds": times, "y": mean + noise(len(times)), "mean": mean})
    out = held_out(df, 10, preset="fast")
    assert out["mean"].max() == 180
    assert out["tube"].to_numpy() == pytest.approx(out["mean"], abs=16)


def test_series_borrow_a_season_that_each_has_seen_once_or_twice():
    rng = np.random.default_rng(1)
    mean = rng.lognormal(5, 1, (40, 1)) * np.tile(rng.lognormal(0, 0.3, 12), 3)[:26]
    df = long_table(mean * rng.lognormal(0, 0.1, mean.shape), "MS").assign(mean=mean.ravel())
    out = held_out(df, 6)
    assert (out["tube"] / out["mean"] - 1).abs().mean() < 0.06
    assert out["hit"].mean() > 0.92


def test_new_items_are_as_wide_as_their_ignorance():
    rng = np.random.default_rng(1)
    sd = rng.uniform(0.05, 0.4, (120, 1))
    df = long_table(rng.lognormal(4, 1, (120, 1)) * rng.lognormal(0, sd, (120, 70)))
    is_new = df["unique_id"] >= "s060"
    out = held_out(df[~is_new | (df["ds"] >= df["ds"].unique()[-6])], 4, preset="fast")
    old, new = (part for _, part in out.groupby(out["unique_id"] >= "s060"))
    assert min(old["hit"].mean(), new["hit"].mean()) > 0.91
    assert 1.1 < (new["width"] / new["tube"]).mean() / (old["width"] / old["tube"]).mean() < 2


def test_shared_shocks_count_once():
    covered = []
    for seed in range(12):
        y = 50 + noise(50, 1, seed) + noise((30, 50), 0.2, seed + 99)
        out = TubeForecaster(1, preset="fast", random_state=0).fit(long_table(y)).predict()
        covered.append(np.diff(norm.cdf(out.iloc[:, 3:], 50, np.hypot(1, 0.2))).mean())
    assert 0.93 < np.mean(covered) < 0.985


@pytest.mark.parametrize("filler", [np.nan, 0.0])
def test_a_pause_is_no_evidence(filler):
    y = 100 + noise(500)
    y[300:490] = filler
    out = held_out(long_table([y]), 7)
    assert out["hit"].sum() >= 6
    assert 15 < (out["hi"] - out["lo"].clip(lower=80)).mean() < 50


def test_a_stock_out_may_go_on_or_end():
    y = np.random.default_rng(1).poisson(40, 614)
    for start, length in zip(range(30, 600, 70), [5, 12, 8, 20, 6, 15, 9, 11, 30], strict=True):
        y[start : start + length] = 0
    out = held_out(long_table([y]), 14)
    assert (out["lo"] == 0).all()
    assert out["hi"].iloc[3:].between(42, 65).all()


@pytest.mark.parametrize(("step", "ago"), [(30, 26), (80, 26), (900, 60)])
def test_after_a_level_shift_the_band_is_near_the_data(step, ago):
    y = 100 + noise(600, 3)
    y[586 - ago :] += step
    out = held_out(long_table([y]), 14)
    assert out["hit"].mean() > 0.85
    assert out["tube"].to_numpy() == pytest.approx(100 + step, rel=0.03)
    assert 0.75 * (100 + step) < out["lo"].min() < out["hi"].max() < 1.25 * (100 + step)


def test_step_numbers_may_lie_far_apart():
    df = long_table(50 + 9 * (np.arange(70) % 7 == 2) + noise((2, 70), 1), None)
    far = df.assign(ds=df["ds"] + 7 * 10**9 * (df["unique_id"] == "s1"))
    result = TubeForecaster(7, season_length=7, random_state=0).fit(far).predict()
    assert result["tube"].to_numpy() == pytest.approx(
        np.tile([50, 50, 59, 50, 50, 50, 50], 2), abs=1.5
    )


def test_after_a_collapse_the_band_is_wide_and_then_comes_back():
    y = 1000 * np.exp(noise(800, 0.05))
    y[500:] *= np.r_[np.geomspace(1, 0.1, 8), np.full(292, 0.1)]
    model = TubeForecaster(7, preset="fast", random_state=0)
    out = model.cross_validation(long_table([y]), n_windows=44, step_size=7)
    early, late = out[21:70], out[-100:]
    assert out["tube-hi-95"].max() < 1.5 * y.max()
    assert early["y"].between(early["tube-lo-95"], early["tube-hi-95"]).mean() > 0.85
    assert (late["tube-hi-95"] - late["tube-lo-95"]).mean() < 40


@settings(max_examples=12, deadline=None)
@given(
    st.integers(0, 999),
    st.sampled_from(["h", "D", "B", "W", "MS", "YS"]),
    st.integers(1, 5),
    st.integers(12, 130),
    st.integers(1, 20),
)
def test_any_small_panel_gets_ordered_finite_bounds(seed, freq, count, length, h):
    rng = np.random.default_rng(seed)
    kinds = [
        rng.normal(size=length),
        rng.poisson(0.3, length),
        rng.lognormal(0, 3, length),
        np.full(length, 2.5),
    ]
    df = long_table([kinds[i] for i in rng.integers(4, size=count)], freq)
    df["x"], df["label"] = rng.choice([0.0, 1.0, 7.5], len(df)), rng.choice(["a", "b"], len(df))
    df["y"] = df["y"].mask((rng.random(len(df)) < 0.05) & (df["ds"] < df["ds"].max()))
    features = [["x"], ["label"], None][seed % 3]
    model = TubeForecaster(
        h, future_features=features, holidays=["FR", None][seed % 2], random_state=0
    )
    model.set_params(missing="gap", freq=freq).fit(df)
    times = pd.date_range(df["ds"].max(), periods=h + 1, freq=freq)[1:]
    future = df[["unique_id"]].drop_duplicates().merge(pd.DataFrame({"ds": times}), how="cross")
    result = model.predict(future.assign(x=9.0, label="b") if features else None, level=[50, 99])
    assert np.isfinite(result.iloc[:, 2:]).all(axis=None)
    assert (np.diff(result.iloc[:, 3:]) >= 0).all()


def test_altered_files_of_a_model_with_every_part(tmp_path):
    rng = np.random.default_rng(1)
    df = long_table(rng.poisson(4, (6, 205))).assign(price=rng.uniform(1, 2, 1230))
    df["y"] *= 1 + 3 * (df["price"] < 1.3) * (df["ds"].dt.day_of_week > 3)
    is_past = df["ds"] < "2020-07-19"
    model = TubeForecaster(5, future_features=["price"], holidays="US", random_state=0)
    model.fit(df[is_past]).save(tmp_path / "whole.tube")
    df[~is_past].to_csv(tmp_path / "whole.csv", index=False)
    check_altered_files("whole", tmp_path, rounds=40, source=tmp_path)


def with_stand_in(monkeypatch, quantiles_after):
    """Replace Chronos-2 by a function of each context's length."""

    def answer(inputs, h, threads):
        return np.array([quantiles_after(len(each["target"]), h) for each in inputs])

    monkeypatch.setattr(pretrained, "find_spec", lambda name: True)
    monkeypatch.setattr(pretrained, "_NEEDS_OWN_PROCESS", False)
    monkeypatch.setattr(pretrained, "chronos_quantiles", answer)


@pytest.mark.parametrize("is_right", [True, False])
def test_a_pretrained_member_counts_as_far_as_it_is_right(monkeypatch, is_right):
    wave = 50 + 5 * np.sin(np.arange(310.0) ** 2)
    guess, deviations = wave if is_right else 100 - wave, norm.ppf(chronos_process.SHARES)
    with_stand_in(monkeypatch, lambda n, h: guess[n : n + h, None] + deviations)
    df = long_table(wave[:303] + noise((4, 303), 1))
    own, out = (held_out(df, 3, model=model, preset="fast") for model in ("auto", "chronos"))
    assert out["hit"].mean() > 0.9
    ratio = out["width"].mean() / own["width"].mean()
    assert ratio < 0.5 if is_right else 0.9 < ratio < 1.2


def test_totals_take_in_a_pretrained_member(monkeypatch):
    wave, deviations = 50 + 5 * np.sin(np.arange(310.0) ** 2), norm.ppf(chronos_process.SHARES)
    with_stand_in(monkeypatch, lambda n, h: wave[n : n + h, None] + deviations)
    model = TubeForecaster(3, "chronos", preset="fast", random_state=0)
    total = model.fit(long_table(wave[:300] + noise((4, 300), 1))).predict_total()
    assert total["tube"].to_numpy() == pytest.approx(wave[300:303].sum(), abs=2)
    assert (total["tube-hi-95"] - total["tube-lo-95"]).between(5, 12).all()


def test_the_pretrained_extra_is_named(monkeypatch):
    monkeypatch.setattr(pretrained, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r'pip install ".\[pretrained\]"'):
        TubeForecaster(3, "chronos").fit(long_table(noise((1, 50))))


@pytest.mark.skipif(not find_spec("chronos"), reason="needs the pretrained extra and its download")
def test_chronos_itself(monkeypatch, tmp_path):
    monkeypatch.setattr(pretrained, "_NEEDS_OWN_PROCESS", True)
    monkeypatch.setattr(pretrained, "_MOST_PATCHES", 0)
    df = long_table(50 + noise((8, 105), 1)).assign(promo=noise(840, 1, 2) > 1)
    df["y"] += 9 * df["promo"]
    out = held_out(df, 5, model="chronos", future_features=["promo"], holidays="US")
    assert out["hit"].mean() > 0.85
    assert out["width"].mean() < 5.5
