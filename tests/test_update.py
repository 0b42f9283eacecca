"""`update` on table models, and the shell's forms of the questions that go with it."""

import io
from copy import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tubeloss
from tubeloss import TubeRegressor
from tubeloss.calibration.online import batch_weights
from tubeloss.tables.routes import Predictor


def week(n, seed, shift=0, noise=1, noise_in_a=1):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n), "region": rng.choice([*"abcd"], n)})
    errors = (rng.gamma(4, 0.5, n) - 2) * noise * np.where(X["region"] == "a", noise_in_a, 1)
    return X, 2 * X["x"] + shift + errors


@pytest.fixture(scope="module")
def fitted():
    return TubeRegressor(preset="fast", random_state=0).fit(*week(4000, 0), calibrate_by="region")


def after(model, weeks, rows=500):
    model = copy(model)
    for seed, change in enumerate(weeks, 1):
        model.update(*week(rows, seed, **change))
    return model


@pytest.mark.parametrize(
    "change", [{}, {"shift": 5}, {"noise": 3}, {"noise": 0.5}, {"noise_in_a": 3}]
)
def test_a_lasting_change_is_followed_in_every_group(fitted, change):
    model, (X, y) = after(fitted, [change] * 5), week(8000, 99, **change)
    result = model.evaluate(X, y)
    assert result.by(X["region"])["coverage"].between(0.86, 0.945).all()
    refitted = TubeRegressor(preset="fast", random_state=0).fit(*week(4000, 0, **change))
    assert result.mean_width < 1.2 * refitted.evaluate(X, y).mean_width
    assert model.predict(X).mean() == pytest.approx(y.mean(), abs=0.4)
    under = y.to_numpy()[:, None] < model.predict_quantiles(X, [0.1, 0.5, 0.99])
    assert under.mean(axis=0) == pytest.approx([0.1, 0.5, 0.99], abs=0.035)


def test_steady_rows_leave_the_prediction_alone_and_a_few_change_little(fitted):
    X = week(1000, 99)[0]
    assert np.array_equal(after(fitted, [{}] * 3).predict(X), fitted.predict(X))
    width = np.diff(after(fitted, [{}] * 3, rows=2).predict_interval(X)).mean()
    assert width == pytest.approx(np.diff(fitted.predict_interval(X)).mean(), rel=0.06)


def test_one_storm_is_not_remembered_for_long(fitted):
    model = after(fitted, [{}, {}, {"shift": 3, "noise": 4}, {}])
    now, before = (each.evaluate(*week(4000, 99)) for each in (model, fitted))
    assert now.coverage > 0.88
    assert now.mean_width < 1.2 * before.mean_width


def test_a_steady_climb_stays_covered(fitted):
    model, covered = copy(fitted), []
    for i in range(1, 16):
        X, y = week(400, i, shift=0.4 * i)
        covered.append(model.evaluate(X, y).coverage)
        model.update(X, y)
    assert np.mean(covered[4:]) == pytest.approx(0.9, abs=0.03)


def test_more_frequent_claims_are_followed():
    def claims(n, seed, rate):
        X, rng = week(n, seed)[0], np.random.default_rng(seed + 100)
        return X, (rng.random(n) < rate) * rng.gamma(3, 10, n)

    model = TubeRegressor(preset="fast", random_state=0).fit(*claims(4000, 0, 0.05))
    for seed in range(1, 6):
        model.update(*claims(1000, seed, 0.25))
    X, y = claims(5000, 99, 0.25)
    assert model.evaluate(X, y).coverage > 0.87
    assert model.predict_probability(X, above=0).mean() == pytest.approx(0.25, abs=0.04)
    assert (model.predict_interval(X)[:, 0] == 0).all()
    (total,) = model.predict_total(X).itertuples()
    assert total.lower < y.sum() < total.upper


def test_the_floor_goes_with_the_first_negative_value():
    model = TubeRegressor(preset="fast", random_state=0).fit(*week(1000, 0, shift=12))
    assert after(model, [{}] * 3).evaluate(*week(2000, 99)).coverage > 0.86


def test_each_row_counts_once_and_updates_are_saved(fitted, tmp_path):
    model, X = after(fitted, [{"shift": 2}] * 2), week(50, 99)[0]
    for seen in (week(4000, 0), week(500, 1, shift=2)):
        assert model.evaluate(*seen).verdict is None
        with pytest.raises(ValueError, match="each row once"):
            model.update(*seen)
    model.save(tmp_path / "m.tube")
    loaded = tubeloss.load(tmp_path / "m.tube").update(*week(99, 3))
    assert loaded.predict_frame(X).equals(model.update(*week(99, 3)).predict_frame(X))
    assert loaded.summary_.updated_rows == 1099
    assert np.array_equal(model.conformalize(*week(500, 4)).predict(X), fitted.predict(X))


def test_rows_are_predicted_once(run, fitted, monkeypatch):
    model, counts, bands = after(fitted, [{}]), [], Predictor.bands

    def counted(self, features, workers):
        counts.append(len(features))
        return bands(self, features, workers)

    monkeypatch.setattr(Predictor, "bands", counted)
    model.update(*week(77, 2))
    run("predict m.tube new.csv --total --level 0.8 --level 0.9")
    assert (counts.count(77), counts.count(1000)) == (1, 1)


def test_a_total_needs_only_the_level_that_is_asked_for(run, houses):
    TubeRegressor(preset="fast", random_state=0).fit(houses[0][["area"]][:8], houses[1][:8]).save(
        "few.tube"
    )
    assert run("predict few.tube train.csv --total --level 0.5").out.startswith("rows,prediction")


@given(st.lists(st.integers(1, 5000), min_size=2, max_size=12), st.integers(0, 999))
def test_weights_of_batches_are_shares(rows, seed):
    measures = np.random.default_rng(seed).standard_cauchy((len(rows), 2))
    weights = batch_weights(np.array(rows, float), measures)
    assert (weights > 0).all()
    assert weights.sum() == pytest.approx(1)


def test_update_in_the_shell(run, new_houses):
    X, y = new_houses
    X.assign(price=y + 300).to_csv("week.csv", index=False)
    assert "Took in 1,000 rows" in run("update m.tube week.csv -o m.tube").err
    assert tubeloss.load("m.tube").predict(X).mean() == pytest.approx(y.mean() + 300, abs=30)
    assert "Updated since with 1,000 rows" in run("info m.tube").out
    assert "each row once" in run("update m.tube week.csv -o m.tube", 1).err


def test_quantiles_chances_and_explanations_in_the_shell(run, house_model, new_houses):
    X = new_houses[0][:4].assign(asked=[900, 2500, None, 3000])
    X.to_csv("few.csv", index=False)
    options = "--quantile 0.9 --quantile 0.1 --above 2000 --below asked --explain"
    result = pd.read_csv(io.StringIO(run(f"predict m.tube few.csv {options}").out))
    quantiles = house_model.predict_quantiles(X, [0.1, 0.9])
    assert result[["quantile_10", "quantile_90"]].to_numpy() == pytest.approx(quantiles)
    chance = house_model.predict_probability(X, above=2000)
    assert result["chance_above_2000"].to_numpy() == pytest.approx(chance)
    assert result["chance_below_asked"].isna().tolist() == [False, False, True, False]
    assert result["prediction_drivers"].str.contains(r"area [+-]\d").all()
    assert "takes a number" in run("predict m.tube few.csv --above 1,5", 1).err


def test_totals_in_the_shell(run, house_model, new_houses):
    X = new_houses[0][:60].assign(branch=["007", "10", "9"] * 20)
    X.to_csv("few.csv", index=False)
    output = run("predict m.tube few.csv --total --by branch").out
    result = pd.read_csv(io.StringIO(output), dtype={"branch": str}).set_index("branch")
    assert result.pop("rows").to_dict() == {"007": 20, "9": 20, "10": 20}
    expected = house_model.predict_total(X, "branch").loc[result.index]
    assert result.to_numpy() == pytest.approx(expected.to_numpy(), rel=2e-3)
    header = run("predict m.tube few.csv --total --side upper --level 0.9 --level 0.8").out
    assert header.startswith("rows,prediction,upper_80,upper_90")
    X.rename(columns={"branch": "lower_80"}).to_csv("few.csv", index=False)
    command = "predict m.tube few.csv --total --by lower_80 --level 0.9 --level 0.8"
    assert "cannot use 'lower_80'" in run(command, 1).err
    assert "needs --total" in run("predict m.tube few.csv --by town", 2).err
