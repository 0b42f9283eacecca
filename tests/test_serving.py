"""A model inside scikit-learn's tools, and behind a service that sends it records."""

import json
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.helpers import run_examples
from tubeloss import TubeRegressor, UnseenCategoryWarning
from tubeloss.metrics import interval_score, interval_scorer

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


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


def test_records_as_services_send_them(house_model, houses):
    plain = {"area": 500.0, "rooms": 2, "town": "Bern", "listed": pd.Timestamp("2021-03-01")}
    expected = house_model.predict_frame(pd.DataFrame([plain]))
    for record in [
        {"area": "500", "rooms": "2.0", "town": "bern ", "listed": "2021-03-01T01:00:00+01:00"},
        plain | {"tags": ["new"], "agent": {"id": 7}},
        MappingProxyType(plain),
        {name: [value] for name, value in plain.items()},
    ]:
        assert house_model.predict_frame(record).equals(expected)
    with pytest.warns(UnseenCategoryWarning, match=r"'area' \(blank\)"):
        blanks = house_model.predict_interval([plain | {"area": None}, dict([*plain.items()][1:])])
    assert blanks[0] == pytest.approx(blanks[1])
    assert np.diff(blanks[0]) > 3 * (expected["upper"] - expected["lower"]).item()


@pytest.mark.filterwarnings("ignore::tubeloss.UnseenCategoryWarning")
@given(st.sampled_from(["area", "town", "listed", "other"]), JSON_VALUES)
@example("area", 10**400)
@example("listed", ["2021-03-01"])
def test_any_json_value_gets_an_interval_or_an_error_that_names_it(house_model, key, value):
    record, outcome = {"area": 500, "rooms": 2, "town": "Bern", "listed": "2021-03-01"}, ""
    try:
        assert np.isfinite(house_model.predict_interval([record, record | {key: value}])).all()
    except ValueError as error:
        outcome = str(error)
    assert outcome == "" or repr(key) in outcome


@pytest.mark.parametrize(("records", "message"), [([], "empty list"), ([{}, None], "rows 1")])
def test_lists_that_are_no_records(house_model, records, message):
    with pytest.raises(ValueError, match=message):
        house_model.predict(records)


# These come from inside MLflow.
@pytest.mark.filterwarnings("ignore:.*[Tt]ype hint", "ignore:Operation with range")
def test_the_page_on_serving(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")  # A database needs all of MLflow.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    page = SimpleNamespace(**run_examples("docs/serving.md"))
    expected = page.model.predict_frame(page.house, 0.8)
    assert page.client.post("/predict?level=0.8", json=page.house).json() == expected.to_dict(
        "records"
    )
    assert len(page.client.post("/predict", json=[page.house] * 3).json()) == 3
    for body, cause in [
        (page.house | {"listed": "soon"}, "listed"),
        ({"area": 1}, "town"),
        ([], "empty"),
        ([3], "dict"),
    ]:
        refused = page.client.post("/predict", json=body)
        assert (refused.status_code, cause in refused.text) == (422, True)
    assert page.loaded.predict(page.example, params={"level": 0.8}).equals(expected)


def test_optional_keys_empty_texts_and_truth_as_text(houses):
    X = houses[0][["area"]].assign(garden=houses[0]["rooms"].where(lambda n: n > 2))
    model = TubeRegressor(preset="fast", random_state=0)
    model.fit(X.assign(is_new=houses[0]["town"] == "Bern"), houses[1])
    expected = model.predict_frame({"area": 90, "garden": None, "is_new": True}, flag_far=True)
    for garden in ({}, {"garden": " "}):
        record = {"area": "90", "is_new": "true", **garden}
        assert model.predict_frame(record, flag_far=True).equals(expected)
