import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import measure
from tubeloss import TubeRegressor
from tubeloss.learners.trees import Forest, scorer
from tubeloss.learners.trees.library import trees_of


def awkward_rows(rng, n):
    X = np.column_stack(
        [rng.normal(size=(n, 3)).round(1), rng.integers(0, 5, n), rng.integers(0, 90, n)]
    )
    X[:, 1:][rng.random((n, 4)) < 0.1] = np.nan
    return X.astype(np.float32)


@given(st.integers(0, 999), st.sampled_from([2, 8, 9, 31, 64]), st.sampled_from([1, 3]))
def test_lookup_tables_give_lightgbm_s_predictions(seed, leaves, outputs):
    rng = np.random.default_rng(seed)
    X, new = awkward_rows(rng, 600), awkward_rows(rng, 300)
    new[:6, 0], new[6:9, 4] = [np.nan, 0, 1e30, -1e30, 0.05, -0.05], [95, 96, 5000]
    y = np.nansum(np.sin(X * 7), axis=1) + np.isnan(X[:, 1])
    params = {"num_leaves": leaves, "min_data_in_leaf": 2, "min_data_per_group": 2, "cat_smooth": 1}
    params |= {"verbose": -1, "num_threads": 1}
    if outputs > 1:  # The third class never occurs, so its trees are single leaves.
        params, y = params | {"objective": "multiclass", "num_class": 3}, y > 0
    columns = [np.arange(5), np.array([0, 3, 4])]
    boosters = [
        lightgbm.train(
            params, lightgbm.Dataset(X[:, c], y, categorical_feature=[len(c) - 2, len(c) - 1]), 4
        )
        for c in columns
    ]
    raw = [b.predict(new[:, c], raw_score=True) for b, c in zip(boosters, columns, strict=True)]
    expected = np.mean(raw, axis=0).reshape(300, outputs)
    forest = Forest(list(map(trees_of, boosters)), outputs, columns)
    assert forest._scorers
    assert forest.predict(new) == pytest.approx(expected, abs=1e-12)
    assert np.array_equal(forest.predict(new[:2]), forest.predict(new)[:2])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scorer, "_MOST_FEATURES", 0)
        walked = Forest(forest.texts, outputs, columns)
        assert walked.predict(new) == pytest.approx(expected, abs=1e-12)
        assert not walked._scorers
        assert walked._boosters


@pytest.mark.parametrize("signal", [0, 1])
def test_a_wide_table_keeps_its_coverage_and_finds_its_few_columns(signal):
    def draw(n, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n, 300))
        return X, signal * 6 * ((X[:, 250] > 0) & (X[:, 17] > -0.5)) + rng.normal(size=n)

    model = TubeRegressor(preset="fast", random_state=0).fit(*draw(1000, 0))
    covered, width = measure(model, *draw(4000, 1))
    assert covered == pytest.approx(0.9, abs=0.025)
    assert width < 5  # Without those columns it would be about 9.


@pytest.mark.parametrize(("signal", "n"), [(0, 6000), (3, 6000), (3, 60_000)])
def test_many_levels_are_learned_and_do_not_leak(signal, n):
    def draw(n, seed):
        rng = np.random.default_rng(seed)
        codes = rng.integers(400, size=n)
        X = pd.DataFrame({"shop": codes.astype(str), "x": rng.normal(size=n)})
        return X, signal * np.sin(codes * 1.7) + X["x"] + rng.normal(size=n)

    model = TubeRegressor(random_state=0).fit(*draw(n, 0))
    covered, width = measure(model, *draw(8000, 1))
    assert covered == pytest.approx(0.9, abs=0.015)
    assert width < 3.7
