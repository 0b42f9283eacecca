"""`estimator=`: what a user's own model is given."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.helpers import NEW, draw, measure
from tubeloss import TubeRegressor


def around(estimator):
    return TubeRegressor(preset="fast", estimator=estimator, random_state=0)


@pytest.mark.parametrize("blanks", [1, 20])
def test_a_few_blanks_do_not_distort_the_numbers(blanks):
    rng = np.random.default_rng(0)
    X = np.c_[rng.lognormal(size=2000), rng.normal(size=2000)]
    y = 10 * X[:, 0] + rng.normal(size=2000)
    X[:blanks, 1] = np.nan
    model = around(LinearRegression()).fit(X[:1000], y[:1000])
    assert measure(model, X[1000:], y[1000:]) == pytest.approx((0.9, 3.29), rel=0.08)
    assert [m.estimator.coef_[0] for m in model.fitted_.model.members] == pytest.approx(
        [10] * 5, rel=0.01
    )


@pytest.mark.filterwarnings("ignore:Labels, entities or blanks")
@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_new_blanks_and_labels_reach_a_model_that_picks_its_columns(houses, new_houses, table):
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["town"]), ("passthrough", ["area", "rooms"])
    )
    model = around(make_pipeline(encode, Ridge())).fit(table(houses[0]), houses[1])
    for change in ({"rooms": np.nan}, {"town": "Oslo"}):
        assert measure(model, table(new_houses[0].assign(**change)), new_houses[1])[0] > 0.86


@pytest.mark.filterwarnings("ignore:Labels, entities or blanks")
@pytest.mark.parametrize("repeats", [0, 10])
def test_a_series_of_texts(repeats):
    rng = np.random.default_rng(0)
    words = rng.integers(40, size=(2000, 8))
    words[:repeats] = words[repeats : 2 * repeats]
    texts = pd.Series([" ".join(f"w{i}" for i in row) for row in words])
    y = rng.normal(size=40)[words].sum(axis=1) + rng.normal(0, 0.3, 2000)
    model = around(make_pipeline(TfidfVectorizer(), Ridge())).fit(texts[:800], y[:800])
    covered, width = measure(model, texts[800:], y[800:])
    assert covered == pytest.approx(0.9, abs=0.035)
    assert width < 2
    assert list(model.evaluate(texts[800:850], y[800:850]).width_drivers.index) == ["0"]
    if not repeats:
        with pytest.raises(ValueError, match="reads whole texts"):
            model.explain(texts[:1])


class Fussy(RegressorMixin, BaseEstimator):
    """Like CatBoost, it copies its arguments and refuses text with an error of its own."""

    def __init__(self, columns=()):
        self.columns = list(columns)

    def fit(self, X, y):
        if np.asarray(X).dtype == object:
            raise NotImplementedError
        self.inner_ = Ridge().fit(X, y)
        return self

    def predict(self, X):
        return self.inner_.predict(X)


def test_a_model_that_cannot_be_cloned_and_has_errors_of_its_own(houses, new_houses):
    assert measure(around(Fussy(["town"])).fit(*houses), *new_houses)[1] < 330


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("is_search", [False, True])
def test_weights_reach_the_last_step(routing, is_search):
    own = make_pipeline(StandardScaler(), Ridge())
    own = GridSearchCV(own, {"ridge__alpha": [0.1, 1]}, cv=2) if is_search else own
    X, y = draw(600, lambda rng, n: np.arange(n) % 2 * 4.0)
    with config_context(enable_metadata_routing=routing), warnings.catch_warnings(action="ignore"):
        model = around(own).fit(X, y, sample_weight=1 + 2 * (np.arange(600) % 2))
        centre = model.fitted_.model.members[0].estimator.predict(NEW[0])
    assert (centre - draw(4000, lambda rng, n: 0, seed=1)[1]).mean() == pytest.approx(3, abs=0.2)


@pytest.mark.filterwarnings("ignore:Labels, entities or blanks")
def test_rare_blanks_leave_the_other_cells_as_they_were():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"code": rng.choice([1.0, 2, 5, 7, 11], 600)})
    y = 10 * np.sin(X["code"]) + rng.normal(size=600)
    X.loc[:7, "code"] = np.nan
    own = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge())
    assert around(own).set_params(calibration="split").fit(X, y).held_out_.mean_width < 4.5


@pytest.mark.filterwarnings("ignore:Labels, entities or blanks")
def test_a_frozen_model_that_knows_blanks_keeps_its_say():
    X, y = draw(1000)
    X[:200, 0], y[:200] = np.nan, 50
    frozen, blank = HistGradientBoostingRegressor().fit(X, y), X[:5]
    result = around(FrozenEstimator(frozen)).fit(*draw(500, seed=2)).predict_frame(blank)
    assert result["prediction"].to_numpy() == pytest.approx(frozen.predict(blank))
    assert ((result["lower"] < 50) & (result["upper"] > 50)).all()


def test_a_label_that_we_take_for_a_known_one_is_known_to_the_model(houses, new_houses):
    encode = make_column_transformer((OneHotEncoder(), ["town"]), ("passthrough", ["area"]))
    model, X = around(make_pipeline(encode, Ridge())).fit(*houses), new_houses[0]
    retyped = X.assign(town=X["town"].str.upper() + " ")
    assert np.array_equal(model.predict_interval(retyped), model.predict_interval(X))
