"""`distributed.forecast` must give what one process gives, wherever the rows are."""

import pickle
import warnings
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

from tubeloss import TubeForecaster, distributed
from tubeloss.cli import forecast_cluster
from tubeloss.distributed import forecasting
from tubeloss.distributed.cluster import connected
from tubeloss.metrics import interval_score
from tubeloss.series.future import Ends, MissingFutureError

H = 4
KEYS = ["unique_id", "ds"]


@pytest.fixture(scope="module")
def client():
    with (
        connected(None, None, n_jobs=3) as client,
        dask.config.set({"dataframe.convert-string": False}),
    ):
        yield client


def shops(count=14, length=70, freq="D", seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"unique_id": [f"s{i:03}" for i in range(count)]})
    table["size"] = rng.uniform(5, 60, count)
    table["state"] = rng.choice(["Bern", "Cork", "Oslo"], count, p=[0.6, 0.3, 0.1])
    times = pd.DataFrame({"ds": pd.date_range("2024-01-03", periods=length, freq=freq)})
    table = table.merge(times, how="cross")
    table["price"] = rng.choice([4.0, 3.0], len(table), p=[0.8, 0.2])
    table["offer"] = rng.choice(["none", "flyer"], len(table), p=[0.9, 0.1])
    rate = table["size"] * (4 / table["price"]) * (1 + (table["ds"].dt.day_of_week == 5))
    return table.assign(y=rng.poisson(rate) * 1.0)


def fast(**settings):
    return TubeForecaster(H, preset="fast", n_jobs=1, random_state=0, **settings)


def scattered(table):
    """Very uneven and partly empty partitions, each with categories of its own."""
    n, labels = len(table), dict.fromkeys(table.select_dtypes("category"), "category")
    plain = table.astype(dict.fromkeys(labels, object))
    parts = [plain[a:b].astype(labels) for a, b in pairwise([0, 0, 3, n // 3, n // 3, n - 9, n])]
    return dd.from_map(lambda i: parts[i], range(len(parts)), meta=parts[0], enforce_metadata=False)


def with_warnings(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = call()
    messages = {str(each.message) for each in caught if "tubeloss" in each.category.__module__}
    return result.sort_values(KEYS, ignore_index=True), messages


def assert_as_local(model, table, X_df=None, lazy_future=False, **asked):
    """Return the forecast, and the warnings of the local and the distributed one."""
    local, expected = with_warnings(lambda: clone(model).fit(table).predict(X_df, **asked))
    ahead = scattered(X_df) if lazy_future else X_df

    def on_cluster():
        lazy = distributed.forecast(model, scattered(table), ahead, **asked)
        assert lazy.dtypes.equals(local.dtypes)
        return lazy.compute()

    result, messages = with_warnings(on_cluster)
    pd.testing.assert_frame_equal(result, local, rtol=1e-4)
    return result, expected, messages


def by_date(table):
    return table.sort_values(KEYS[::-1], kind="stable")


def test_ended_series_gaps_and_static_labels_are_judged_by_the_whole_table(client):
    table = shops(30)
    age = (table["ds"].max() - table["ds"]).dt.days
    ends = table["unique_id"].map({f"s{i:03}": 20 if i else 2 for i in range(10)}).fillna(0)
    starts = table["unique_id"].map({"s011": 18, "s012": 30}).fillna(99)
    table = table[(age >= ends) & (age < starts)].drop(index=[800, 2000], errors="ignore")
    table = by_date(table).astype({"unique_id": "category", "state": "category"})
    model = fast(static_features=["state", "size"], holidays="US", limits=(0, 90))
    result, expected, messages = assert_as_local(model, table, level=[80, 95], quantiles=[0.5])
    assert result["unique_id"].nunique() == 21
    assert result["tube-hi-95"].max() == 90
    assert messages == expected
    assert any("9 of 30 series ended" in message for message in messages)
    assert not hasattr(model, "fitted_")


def test_zeros_run_to_the_end_of_the_whole_table(client):
    table = shops().sample(frac=0.5, random_state=0)
    last = table["ds"].max()
    table = table[(table["ds"] < last - pd.Timedelta(days=9)) | (table["unique_id"] == "s003")]
    table["unique_id"] = table["unique_id"].str[1:].astype(int)
    result, _, _ = assert_as_local(fast(missing="zero"), table, side="upper")
    assert result.groupby("unique_id")["ds"].min().nunique() == 1


@pytest.mark.parametrize(("aggregate", "missing"), [("sum", "zero"), ("first", None)])
def test_a_roll_up_has_the_same_partial_periods_and_first_rows(client, aggregate, missing):
    table = shops(8, 200)
    sparse = (table["unique_id"] == "s002") & (table.index % 4 > 0)
    young = (table["unique_id"] >= "s005") & (table["ds"] < "2024-07-11")
    table = table[~sparse & ~young].sample(frac=1, random_state=0)
    assert_as_local(fast(freq="W", aggregate=aggregate, missing=missing), table)


@pytest.mark.parametrize("given_as", ["last rows", "pandas", "dask"])
def test_future_features_reach_their_series(client, given_as):
    table = by_date(shops())
    is_future = table["ds"] > table["ds"].unique()[-H - 1]
    X_df = None if given_as == "last rows" else table[is_future].drop(columns="y")[::-1]
    table = table.assign(y=table["y"].mask(is_future)) if X_df is None else table[~is_future]
    table = table.assign(ds=table["ds"].dt.strftime("%Y-%m-%d"))
    assert_as_local(fast(future_features=["price", "offer"]), table, X_df, given_as == "dask")


def test_one_series_needs_no_id_and_local_days_may_be_text(client):
    table = shops(1, 120)[["ds", "y"]]
    table["ds"] = table["ds"].dt.tz_localize("Europe/Berlin").astype(str)
    assert_as_local(fast(), table)


def test_a_fitted_forecaster_serves_other_series_and_stays_as_it_was(client):
    table = shops(40)
    model = TubeForecaster(H, static_features=["state"], n_jobs=1, random_state=0).fit(table)
    local, before = model.predict(), pickle.dumps(model)
    some = table[table["unique_id"] > "s030"]
    renamed = some.assign(unique_id="new " + some["unique_id"])
    result = distributed.forecast(model, scattered(renamed)).compute().sort_values(KEYS)
    assert np.allclose(result.iloc[:, 2:], local[local["unique_id"] > "s030"].iloc[:, 2:], 1e-4)
    assert pickle.dumps(model) == before


def test_a_sample_is_the_same_for_any_partitions_and_scores_as_all_series_do(client, monkeypatch):
    monkeypatch.setattr(forecasting, "_PILOT_ROWS", 700)
    monkeypatch.setattr(forecasting, "_SAMPLE_POINTS", 7000)
    monkeypatch.setattr(forecasting, "_PART_POINTS", 6000)
    table = shops(400)
    table.loc[table["unique_id"] == "s007", "state"] = "Rare"
    is_future = table["ds"] > table["ds"].unique()[-H - 1]
    past, y = table[~is_future], table.loc[is_future, "y"]
    model = fast(static_features=["state"])
    first, second = (
        distributed.forecast(model, frame).compute().sort_values(KEYS, ignore_index=True)
        for frame in (dd.from_pandas(past, 2), scattered(past.sample(frac=1, random_state=0)))
    )
    pd.testing.assert_frame_equal(first, second)
    own, local = (
        interval_score(y, each["tube-lo-95"], each["tube-hi-95"], 0.95)
        for each in (first, model.fit(past).predict())
    )
    assert own != local
    assert own == pytest.approx(local, rel=0.05)


def off_grid(table):
    table.loc[900, "ds"] += pd.Timedelta(hours=5)
    return table


@pytest.mark.parametrize(
    ("settings", "spoil", "message"),
    [
        ({}, lambda table: pd.concat([table, table[40:41]]), "more than one row for series 's000'"),
        ({}, off_grid, "not on the series' regular grid"),
        ({}, lambda table: table[table["y"] > 0].sample(frac=0.7, random_state=0), "may mean 0"),
        ({}, lambda table: table.assign(y=np.nan), "has no values"),
        ({}, lambda table: table[:0], "has no rows"),
        ({"static_features": ["price"]}, lambda table: table, "changes within series"),
        ({"future_features": ["price"]}, lambda table: table, "X_df must give the future values"),
        ({"id_col": "shop"}, lambda table: table, "missing: 'shop'"),
    ],
)
def test_a_bad_table_is_refused_at_once(client, settings, spoil, message):
    with pytest.raises(ValueError, match=message):
        distributed.forecast(fast(**settings), dd.from_pandas(spoil(shops()), 3, sort=False))


def test_wrong_arguments_are_refused_before_any_work():
    frame = dd.from_map(lambda _: 1 / 0, [0], meta=shops()[:0])
    for arguments, message in [
        ({"level": 0.9}, "percentages"),
        ({"side": "above"}, "side"),
        ({"quantiles": [90]}, "between 0 and 1"),
        ({"X_df": shops()}, "no future_features"),
    ]:
        with pytest.raises(ValueError, match=message):
            distributed.forecast(fast(), frame, **arguments)
    with pytest.raises(ValueError, match="must be a Dask data frame"):
        distributed.forecast(fast(), shops())


@pytest.fixture(scope="module")
def priced_table():
    return fast(future_features=["price"])._read(shops(2))


@given(
    st.lists(st.sampled_from([50, 50, 50, 49, 30, 51]), min_size=1, max_size=60), st.integers(0, 99)
)
def test_condensed_ends_decide_and_say_what_all_series_would(priced_table, last, seed):
    rng, count = np.random.default_rng(seed), len(last)
    is_given = rng.random((count, H)) < rng.choice([1, 0.98])
    ends = Ends(
        list(range(count)), np.array(last), is_given, rng.random(count) < 0.1, np.ones(count, int)
    )
    part = rng.integers(3, size=count)
    parts = [ends.take(np.flatnonzero(part == each)).condensed() for each in range(3)]

    def outcome(ends):
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                return ends.checked(priced_table, True), [str(each.message) for each in caught]
            except MissingFutureError as error:
                return str(error)

    assert outcome(Ends.joined(parts)) == outcome(ends)


COMMAND = "--id UNIQUE_ID --time ds --target y --preset fast --jobs 1 --static state"


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ("--horizon 4 --quantile 0.9", "Known in advance: price, offer."),
        ("--horizon 5 --side upper", "Not used: price, offer."),
        ("--horizon 4 --future plan.parquet --holidays US", "Forecast 14 series."),
    ],
)
def test_the_command_writes_what_it_does_in_one_process(client, run, tmp_path, options, note):
    table = by_date(shops()).drop(columns="size")
    is_future = table["ds"] > table["ds"].unique()[-H - 1]
    table = table.assign(y=table["y"].mask(is_future), ds=table["ds"].dt.strftime("%d/%m/%Y"))
    table.loc[is_future, [*KEYS, "price"]].to_parquet("plan.parquet", index=False)
    (tmp_path / "sales").mkdir()
    for start in range(0, len(table), 400):
        table[start : start + 400].to_parquet(f"sales/{start:04}.parquet", index=False)
    run(f"forecast sales {COMMAND} {options} -o local.parquet")
    output = run(
        f"forecast sales {COMMAND} {options} -o out --scheduler {client.scheduler.address}"
    )
    assert note in output.err
    assert "Warning: The last rows" not in output.err
    result = pd.read_parquet("out").sort_values(KEYS, ignore_index=True)
    pd.testing.assert_frame_equal(result, pd.read_parquet("local.parquet"), rtol=1e-4)


def test_several_id_columns_and_months_in_two(client, run):
    table = shops(6, 40, "MS").assign(
        year=lambda t: t["ds"].dt.year, month=lambda t: t["ds"].dt.month
    )
    table.loc[::7, "unique_id"] = table["unique_id"].str.upper()
    table.drop(columns="ds").to_parquet("t.parquet", row_group_size=50)
    command = "forecast t.parquet --id state,unique_id --time year,month --target y --horizon 2 "
    command += "--preset fast --jobs 1 --level 0.8 --level 0.9 --max 40"
    run(f"{command} -o local.parquet")
    run(f"{command} -o out --scheduler {client.scheduler.address}")
    result = pd.read_parquet("out").sort_values(["state", "unique_id", "year_month"])
    assert (result.shape, result["tube-hi-90"].max()) == ((12, 8), 40)
    pd.testing.assert_frame_equal(
        result.reset_index(drop=True), pd.read_parquet("local.parquet"), rtol=1e-4
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("t.parquet --total", "cannot go with --total"),
        ("t.parquet --report r.html --plot p.png", "cannot go with --plot or --report"),
        ("t.parquet --backtest", "cannot go with --backtest"),
        ("t.parquet --future train.csv", "train.csv is neither"),
        ("t.parquet --static town", "town"),
        ("train.csv", "train.csv is neither"),
    ],
)
def test_the_command_refuses_before_it_starts_a_cluster(run, monkeypatch, arguments, message):
    monkeypatch.setattr(forecast_cluster, "connected", None)
    shops().to_parquet("t.parquet")
    output = run(f"forecast {arguments} {COMMAND} --horizon 4 --workers 2", code=[1, 2])
    assert message in " ".join(output.err.replace("│", "").split())
