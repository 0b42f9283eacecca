import logging
import multiprocessing
import os
import threading
import zipfile
from contextlib import contextmanager, suppress
from datetime import timedelta
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from distributed.utils import get_mp_context

import tubeloss
from tests.helpers import intervals
from tests.test_large_tables import shop_days
from tubeloss import TubeRegressor, distributed
from tubeloss.distributed import cluster, shards, survey

pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")
PRELOADED = ["tubeloss.distributed", "tubeloss.cli.cluster", "tubeloss.learners.trees.library"]
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


def orders(n, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.uniform(-2, 2, (n, 3)), columns=["a", "b", "c"])
    frame["town"] = np.array(["Arles", "Bern", "Cork", "Derby"])[(frame["a"] + 2).astype(int)]
    frame["code"] = rng.integers(6, size=n)
    signal = 3 * (frame["a"] > 1.3) + np.sign(frame["b"] * frame["c"]) + frame["code"] % 2
    frame["y"] = signal + (0.5 + frame["a"].abs()) * rng.gamma(2, 0.5, n)
    frame.loc[rng.random(n) < 0.05, "c"] = np.nan
    return frame


def awkward_partitions(frame):
    """Sorted by a feature, very uneven, partly empty, and each with categories of its own."""
    frame, n = frame.sort_values("a"), len(frame)
    edges = [0, 0, 3, n // 10, n // 10, n * 8 // 10, n]
    parts = [
        frame[start:end].astype({"town": "category", "code": "category"})
        for start, end in pairwise(edges)
    ]
    return dd.from_map(lambda i: parts[i], range(len(parts)), meta=parts[0], enforce_metadata=False)


def listening():
    """Return the addresses on which this process and those that it started listen."""
    found = set()
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections("tcp")
            found |= {(process.pid, *s.laddr) for s in sockets if s.status == psutil.CONN_LISTEN}
    return found


@contextmanager
def watched_ports():
    """Collect every address that is listened on, also for a moment, while the block runs."""
    seen, is_done = listening(), threading.Event()

    def watch():
        while not is_done.wait(0.1):
            seen.update(listening())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield seen
    finally:
        is_done.set()
        watcher.join()


@pytest.fixture(scope="module", autouse=True)
def workers_start_with_the_libraries_imported():
    """Importing them takes each new worker longer than its work here does."""
    is_forked = "forkserver" in multiprocessing.get_all_start_methods()
    method = "forkserver" if is_forked else "spawn"
    with dask.config.set({"distributed.worker.multiprocessing-method": method}):
        if is_forked:
            get_mp_context().set_forkserver_preload(PRELOADED)
        yield


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, silence_logs=logging.CRITICAL, **LOOPBACK) as local,
        Client(local) as client,
    ):
        yield client


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", 90_000)


def fast():
    return TubeRegressor(preset="fast", random_state=0)


@pytest.mark.usefixtures("client", "small_sample")
def test_awkward_partitions_match_the_local_fit(tmp_path):
    train, new = orders(200_000, 0), orders(50_000, 1)
    train.loc[0, ["town", "y"]] = "Essen", -0.5 + train["y"].min()
    model = distributed.fit(TubeRegressor(random_state=0), awkward_partitions(train), target="y")
    local = TubeRegressor(random_state=0).fit(train.drop(columns="y"), train["y"])
    result = model.evaluate(new, new["y"])
    assert result.coverage == pytest.approx(0.9, abs=0.008)
    assert result.mean_width == pytest.approx(local.evaluate(new, new["y"]).mean_width, rel=0.03)
    assert result.by(new["town"])["coverage"].min() > 0.88
    assert result.verdict is not None
    assert model.was_trained_on(train[-20_000:], train["y"][-20_000:])
    assert (model.fitted_.n_rows, model.fitted_.target.lowest) == (200_000, train["y"].min())
    kinds = {column.name: sorted(column.levels) for column in model.fitted_.schema.columns}
    assert kinds["code"] == list("012345")
    assert "Essen" in kinds["town"]
    model.save(tmp_path / "m.tube")
    with zipfile.ZipFile(tmp_path / "m.tube") as archive:
        assert not any(b"127.0.0.1" in archive.read(name) for name in archive.namelist())
    loaded = tubeloss.load(tmp_path / "m.tube")
    assert (type(loaded), loaded.get_params()) == (TubeRegressor, local.get_params())
    lazy = distributed.predict(loaded, awkward_partitions(new))
    assert list(lazy.columns) == ["prediction", "lower", "upper"]
    pd.testing.assert_frame_equal(lazy.compute().sort_index(), model.predict_frame(new))


@pytest.mark.usefixtures("client", "small_sample")
@pytest.mark.parametrize("groups", [None, "owner"])
def test_workers_train_on_all_rows_but_the_held_out_ones_and_their_kin(monkeypatch, groups):
    """Every row has a copy or a fellow in its group. Weights name the rows that were trained on."""
    half = orders(100_000, 0).assign(owner=np.arange(100_000), w=1 + np.arange(100_000) / 1e5)
    table = pd.concat([half, half.assign(y=half["y"] + bool(groups))], ignore_index=True)
    seen = {}

    def spy(self, training):
        def named(rows):
            return (rows.weight * self.data.weight[self.sample.positions].mean() - 1) * 1e5

        spare = [shard(lambda rows, _: rows, None) for shard in all_shards(self, training)]
        seen["own"] = named(self.sample.rows.take(training))
        seen["trained"] = np.concatenate([seen["own"], *map(named, spare)])
        seen["drawn"] = set(self.table.drawn["w"].sub(1).mul(1e5).round())
        raise InterruptedError

    all_shards = shards.ClusterRows.shards
    monkeypatch.setattr(shards.ClusterRows, "shards", spy)
    with pytest.raises(InterruptedError):
        distributed.fit(
            fast(),
            dd.from_pandas(table, 3),
            "y",
            features=["a", "b"],
            sample_weight="w",
            groups=groups,
        )
    held = seen["drawn"] - set(seen["own"].round())
    assert len(held) > 20_000
    assert set(seen["trained"].round()) == set(range(100_000)) - held
    assert len(seen["trained"]) == 2 * (100_000 - len(held))


@pytest.mark.usefixtures("client")
def test_the_smallest_sample_still_trains_on_the_cluster_and_finds_rare_groups(monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_CELLS", 1)
    table = orders(300_000, 0)
    table.loc[table.index % 3000 == 0, "town"] = None
    model = distributed.fit(fast(), dd.from_pandas(table, 3), "y", calibrate_by="town")
    assert model.fitted_.calibration_groups.sizes["(missing)"] > 25
    assert model.was_trained_on(table[-20_000:], table["y"][-20_000:])


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("source", ["from_pandas", "from_map"])
def test_columns_that_dask_turns_into_text_are_read_as_they_are_locally(source):
    rng = np.random.default_rng(0)
    cents, code = rng.integers(10_000, size=600), rng.integers(4, size=600)
    table = pd.DataFrame(
        {
            "price": [Decimal(int(c)) / 100 for c in cents],
            "is_new": rng.choice(np.array([True, False, None]), 600),
            "count": pd.Series([None] * 300 + list(range(300)), dtype=object),
            "wait": pd.Series([timedelta(hours=int(c) % 60 - 9) for c in cents], dtype=object),
            "zip": pd.Series([f"0{c}" for c in code], dtype=object),
        }
    )
    table["y"] = cents / 100 + 20 * table["is_new"].eq(True) + code + rng.normal(size=600)
    frame = dd.from_pandas(table, 3)
    if source == "from_map":
        frame = dd.from_map(lambda i: table[i : i + 200], [0, 200, 400])
    model, local = distributed.fit(fast(), frame, "y"), fast().fit(table.iloc[:, :-1], table["y"])
    assert model.fitted_.schema == local.fitted_.schema
    result = distributed.predict(model, frame).compute()
    pd.testing.assert_frame_equal(result, local.predict_frame(table))
    relabelled = frame.assign(is_new=frame["is_new"].replace({"True": "yes"}))
    assert "yes" in distributed.fit(fast(), relabelled, "y").fitted_.schema.columns[1].levels


def test_a_small_table_is_fitted_as_it_is_locally(client, house_model, houses, new_houses):
    frame = dd.from_pandas(pd.concat(houses, axis=1), 3)
    model = distributed.fit(TubeRegressor(random_state=0), frame, "price")
    assert np.array_equal(*(m.predict_interval(new_houses[0]) for m in (model, house_model)))


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    ("estimator", "change", "message"),
    [
        (
            fast(),
            lambda f: f.assign(y=f["y"].mask(f.index == 70)),
            r"'y' must be numeric.* 70 \(nan",
        ),
        (fast(), lambda f: f.drop(columns="y"), "missing: 'y'"),
        (fast(), lambda f: f[:0], "no rows"),
        (TubeRegressor(calibration="cross"), lambda f: f, "all rows in one process"),
        (tubeloss.KernelTubeRegressor(), lambda f: f, "takes a TubeRegressor"),
    ],
)
def test_mistakes(estimator, change, message):
    with pytest.raises(ValueError, match=message):
        distributed.fit(estimator, dd.from_pandas(change(orders(100, 0)), 2), "y")


def test_commands_on_a_folder(run, client, monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_CELLS", 1)
    table = orders(80_000, 0).assign(
        day=lambda f: pd.Timestamp("2020") + f.index * pd.Timedelta("1min")
    )
    table.loc[:9, "y"] = np.nan
    table.to_parquet("parts", partition_cols=["town"], index=False)
    address = client.scheduler.address
    output = run(
        f"fit parts --target Y -o own.tube --preset fast --scheduler {address} --calibrate-by town"
    )
    assert "Left out 10 of 80,000" in output.err
    assert "shard 1 on the cluster" in output.err
    assert "for each town (4)" in output.out
    assert tubeloss.load("own.tube").forward_.until == str(table["day"].max())
    expected = intervals(run("predict own.tube parts"))
    run(f"predict own.tube parts -o out --scheduler {address}")
    assert pd.read_parquet("out").iloc[:, -3:].to_numpy() == pytest.approx(expected)
    assert intervals(run("predict own.tube parts --workers 2")) == pytest.approx(expected)
    assert "take a Parquet file" in run("fit train.csv --target price -o a.tube --workers 2", 1).err
    assert not Path("a.tube").exists()


def test_a_local_cluster_listens_on_loopback_alone(run, monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_CELLS", 1)
    orders(80_000, 0).to_parquet("orders.parquet")
    before = listening()
    with watched_ports() as seen:
        output = run("fit orders.parquet --target y -o own.tube --preset fast --workers 2")
    assert "shard 1 on the cluster" in output.err
    pids, hosts, _ = zip(*(seen - before), strict=True)
    assert len(set(pids)) == 3  # The scheduler and the nannies are in this process.
    assert set(hosts) == {"127.0.0.1"}


def test_the_cluster_s_rows_narrow_the_intervals_and_open_no_port(client, monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_CELLS", 1)
    (X, y), new = shop_days(300_000, 0), shop_days(20_000, 1)
    frame = dd.from_pandas(X.assign(y=y).sort_values("day", ignore_index=True), 4)
    before = listening()
    with watched_ports() as seen:
        model = distributed.fit(TubeRegressor(random_state=0), frame, "y")
    assert seen == before
    result = model.evaluate(*new)
    on_sample = TubeRegressor(random_state=0).fit(X[:60_000], y[:60_000]).evaluate(*new)
    assert result.coverage == pytest.approx(0.9, abs=0.012)
    assert result.mean_width < 0.9 * on_sample.mean_width


@pytest.mark.usefixtures("client", "small_sample")
def test_a_lost_worker_changes_nothing(monkeypatch, tmp_path):
    frame, new = dd.from_pandas(orders(150_000, 0), 4), orders(1000, 1)
    expected = distributed.fit(fast(), frame, "y").predict_interval(new)
    learn, mark = shards._learn, tmp_path / "has ended"

    def end_the_first_worker(*arguments):
        if not mark.exists():
            mark.touch()
            os._exit(1)
        return learn(*arguments)

    monkeypatch.setattr(shards, "_learn", end_the_first_worker)
    assert np.array_equal(distributed.fit(fast(), frame, "y").predict_interval(new), expected)
    assert mark.exists()


def test_a_cluster_without_workers_gives_an_error(monkeypatch):
    monkeypatch.setattr(cluster, "_PATIENCE_SECONDS", 0.5)
    with (
        LocalCluster(n_workers=0, **LOOPBACK) as local,
        Client(local),
        pytest.raises(distributed.ClusterError, match="no workers"),
    ):
        distributed.fit(fast(), dd.from_pandas(orders(100, 0), 2), "y")
