"""Coverage in each group, forward in time and on one side, and the flag for far rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import tubeloss
from tests.helpers import NEW, draw
from tubeloss import TubeRegressor
from tubeloss.calibration.groups import SmallGroupWarning
from tubeloss.data.schema import UnseenCategoryWarning
from tubeloss.evaluation import coverage_range, parts_of


def fast(**params):
    return TubeRegressor(preset="fast", random_state=0, **params)


def regions(sizes, seed):
    """The small region is five times as noisy as the others."""
    rng = np.random.default_rng(seed)
    region = rng.permutation(np.repeat(list(sizes), list(sizes.values())))
    X = pd.DataFrame({"x": rng.normal(size=len(region)), "region": region})
    return X, 3 * X["x"] + np.where(region == "small", 5, 1) * rng.normal(size=len(X))


def drifting(days, slope, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=len(days)), "shop": rng.choice(["a", "b"], len(days))})
    X["born"] = pd.Timestamp("1960") + pd.to_timedelta(rng.integers(0, 9000, len(days)), "D")
    X["day"] = pd.Timestamp("2020") + pd.to_timedelta(days, "D")
    return X, 2 * X["x"] + slope * days + rng.normal(size=len(days))


def coverage_by_region(model):
    X, y = regions({"large": 3000, "small": 3000}, seed=1)
    return model.evaluate(X, y).by(X["region"])["coverage"]


@pytest.mark.parametrize("calibration", ["cross", "split"])
def test_a_small_group_gets_its_level(calibration):
    X, y = regions({"large": 8000, "small": 300, "tiny": 6}, seed=0)
    plain = fast(calibration=calibration).fit(X[["x"]], y)
    model = fast(calibration=calibration).fit(X[["x"]], y, calibrate_by=X["region"])
    assert coverage_by_region(plain)["small"] < 0.5
    assert coverage_by_region(model).to_numpy() == pytest.approx(0.9, abs=0.05)
    assert model.pooled_groups_ == ["tiny"]
    assert model.held_out_.coverage == pytest.approx(0.9, abs=0.025)
    assert model.predict(X[["x"]]).shape == (len(X),)
    with pytest.raises(ValueError, match="missing: 'region'"):
        model.predict_interval(X[["x"]])


def test_a_rare_group_in_a_large_table_is_not_lost_to_sampling():
    model = fast().fit(*regions({"large": 400_000, "small": 200}, seed=0), calibrate_by="region")
    assert model.fitted_.calibration_groups.sizes["small"] > 50
    assert coverage_by_region(model).to_numpy() == pytest.approx(0.9, abs=0.07)


def test_groups_survive_saving_and_recalibration_and_stay_nested(tmp_path):
    X, y = regions({"large": 900, "small": 40}, seed=0)
    fast().fit(X, y, calibrate_by="region").save(tmp_path / "m.tube")
    model = tubeloss.load(tmp_path / "m.tube")
    with pytest.warns(SmallGroupWarning, match="not promised for small"):
        frame = model.predict_frame(X, [0.99, 0.5, 0.9])
    order = ["lower_99", "lower_90", "lower_50", "upper_50", "upper_90", "upper_99"]
    assert (np.diff(frame[order]) >= 0).all()
    model.conformalize(*regions({"large": 700, "small": 500}, seed=2))
    assert model.fitted_.calibration_groups.sizes == {"large": 700, "small": 500}


def test_true_and_one_are_the_same_group():
    X, y = regions({"large": 900, "small": 100}, seed=0)
    X = X.assign(region=X["region"] == "small")
    model = fast().fit(X, y, calibrate_by="region")
    assert np.array_equal(model.predict_interval(X.astype(float)), model.predict_interval(X))


@pytest.mark.parametrize("by", [None, "shop"])
def test_later_rows_get_a_forward_calibration(by, tmp_path):
    days = np.random.default_rng(0).integers(0, 1000, 3000)
    past, future = drifting(days, 0.05, 0), drifting(np.arange(3000) % 200 + 1000, 0.05, 1)
    fast().fit(*past, calibrate_by=by).save(tmp_path / "m.tube")
    model = tubeloss.load(tmp_path / "m.tube")
    plain = fast().fit(*past, calibrate_by=by, time_col=None)
    assert (model.forward_.column, model.forward_.until) == ("day", "2022-09-26")
    assert plain.evaluate(*future).coverage < 0.8
    assert model.evaluate(*future).coverage > 0.86
    assert np.array_equal(model.predict_interval(past[0]), plain.predict_interval(past[0]))
    assert (future[1] <= model.predict_interval(future[0], 0.9, "upper")[:, 1]).mean() > 0.86
    assert model.conformalize(*drifting(days, 0.05, 2)).forward_.is_applied
    assert model.conformalize(*drifting(days % 200 + 1000, 0.05, 3)).evaluate(
        *future
    ).coverage == pytest.approx(0.9, abs=0.025)


def dated(days, y):
    rng = np.random.default_rng(int(days.min()))
    X = pd.DataFrame(
        {"x": rng.normal(size=len(days)), "day": pd.Timestamp("2021") + pd.to_timedelta(days, "D")}
    )
    return X, X["x"] + y + rng.normal(size=len(days))


@pytest.mark.parametrize("multiplies", [False, True])
def test_later_rows_follow_a_trend(make, multiplies):
    def table(days):
        X, y = dated(days, days / 100)
        return X, np.exp(y / 3) if multiplies else y

    past, (X, y) = table(np.arange(3600) // 4), table(900 + np.arange(3000) // 20)
    result = make().fit(*past).evaluate(X, y)
    assert result.rows["prediction"].mean() == pytest.approx(
        y.mean(), rel=0.1 if multiplies else 0.03
    )
    assert 0.87 < result.coverage < 0.96
    assert result.mean_width < (1.5 * y.mean() if multiplies else 4.3)


@pytest.mark.parametrize(
    "echo",
    [
        lambda day: {"shipped": day + pd.to_timedelta(np.arange(len(day)) * 37 % 60, "D")},
        lambda day: {"year": day.dt.year, "month": day.dt.month},
        lambda day: {"month": day.dt.month_name()},
    ],
    ids=["a second date", "year and month", "month names"],
)
def test_columns_that_echo_the_date_do_not_hide_the_trend(echo):
    days = np.r_[np.arange(1460) // 2, 730 + np.arange(1800) // 20]
    X, y = dated(days, days / 40)
    X = X.assign(**echo(X["day"]))
    result = fast().fit(X[:1460], y[:1460]).evaluate(X[1460:], y[1460:])
    assert result.rows["prediction"].mean() == pytest.approx(y[1460:].mean(), abs=0.5)
    assert result.coverage > 0.86
    assert result.mean_width < 4.3


@pytest.mark.parametrize("trend", [0, 0.02])
def test_stormy_last_days_do_not_set_the_future(make, trend):
    days, later = np.arange(4000) // 40, 100 + np.arange(2000) // 100
    weather = np.random.default_rng(0).normal(0, 0.5, 120)
    weather[98:100] = 12
    X, y = dated(later, weather[later] + trend * later)
    result = make().fit(*dated(days, weather[days] + trend * days)).evaluate(X, y)
    assert result.rows["prediction"].mean() == pytest.approx(y.mean(), abs=0.8)
    assert result.coverage > 0.87
    assert result.mean_width < 9


@pytest.mark.parametrize("launch", [360, 450, 540])
def test_zeros_before_a_launch_do_not_blow_up_later_intervals(launch):
    days = np.r_[np.arange(600), 600 + np.arange(1000) // 20]
    X, y = dated(days, 10)
    result = fast().fit(X[:600], y.where(days >= launch, 0)[:600]).evaluate(X[600:], y[600:])
    assert result.coverage > 0.85
    assert result.mean_width < 30  # The step of 10 may happen again.
    assert result.rows["prediction"].mean() == pytest.approx(10, abs=1.5)


def test_short_dated_tables_are_covered():
    coverages = []
    for seed in range(12):
        days = np.r_[np.linspace(seed, 729, 80).astype(int), 730 + np.arange(700) // 10]
        X, y = dated(days, days / 250)
        coverages.append(fast().fit(X[:80], y[:80]).evaluate(X[80:], y[80:]).coverage)
    assert 0.88 < np.mean(coverages) < 0.96


def test_width_grows_with_the_distance_and_into_an_unseen_season():
    days = np.arange(3000) // 20
    wander = np.random.default_rng(0).normal(0, 0.1, 150).cumsum()
    model = fast().fit(*dated(days, 4 * np.sin(days / 58) + wander[days]))
    widths = [
        np.diff(model.predict_interval(dated(np.full(200, day), 0)[0])).mean()
        for day in (149, 152, 190, 270)
    ]
    assert (np.diff(widths) > 0).all()
    assert widths[3] > 1.3 * widths[1]


@pytest.mark.filterwarnings("ignore:Labels, entities or blanks")
def test_new_customers_in_later_rows(tmp_path):
    rng, days = np.random.default_rng(0), np.r_[np.arange(3000) // 5, 600 + np.arange(4000) // 60]
    who = np.r_[rng.integers(300, size=5000), 300 + np.arange(2000)]
    X, y = dated(days, days / 100 + 2 * rng.normal(size=2300)[who])
    X["customer"] = rng.permutation(2300)[who]
    TubeRegressor(random_state=0).fit(X[:3000], y[:3000]).save(tmp_path / "m.tube")
    result = tubeloss.load(tmp_path / "m.tube").evaluate(X[3000:], y[3000:]).by(who[3000:] >= 300)
    assert result["coverage"].between(0.86, 0.96).all()
    assert result["mean_width"][False] < result["mean_width"][True]


def test_a_steady_table_is_left_alone():
    model = fast().fit(*drifting(np.arange(3000) // 3, 0, 0))
    assert model.forward_.coverage == pytest.approx(0.9, abs=0.025)
    assert not model.forward_.is_applied


@pytest.fixture(scope="module")
def skewed():
    def noise(rng, n):
        return rng.lognormal(size=n)

    return fast().fit(*draw(6000, noise)), *draw(6000, noise, seed=1)


@pytest.mark.parametrize("level", [0.3, 0.8, 0.95])
def test_one_sided_bounds_on_skewed_noise(skewed, level):
    model, X, y = skewed
    at_most, at_least = (model.predict_interval(X, level, side) for side in ("upper", "lower"))
    assert (y <= at_most[:, 1]).mean() == pytest.approx(level, abs=0.03)
    assert (y >= at_least[:, 0]).mean() == pytest.approx(level, abs=0.03)
    assert np.isinf([at_most[:, 0], at_least[:, 1]]).all()
    assert list(model.predict_frame(X, level, "lower")) == ["prediction", "lower"]


def test_raw_bounds_have_no_sides_or_groups():
    model = fast(calibration="none").fit(*draw(200))
    with pytest.raises(ValueError, match="only as a pair"):
        model.predict_interval(NEW[0], side="upper")
    with pytest.raises(ValueError, match="calibration='none'"):
        model.fit(*regions({"large": 99}, 0), calibrate_by="region")


def test_far_rows(house_model, new_houses):
    assert (house_model.predict_frame(new_houses[0], flag_far=True)["far_outside"] == "").all()
    X = new_houses[0][:4].assign(area=[2100, 9000, -4000, None], rooms=[1, 1, 40, 1])
    X["listed"] = pd.to_datetime(["2023-01-01", "2020-01-01", "2020-01-01", "2031-01-01"])
    with pytest.warns(UnseenCategoryWarning, match=r"'area' \(blank\).\n1 of 4 rows"):
        flags = house_model.predict_frame(X, flag_far=True)["far_outside"]
    assert list(flags) == ["", "area", "area, rooms", "area, listed"]


@given(st.integers(1, 500), st.floats(0, 1))
def test_coverage_range_is_the_exact_binomial_one(rows, share):
    covered = round(share * rows)
    expected = tuple(binomtest(covered, rows).proportion_ci())
    assert np.array(coverage_range(covered, rows)) == pytest.approx(expected, abs=1e-8)


def test_evaluation_finds_the_weak_spot_and_the_driver_of_width():
    X, y = regions({"large": 3000, "small": 600}, seed=0)
    model, (X, y) = fast().fit(X, y), regions({"large": 3000, "small": 300}, seed=1)
    result = model.evaluate(X, y + 4 * (X["x"] > 1))
    assert result.width_drivers.index[0] == "region"
    assert result.most_uneven(1) == ["x"]
    assert result.weak_spots()[0].startswith("x ")
    assert replace(result, includes_training_rows=True).verdict is None
    worst = result.worst_misses(3)
    assert worst["distance"].is_monotonic_decreasing
    assert not result.is_covered[worst["place"]].any()


def test_a_rare_segment_does_not_skew_the_others_through_its_groups():
    """Only quiet owners have a rare row, so setting their other rows aside would flatter them."""

    def owners(seed):
        rng, owner = np.random.default_rng(seed), np.arange(100_000) // 50
        is_quiet = owner % 4 == 0
        X = pd.DataFrame({"x": rng.normal(size=len(owner))})
        X["kind"] = np.where(is_quiet & (X.index % 50 == 49), "rare", "usual")
        return X, X["x"] + np.where(is_quiet, 0.1, 1) * rng.normal(size=len(X)), owner

    X, y, owner = owners(0)
    model, (X, y, _) = fast().fit(X, y, groups=owner, calibrate_by="kind"), owners(1)
    assert model.evaluate(X, y).by(X["kind"])["coverage"]["usual"] == pytest.approx(0.9, abs=0.015)


def test_segments_derived_from_a_feature_need_their_own_name():
    X, y = regions({"large": 99}, 0)
    with pytest.raises(ValueError, match="a name of its own"):
        fast().fit(X, y, calibrate_by=X["x"] > 0)


def test_an_own_model_that_refuses_a_late_category_still_fits():
    X, y = drifting(np.arange(400), 0, 0)
    X.loc[360:, "shop"] = "new"
    own = make_pipeline(make_column_transformer((OneHotEncoder(), ["shop"])), Ridge())
    with pytest.warns(UserWarning, match="could not be checked forward"):
        assert fast(estimator=own).fit(X, y).forward_ is None


def test_width_drivers_give_an_own_model_the_kind_of_table_that_it_knows():
    own = make_pipeline(FunctionTransformer(lambda rows: rows[:, :2]), Ridge())
    assert len(fast(estimator=own).fit(*draw(300)).evaluate(*NEW).width_drivers) == 3


@pytest.mark.parametrize("dtype", ["datetime64[ns, America/Sao_Paulo]", "timestamp[ns][pyarrow]"])
def test_fifths_of_awkward_dates(dtype):
    zone = "UTC" if "Paulo" in dtype else None
    times = pd.Series(pd.date_range("2018-10-01 12:00", periods=900, freq="5h", tz=zone))
    assert parts_of(times.astype(dtype))[0].startswith("2018-10-01 to 2018-11-0")
