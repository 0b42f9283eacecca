"""Totals of table rows, and explanations of single ones."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tubeloss import TubeRegressor

pytestmark = pytest.mark.filterwarnings("ignore:Labels, entities or blanks")


def fast(**params):
    return TubeRegressor(preset="fast", random_state=0, **params)


def table(n, rng, noise=1.0):
    X = pd.DataFrame({"x": rng.normal(size=n), "region": rng.choice([*"abcd"], n)})
    return X, 10 + X["x"] + (X["region"] == "a") + noise * rng.normal(size=n)


def covered(model, X, y, by, **options):
    total, actual = model.predict_total(X, by, **options), y.groupby(by).sum()
    return actual.between(total.get("lower", -np.inf), total.get("upper", np.inf)).mean()


@pytest.mark.parametrize("zeros", [0, 0.9])
def test_small_totals_of_skewed_rows(zeros):
    def coverages(rng):
        X, by = table(15_000, rng)[0], np.arange(9000) // 30
        y = np.exp(X["x"] / 2 + rng.normal(size=len(X))) * (rng.random(len(X)) >= zeros)
        model = fast().fit(X[:6000], y[:6000])
        return [covered(model, X[6000:], y[6000:], by, side=side) for side in ("both", "upper")]

    # One fit's own error moves all of its totals, so several are needed.
    found = np.mean([coverages(np.random.default_rng(seed)) for seed in range(4)], axis=0)
    assert found == pytest.approx([0.9, 0.9], abs=0.03)


def test_the_models_own_error_does_not_average_out():
    rng = np.random.default_rng(0)
    model, X = fast().fit(*table(1000, rng)), table(20_000, rng)[0]
    (total,), regions = model.predict_total(X).itertuples(), model.predict_total(X, "region")
    assert total.prediction == pytest.approx(model.predict(X).sum())
    assert regions["prediction"].sum() == pytest.approx(total.prediction)
    # A mean is known to within 1 / sqrt(rows), and a region has a quarter of the rows.
    assert total.upper - total.lower == pytest.approx(3.3 * 20_000 / 1000**0.5, rel=0.25)
    assert (regions["upper"] - regions["lower"]).mean() == pytest.approx(
        3.3 * 5000 / 250**0.5, rel=0.3
    )


def test_rows_of_one_later_day_err_together():
    rng, day = np.random.default_rng(0), np.r_[np.arange(4000) // 20, 200 + np.arange(8000) // 50]
    X, y = table(len(day), rng)
    X["date"], y = pd.to_datetime(day, unit="D"), y + 0.7 * rng.normal(size=360)[day]
    assert 0.85 < covered(fast().fit(X[:4000], y[:4000]), X[4000:], y[4000:], day[4000:]) < 0.97


@pytest.mark.parametrize("is_feature", [True, False])
def test_rows_of_one_new_customer_err_together(is_feature):
    rng, customer = np.random.default_rng(0), np.arange(9000) // 15
    X, y = table(9000, rng)
    y += rng.normal(size=600)[customer]
    X = X.assign(customer=[f"c{i}" for i in customer]) if is_feature else X
    model = fast().fit(X[:3000], y[:3000], groups=None if is_feature else customer[:3000])
    assert 0.85 < covered(model, X[3000:], y[3000:], customer[3000:]) < 0.96


def test_totals_of_counts_are_whole_and_one_row_is_its_own_quantiles():
    rng = np.random.default_rng(0)
    X = table(2000, rng)[0]
    model = fast().fit(X, rng.poisson(np.exp(X["x"] / 2)))
    assert (model.predict_total(X[:99], "region")[["lower", "upper"]] % 1 == 0).all(axis=None)
    single = model.predict_total(X[:50], np.arange(50), side="upper")["upper"]
    assert np.mean(single == model.predict_quantiles(X[:50], 0.9)[:, 0]) > 0.9


def test_ways_to_name_the_groups(house_model, new_houses):
    X = new_houses[0][:40].assign(agent=["x", None] * 20)
    X.loc[0, "town"] = " bern"
    assert list(house_model.predict_total(X, "town").index) == ["Bern", "Cork", "Århus"]
    assert house_model.predict_total(X, ["town", "agent"]).index.names == ["town", "agent"]
    by_agent = house_model.predict_total(X, "agent")
    assert len(by_agent) == 2
    assert by_agent.equals(house_model.predict_total(X, X["agent"].set_axis(range(50, 90))))
    with pytest.raises(ValueError, match="by must name columns"):
        house_model.predict_total(X, "county")
    with pytest.raises(ValueError, match="no rows"):
        house_model.predict_total(X[:0])


def test_labels_that_are_also_names_of_columns(house_model, new_houses):
    X = new_houses[0][:4]
    assert list(house_model.predict_total(X, ["town", "area"] * 2).index) == ["area", "town"]
    assert house_model.predict_total(X, X.columns[1:3]).index.names == ["rooms", "town"]


@pytest.mark.parametrize("side", ["both", "lower"])
def test_each_of_several_levels_is_what_it_is_alone(house_model, new_houses, side):
    X, levels = new_houses[0][:30], {"50": 0.5, "90": 0.9, "99.6": 0.996}
    together = house_model.predict_total(X, "town", list(levels.values()), side)
    for suffix, level in levels.items():
        alone = house_model.predict_total(X, "town", level, side)
        assert np.array_equal(together.filter(regex=f"prediction|_{suffix}$"), alone)


def noisy_where_far(n):
    rng = np.random.default_rng(0)
    X = table(n, rng)[0].assign(distance=rng.uniform(0, 3, n), idle=rng.normal(size=n))
    return X, 5 * X["x"] + (0.2 + X["distance"]) * rng.normal(size=n)


@pytest.mark.parametrize("calibrate_by", [None, "region"])
def test_explanations_find_the_causes_and_add_up(calibrate_by):
    X, y = noisy_where_far(4000)
    model = TubeRegressor(random_state=0).fit(X, y, calibrate_by=calibrate_by)
    rows = X[:2].assign(x=[2, -1], distance=[2.9, 0.1]).set_axis(["far", "near"])
    lines, expected = model.explain(rows), model.predict_frame(rows)
    sums = lines.groupby(level=0)[["prediction", "width"]].sum()
    assert sums["prediction"].tolist() == pytest.approx(expected["prediction"].tolist())
    assert sums["width"].tolist() == pytest.approx((expected["upper"] - expected["lower"]).tolist())
    effects = lines.set_index("feature", append=True)
    assert effects["prediction"][:, "x"].tolist() == pytest.approx([10, -5], abs=1)
    assert effects["width"][:, "distance"].tolist() == pytest.approx([4.6, -4.6], abs=1.3)
    assert effects.xs("idle", level=1)[["prediction", "width"]].abs().max(axis=None) < 0.5
    assert set(lines.loc["far", "feature"][:3]) == {"(average)", "x", "distance"}
    assert effects["value"]["far", "distance"] == 2.9


def test_an_own_model_is_explained_through_its_own_columns():
    X, y = noisy_where_far(600)
    columns = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    model = fast(estimator=make_pipeline(columns, Ridge())).fit(X, y + 9 * (X["region"] == "b"))
    effects = model.explain(X[:1].assign(x=1.0, region="b")).set_index("feature")["prediction"]
    assert effects[["x", "region", "idle"]].tolist() == pytest.approx([5, 6.75, 0], abs=1.3)
