import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import tubeloss
from tests.helpers import ROOT, long_table, run_examples, run_shell_examples
from tubeloss import TubeForecaster
from tubeloss.series import paths as paths_module
from tubeloss.series.groups import crossed, group_codes
from tubeloss.series.warnings import ForecastWarning

pytestmark = pytest.mark.filterwarnings("ignore:The history is too short")
H = 5


def fit(df, h=H, **params):
    df = df if isinstance(df, pd.DataFrame) else long_table(df)
    return TubeForecaster(h, preset="fast", random_state=0, **params).fit(df)


def noise(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape)


def drawn(model, n_paths=2000):
    """Return (series, paths, steps)."""
    return model.sample_paths(n_paths)["tube"].to_numpy().reshape(-1, n_paths, model.h)


def width(result):
    return (result["tube-hi-95"] - result["tube-lo-95"]).to_numpy()


def shop_table():
    """Counts from rare to large, with a busy or quiet day now and then for all."""
    rng = np.random.default_rng(2)
    rates = np.geomspace(0.1, 40, 12)[:, None] * np.exp(0.3 * rng.normal(size=150))
    df = long_table(rng.poisson(rates))
    number = np.repeat(np.arange(12), 150)
    return df.assign(state=np.array(["WA", "NT", "SA"])[number % 3], floor=2.5 * (number % 2))


@cache
def shops():
    return fit(shop_table(), static_features=["state", "floor"])


@pytest.mark.parametrize("persistence", [0, 0.7, 1, np.array([0, 1] * 10)], ids=str)
def test_sums_over_steps_have_their_true_width(persistence):
    phi = np.broadcast_to(persistence, 20)
    y = 100 + np.array([lfilter([1], [1, -p], e) for p, e in zip(phi, noise(20, 200), strict=True)])
    effects = np.cumsum(phi[:, None] ** np.arange(H), axis=1)
    ratio = width(fit(y).predict_total()) / (3.92 * np.linalg.norm(effects, axis=1))
    assert [ratio[::2].mean(), ratio[1::2].mean()] == pytest.approx([1.07, 1.07], abs=0.15)


@pytest.mark.parametrize(("by_all", "by_state"), [(0, 0), (0.7, 0), (0, 0.7)])
def test_sums_over_series_have_their_true_width(by_all, by_state):
    state = np.arange(60) % 4
    y = 100 + noise(60, 200) + by_all * noise(200, seed=2) + by_state * noise(4, 200, seed=3)[state]
    model = fit(long_table(y).assign(state=state.repeat(200)), static_features=["state"])
    for by, count in [(None, 60), ("state", 15)]:
        true = 3.92 * np.sqrt(count + (count * by_all) ** 2 + count * 15 * by_state**2)
        assert 0.9 < width(model.predict_total(over="series", by=by)).mean() / true < 1.35


def test_large_series_follow_a_shared_shock_more_closely():
    first_steps = np.corrcoef(drawn(shops())[..., 0])
    assert first_steps[-1, -2] > 0.5 > 0.25 > first_steps[1, 2]


def test_pairs_among_few_series_keep_their_correlation():
    own, shared = noise(4, 400), noise(400, seed=2)
    found = np.corrcoef(drawn(fit(50 + own + np.outer([2, 2, -2, 0], shared)))[..., 0])
    assert found[0, 1:] == pytest.approx([0.8, -0.8, 0], abs=0.2)


def test_rare_sales_keep_their_dependence():
    busy = 0.5**0.5 * (noise(40, 300) + noise(300, seed=2)) > 1
    total = drawn(fit(busy * 3.0)).sum(axis=0)
    assert total.std() == pytest.approx(3 * busy.sum(axis=0).std(), rel=0.25)


def test_a_shock_belongs_to_a_date():
    df = long_table(50 + noise(10, 200) + 2 * noise(200, seed=2))
    model = fit(df.drop(index=[198, 199]))
    early, *_, other = drawn(model)
    assert np.corrcoef(early[:, 2], other[:, 0])[0, 1] > 0.6
    assert np.corrcoef(early[:, 0], other[:, 0])[0, 1] < 0.2
    with pytest.warns(ForecastWarning, match="'s0' .* Only dates with a forecast for all"):
        total = model.predict_total(over="series")
    by_date = model.predict().groupby("ds")["tube"].agg(["sum", "size"]).query("size == 10")
    assert list(total["ds"]) == list(by_date.index)
    assert total["tube"].to_numpy() == pytest.approx(by_date["sum"].to_numpy())
    with pytest.warns(ForecastWarning, match="its own next steps"):
        assert model.predict_total(over="both")["tube"][0] == pytest.approx(50 * 50, rel=0.05)
    with pytest.raises(ValueError, match="No date has a forecast for every series"):
        model.predict_total(over="series", steps=2)


def check_marginals(model, shares=(0.05, 0.3, 0.5, 0.9)):
    values = drawn(model, 4000)
    quantiles = model.predict(quantiles=shares).iloc[:, 3:].to_numpy().T
    for share, quantile in zip(shares, quantiles.reshape(len(shares), -1, 1, H), strict=True):
        assert (values < quantile).mean(axis=1).max() < share + 0.03
        assert (values <= quantile).mean(axis=1).min() > share - 0.03
    return values


def test_paths_of_counts_follow_the_quantiles():
    values = check_marginals(shops())
    assert (values == values.round()).all()
    assert values.min() == 0
    assert (values[0] == 0).mean() == pytest.approx(0.9, abs=0.07)


def test_paths_follow_limits_and_updates():
    y = 50 + noise(3, 130) * np.where(np.arange(130) < 110, 1, 4)
    df = long_table(y)
    model = fit(df[df["ds"] < "2020-04-20"], limits=(None, 53))
    before = drawn(model).std()
    values = check_marginals(model.update(df[df["ds"] >= "2020-04-20"]))
    assert values.std() > 2 * before
    assert values.max() == 53


def test_the_layout_of_paths():
    paths, forecast = shops().sample_paths(3), shops().predict()
    assert list(paths) == ["unique_id", "ds", "sample_id", "tube"]
    assert paths.equals(paths.sort_values(["unique_id", "sample_id", "ds"], ignore_index=True))
    last = paths[paths["sample_id"] == 2].reset_index(drop=True)
    assert last.iloc[:, :2].equals(forecast.iloc[:, :2])


@pytest.mark.parametrize(
    ("over", "by", "keys"),
    [
        ("steps", None, ["unique_id"]),
        ("series", None, ["ds"]),
        ("both", None, []),
        ("steps", "state", ["state"]),
        ("both", ["floor", "state"], ["floor", "state"]),
        ("series", "state", ["state", "ds"]),
    ],
)
def test_totals_are_sums_of_points_and_of_paths(over, by, keys):
    model, static = shops(), shop_table().drop_duplicates("unique_id").drop(columns=["ds", "y"])
    total = model.predict_total(level=[50, 90], steps=3, over=over, by=by)
    assert list(total) == [*keys, *model.predict(level=[50, 90]).columns[2:]]

    def sums(frame, *more):
        rows = frame[frame["ds"] <= "2020-06-01"].merge(static).assign(everything=0)
        return rows.groupby(["everything", *keys, *more])["tube"].sum()

    points = sums(model.predict()).reset_index()
    assert total[keys].to_numpy().tolist() == points[keys].to_numpy().tolist()
    assert total["tube"].to_numpy() == pytest.approx(points["tube"].to_numpy(), rel=1e-12)
    paths, bound = sums(model.sample_paths(2000), "sample_id").unstack(), total["tube-hi-90"].values
    assert paths.lt(bound, axis=0).mean(axis=1).max() < 0.97
    assert paths.le(bound, axis=0).mean(axis=1).min() > 0.93
    assert (bound == bound.round()).all()


@pytest.mark.parametrize("asked", [{}, {"side": "lower", "level": 80}, {"quantiles": [0.2, 0.7]}])
def test_a_total_of_one_forecast_is_that_forecast(asked):
    model = shops()
    steps = model.predict(**asked)
    first = steps.drop_duplicates("unique_id", ignore_index=True).drop(columns="ds")
    assert model.predict_total(steps=1, **asked).equals(first)
    assert model.predict_total(over="series", by="unique_id", **asked).equals(steps)


def test_the_seed_alone_decides_the_paths(tmp_path, monkeypatch):
    model = shops()
    model.save(tmp_path / "m.tube")
    paths, total = model.sample_paths(20), model.predict_total(by=["state", "floor"])
    monkeypatch.setattr(paths_module, "_CHUNK_VALUES", 1)
    loaded = tubeloss.load(tmp_path / "m.tube").set_params(n_jobs=3)
    assert loaded.sample_paths(20).equals(paths)
    assert loaded.predict_total(by=["state", "floor"]).equals(total)
    assert not loaded.set_params(random_state=1).sample_paths(20).equals(paths)


def test_new_and_ended_series():
    df = shop_table().query("unique_id != 's00' or ds < '2020-04-01'")
    model = fit(df, static_features=["state"])
    new = pd.DataFrame({"unique_id": list("abcd"), "ds": df["ds"].max(), "y": 9})
    with pytest.warns(UserWarning, match="Labels not seen"):
        model.update(new.assign(state=["ACT", "VIC", "sa ", None]))
    with pytest.warns(ForecastWarning, match="ended too long before"):
        total, each = model.predict_total(by="state"), model.predict_total().set_index("unique_id")
    assert list(total["state"].fillna("")) == ["ACT", "NT", "SA", "VIC", "WA", ""]
    assert "s00" not in each.index
    assert total.iloc[0, 1:].tolist() == each.loc["a"].tolist()
    assert total["tube"][2] == pytest.approx(each["tube"][["s02", "s05", "s08", "s11", "c"]].sum())


@pytest.mark.parametrize(
    ("y", "h"),
    [([3.5, 1, 4, 1, 5], 1), ([3.5, 1, 4, 1, 5], 12), ([0] * 30, 3), ([-2, 0, 0, 3.5, 0] * 9, 3)],
)
def test_tiny_and_odd_histories(y, h):
    model = fit([y], h)
    ((point, lower, upper),) = model.predict_total().iloc[:, 1:].to_numpy()
    assert lower <= point <= upper or lower == upper == 0
    assert np.isfinite(drawn(model, 50)).all()


def test_a_constant_has_an_exact_total():
    assert list(fit([[7.5] * 40] * 2).predict_total(over="both").iloc[0]) == [75] * 3


def test_future_features_reach_the_total():
    df = long_table(20 + noise(2, 105)).assign(promo=noise(210, seed=2) > 0)
    df["y"] += 10 * df["promo"]
    plan = df[df["ds"] > "2020-04-09"].assign(promo=True)
    model = fit(df.drop(plan.index), future_features=["promo"])
    assert model.predict_total(plan)["tube"].to_numpy() == pytest.approx(150, abs=5)
    assert model.sample_paths(100, plan)["tube"].mean() == pytest.approx(30, abs=1)


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"steps": 6}, "at most the horizon, 5"),
        ({"steps": 0}, "steps must be a whole number"),
        ({"over": "time"}, "over must be one of"),
        ({"by": "town"}, "has 'state', 'floor'; got 'town'"),
        ({"level": 99.99999}, "too far out"),
    ],
)
def test_bad_questions(asked, said):
    with pytest.raises(ValueError, match=said):
        shops().predict_total(**asked)


@pytest.mark.parametrize(("n_paths", "said"), [(10**9, "Ask for fewer paths"), (0.5, "whole")])
def test_bad_numbers_of_paths(n_paths, said):
    with pytest.raises(ValueError, match=said):
        shops().sample_paths(n_paths)


@given(st.lists(st.tuples(st.sampled_from(["b", "a", 3, None]), st.integers(-3, 3)), min_size=1))
def test_groups_are_the_distinct_combinations(pairs):
    groups = crossed(*(group_codes(list(column)) for column in zip(*pairs, strict=True)))
    assert len(set(zip(pairs, groups, strict=True))) == len(set(pairs)) == groups.max() + 1


def test_the_stock_page(run):
    page = run_examples("docs/stock.md")
    assert page["order"]["tube"][0] < page["order"]["tube-hi-95"][0] < page["added"].sum()
    enough = re.search(r"enough in (\d+) of the 12", (ROOT / "docs/stock.md").read_text("utf-8"))
    assert page["service"] == int(enough[1]) / 12
    sales = long_table(20 + noise(2, 60), "W").set_axis(["item", "week", "sold"], axis=1)
    sales.to_csv("sales.csv", index=False)
    assert run_shell_examples("docs/stock.md", run)[0].out.startswith("item,tube,tube-hi-95\n")
