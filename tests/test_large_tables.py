"""Feature crosses, spare rows, and the effort that large tables get."""

from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tubeloss
from tests.helpers import measure
from tubeloss import TubeRegressor
from tubeloss.data import spare
from tubeloss.learners import plans
from tubeloss.learners.centre import crosses
from tubeloss.learners.centre.crosses import Binning, Cross, cross_output, with_rows
from tubeloss.tables import regressor


def shop_days(n, seed, shops=300, days=range(100), signal=2.0):
    """Each shop has good and bad days of its own. The narrowest true interval is 3.29 wide."""
    rng = np.random.default_rng(seed)
    shop, day, x = rng.integers(shops, size=n), rng.choice(days, n), rng.normal(size=n)
    effect = signal * np.random.default_rng(99).normal(size=(shops, 200))[shop, day]
    X = pd.DataFrame({"shop": pd.Categorical(shop), "day": day, "x": x})
    return X, effect + 2 * (x > 0.3) + rng.normal(size=n)


def fitted(*table, **arguments):
    return TubeRegressor(random_state=0, n_jobs=1).fit(*table, **arguments)


def members(model):
    return model.fitted_.routes[0].predictor.model.centre.members


@pytest.fixture
def small_limits(monkeypatch):
    """Let a small table take a large one's path: one holdout in a sample, and spare rows."""
    monkeypatch.setattr(regressor, "sample_size", lambda _: 8000)
    monkeypatch.setattr(TubeRegressor, "_cross_up_to", 1000)


@pytest.fixture(scope="module")
def shop_model():
    # Too many shops for the trees, which see only their target encoding.
    return fitted(*shop_days(10_000, 0, days=range(4)))


def test_crosses_learn_cells_and_do_not_leak(shop_model, tmp_path):
    new = shop_days(10_000, 1, days=range(4))
    covered, width = measure(shop_model, *new)
    assert 0.89 < covered < 0.925  # The mean of the folds' models errs less than each of them.
    assert width < 3.9
    shop_model.save(tmp_path / "m.tube")
    loaded = tubeloss.load(tmp_path / "m.tube")
    assert np.array_equal(loaded.predict_interval(new[0]), shop_model.predict_interval(new[0]))


def test_cells_that_training_lacked_get_wider_intervals(shop_model):
    """Nearly every held-out row's cell was known, so no fit to those rows could tell this."""
    assert measure(shop_model, *shop_days(5000, 1, days=range(4, 8)))[0] > 0.86


@pytest.mark.parametrize("is_grouped", [False, True])
def test_no_cross_is_found_in_noise_or_within_groups(is_grouped):
    X, y = shop_days(3000, 0, shops=30, days=range(10), signal=is_grouped * 2.0)
    groups = X["shop"].astype(int) * 10 + X["day"] if is_grouped else None
    assert not any(getattr(m, "crosses", None) for m in members(fitted(X, y, groups=groups)))


@given(st.integers(0, 999), st.integers(1, 59))
def test_a_table_holds_shrunken_means_however_its_rows_are_divided(seed, cut):
    rng = np.random.default_rng(seed)
    X = rng.choice([0.5, 2, 7, np.nan], (60, 2)).astype(np.float32)
    y, weight = rng.normal(3, 1, 60), rng.uniform(0.5, 2, 60)
    tables = [Cross([Binning(-2, np.array([0.5, 2]), True), Binning(-1, np.ones(1), False)], 1.5)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crosses, "_HUBER_THRESHOLD", 1e9)
        for part in (slice(cut), slice(cut, None)):
            tables = with_rows(tables, X[part], y[part], weight[part])
    keys = [np.nan_to_num(X[:, 0]), np.sign(np.nan_to_num(X[:, 1] - 1))]
    # The first binning does not know 7, and so learns nothing of it.
    mass, total = (
        pd.Series(v * (X[:, 0] != 7)).groupby(keys).transform("sum").to_numpy()
        for v in (weight, weight * y)
    )
    effect, variance, _ = cross_output(tables, [tables[0].cells(X)]).T
    assert effect == pytest.approx(total / (mass + 1.5), rel=1e-4)
    assert variance == pytest.approx(1 / (mass + 1.5), rel=1e-4)


def test_a_full_table_keeps_its_commonest_cells(monkeypatch):
    monkeypatch.setattr(crosses, "_MOST_CELLS", 2)
    X = np.array([[1.0], [2], [2], [3], [3], [3]])
    table = Cross([Binning(-1, np.unique(X), True)], 1.0).with_cells_of(X).with_cells_of(X)
    assert list(table.cells(X) < 2) == [False] + [True] * 5


@pytest.mark.usefixtures("small_limits")
def test_spare_rows_narrow_the_intervals(monkeypatch, tmp_path):
    table, new = (shop_days(n, n, days=range(12)) for n in (40_000, 10_000))
    model = fitted(*table)
    covered, width = measure(model, *new)
    assert covered == pytest.approx(0.9, abs=0.02)
    assert model.was_trained_on(*table)
    model.save(tmp_path / "m.tube")
    assert measure(tubeloss.load(tmp_path / "m.tube"), *new) == (covered, width)
    monkeypatch.setattr(spare.RowsInMemory, "shards", lambda *_: iter([]))
    assert width < 0.85 * measure(fitted(*table), *new)[1]


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("is_grouped", [False, True])
def test_spare_rows_do_not_give_held_out_rows_away(is_grouped):
    """Each row has many copies or fellows, and the rows to come have none."""
    X, y = shop_days(6000, 0, days=range(40), signal=0)
    X, y, groups = X.loc[X.index.repeat(8)], y.repeat(8), X.index.repeat(8)
    y = y + is_grouped * np.random.default_rng(0).normal(0, 0.01, len(y))
    model = fitted(X, y, groups=groups if is_grouped else None)
    assert measure(model, *shop_days(5000, 1, days=range(40), signal=0))[0] > 0.875


@pytest.mark.usefixtures("small_limits")
def test_spare_rows_that_equal_held_out_ones_by_chance_are_learned():
    def counts(n, seed):
        X, y = shop_days(n, seed, days=range(12))
        return X[["shop", "day"]], np.round(y - 2 * (X["x"] > 0.3))

    model, new = fitted(*counts(40_000, 0)), counts(10_000, 1)
    assert measure(model, *new)[0] == pytest.approx(0.9, abs=0.02)


@pytest.mark.usefixtures("small_limits")
def test_a_smooth_signal_gets_the_fine_smoother_and_reads_no_shard(monkeypatch):
    def smooth(n, seed):
        rng = np.random.default_rng(seed)
        x = rng.random((5, n))
        return x.T, 9 * np.sin(3 * x[0] * x[1]) + 7 * x[2] - 5 * x[3] ** 2 + rng.normal(0, 0.3, n)

    monkeypatch.setattr(spare, "learn_shard", lambda *_: pytest.fail("A shard was read."))
    model = fitted(*smooth(30_000, 0))
    assert members(model)[-1].by_metric[0].additive
    covered, width = measure(model, *smooth(5000, 1))
    assert covered == pytest.approx(0.9, abs=0.02)
    assert width < 1.06 * 0.3 * 3.29


@given(st.integers(100, 2_000_000))
def test_the_trees_budget_has_no_step(n_rows):
    one, other = (plans.make_plan("default", n, False).centre for n in (n_rows, n_rows + 10))
    assert astuple(replace(one, rate=other.rate)) == pytest.approx(astuple(other), abs=1)
    assert one.rate == pytest.approx(other.rate, rel=0.01)
