import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.helpers import NEW, draw, measure, weights_are_not_copies
from tubeloss import TubeRegressor, metrics
from tubeloss.learners.base import Learned
from tubeloss.learners.width_penalty import recalibrate_delta
from tubeloss.maths.loss import Tube


def fast(**params):
    return TubeRegressor(preset="fast", random_state=0, **params)


@parametrize_with_checks([TubeRegressor()], expected_failed_checks=weights_are_not_copies)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_raw_frame(house_model, new_houses):
    X, y = new_houses[0].set_axis(range(5000, 6000)), new_houses[1]
    result = house_model.predict_frame(X)
    assert list(result) == ["prediction", "lower", "upper"]
    assert result.index.equals(X.index)
    assert np.array_equal(result["prediction"], house_model.predict(X))
    covered, width = measure(house_model, X, y)
    assert 0.86 < covered < 0.95
    assert width < 330
    assert house_model.held_out_.mean_width == pytest.approx(width, rel=0.15)
    assert house_model.predict_interval(X[:0]).shape == (0, 2)


def test_polars_and_the_seed_give_the_same_model(house_model, houses, new_houses):
    model = TubeRegressor(random_state=0).fit(pl.from_pandas(houses[0]), pl.Series(houses[1]))
    expected = house_model.predict_interval(new_houses[0])
    assert np.array_equal(model.predict_interval(pl.from_pandas(new_houses[0])), expected)


def test_threads_do_not_change_the_model(houses, house_model):
    single = TubeRegressor(random_state=0, n_jobs=1).fit(*houses)
    assert single.predict_frame(houses[0]).equals(house_model.predict_frame(houses[0]))


def test_level_at_prediction_is_checked(house_model, houses):
    with pytest.raises(ValueError, match="fraction between 0 and 1"):
        house_model.predict_interval(houses[0], 90)


def test_pipeline_grid_search_and_joblib(houses, tmp_path):
    encode = make_column_transformer((OneHotEncoder(), ["town"]), ("passthrough", ["area"]))
    grid = {"tuberegressor__r": [0.3, "auto"]}
    search = GridSearchCV(make_pipeline(encode, fast()), grid, cv=2).fit(*houses)
    joblib.dump(search, tmp_path / "search.joblib")
    assert search.best_score_ > 0.9
    reloaded = joblib.load(tmp_path / "search.joblib")
    assert np.array_equal(reloaded.predict(houses[0]), search.predict(houses[0]))


def test_cross_calibration_holds_on_small_tables():
    covered = [
        measure(TubeRegressor(random_state=seed).fit(*draw(80, seed=seed + 10)), *NEW)[0]
        for seed in range(16)
    ]
    assert 0.885 < np.mean(covered) < 0.94


def test_width_follows_the_noise():
    def sample(n, seed):
        rng = np.random.default_rng(seed)
        X = rng.random((n, 3))
        return X, 4 * X[:, 0] + (0.2 + 2 * X[:, 1]) * rng.normal(size=n)

    X, y = sample(10_000, 1)
    bounds = TubeRegressor(random_state=0).fit(*sample(4000, 0)).predict_interval(X)
    assert metrics.coverage_by_width(y, *bounds.T) == pytest.approx([0.9] * 5, abs=0.04)
    assert np.corrcoef(np.diff(bounds)[:, 0], X[:, 1])[0, 1] > 0.9


def test_r_shifts_the_raw_tube_and_delta_narrows_it():
    def skewed(rng, n):
        return rng.chisquare(3, n)

    train, test = draw(6000, skewed), draw(6000, skewed, seed=1)
    models = [fast(calibration="none", **p).fit(*train) for p in ({"r": 0.5}, {}, {"delta": 0.05})]
    centred, shifted, penalised = (measure(model, *test) for model in models)
    assert [centred[0], shifted[0], penalised[0]] == pytest.approx([0.9, 0.9, 0.8], abs=0.025)
    assert shifted[1] < 0.75 * centred[1]
    assert (models[0].r_, models[2].delta_) == (0.5, 0.05)
    assert models[1].r_ < 0.2
    with pytest.raises(ValueError, match="calibration='none'"):
        models[0].predict_interval(test[0], 0.95)


def test_delta_auto_spends_excess_coverage():
    y = np.linspace(-1, 1, 2001)

    def learn(delta):
        half = np.full_like(y, 0.96 - 2 * delta)
        return Learned(None, np.arange(len(y)), Tube(-half, 0 * y, half, 0 * y))

    assert recalibrate_delta(learn, y, 0.9)[1] == pytest.approx(0.03, abs=1e-3)
    assert recalibrate_delta(learn, y, 0.97)[1] == 0


def test_limits():
    X, y = draw(300)
    assert fast().fit(X, np.maximum(y, 0)).predict_interval(X).min() == 0
    assert fast(limits=(None, None)).fit(X, np.maximum(y, 0)).predict_interval(X).min() < 0
    bounds = fast(limits=(-2, 3)).fit(X, y.clip(-2, 3)).predict_frame(X).to_numpy()
    assert (bounds.min(), bounds.max()) == (-2, 3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("r", 1),
        ("r", "best"),
        ("delta", -1),
        ("preset", "slow"),
        ("calibration", "cv"),
        ("limits", (3, 1)),
        ("n_jobs", 0),
    ],
)
def test_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must"):
        TubeRegressor(**{name: value}).fit(*draw(30))


def test_fresh_rows_that_equal_training_rows_by_chance_are_accepted():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 4, (2000, 3))
    y = rng.poisson(1 + X[:, 0])
    assert not fast().fit(X[:1000], y[:1000]).was_trained_on(X[1000:], y[1000:])


def test_fitted_estimator_is_cloned_and_cross_fitted():
    X, y = draw(600)
    forest = ExtraTreesRegressor(20).fit(X, y)
    first, second = (TubeRegressor(estimator=forest, random_state=0).fit(X, y) for _ in range(2))
    assert 0.87 < measure(first, *NEW)[0] < 0.95
    assert np.array_equal(first.predict(X), second.predict(X))
    assert forest.random_state is None


def test_frozen_estimator_is_used_as_it_is():
    ridge = Ridge().fit(*draw(50, seed=5))
    model = TubeRegressor(estimator=FrozenEstimator(ridge), random_state=0).fit(*draw(600))
    assert model.predict(NEW[0]) == pytest.approx(ridge.predict(NEW[0]))
    assert 0.87 < measure(model, *NEW)[0] < 0.93


@pytest.mark.parametrize("picks_columns", [False, True])
def test_own_estimator_on_a_raw_frame(houses, new_houses, picks_columns):
    encode = make_column_transformer(
        (OneHotEncoder(), ["town"]), ("passthrough", ["area", "rooms"])
    )
    estimator = make_pipeline(encode, Ridge()) if picks_columns else Ridge()
    weight = np.linspace(1, 2, 400)
    model = TubeRegressor(estimator=estimator, random_state=0).fit(*houses, sample_weight=weight)
    covered, width = measure(model, new_houses[0].iloc[:, ::-1], new_houses[1])
    assert 0.86 < covered < 0.95
    assert width < 450


def test_text_in_a_numeric_column_is_named(house_model, houses):
    X = houses[0][:3].assign(area=pd.Series([50, "big", 70]))
    with pytest.raises(ValueError, match=r"'area'.* 1 \(big\)"):
        house_model.predict(X)


def test_a_few_blanks_that_mean_something_are_learned():
    X, y = draw(300)
    X[:8, 0], y[:8] = np.nan, y[:8] + 30
    assert TubeRegressor(random_state=0).fit(X, y).predict(X[:8]).min() > 20
