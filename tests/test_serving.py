"""A model inside scikit-learn's tools, and behind a service that sends it records."""

import json

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tubeloss import TubeRegressor
from tubeloss.metrics import interval_score, interval_scorer


def test_records_give_what_a_frame_gives(house_model, houses):
    X = houses[0][:3]
    records = json.loads(X.iloc[:, ::-1].to_json(orient="records", date_format="iso"))
    expected = house_model.predict_frame(X)
    assert house_model.predict_frame(records).equals(expected)
    assert house_model.predict_interval(records[0]) == pytest.approx(
        expected.iloc[:1, 1:].to_numpy()
    )
    with pytest.raises(ValueError, match="missing: 'area'"):
        house_model.predict({"rooms": 2, "town": "Bern", "listed": "2020-03-01"})


def test_the_scorer_reaches_through_pipelines_and_searches(houses, new_houses):
    scaler = make_column_transformer((StandardScaler(), ["area", "rooms"]))
    pipeline = make_pipeline(
        scaler, TubeRegressor(confidence_level=0.8, preset="fast", random_state=0)
    )
    grid = {"columntransformer__standardscaler": ["drop", StandardScaler()]}
    scaler.transformers.append(("rooms", "passthrough", ["rooms"]))
    search = GridSearchCV(pipeline, grid, scoring=interval_scorer(), cv=2).fit(*houses)
    assert search.best_index_ == 1
    X, y, best = *new_houses, search.best_estimator_
    for asked, level in [(None, 0.8), (0.5, 0.5)]:
        bounds = best[-1].predict_interval(best[0].transform(X), level).T
        assert interval_scorer(asked)(search, X, y) == -interval_score(y, *bounds, level)
    with pytest.raises(TypeError, match="Ridge has no predict_interval"):
        cross_val_score(Ridge(), np.c_[y], y, scoring=interval_scorer(), error_score="raise")
