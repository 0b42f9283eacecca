import logging
import os
import threading
import time
import zipfile
from itertools import pairwise
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import tubeloss
from tests.helpers import intervals
from tubeloss import TubeRegressor, distributed
from tubeloss.distributed import cluster, survey, trees

pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")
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


def shard_processes():
    children = psutil.Process().children(recursive=True)
    return [
        p
        for p in children
        if "tubeloss.learners.trees.shard" in p.as_dict(["cmdline"], [])["cmdline"]
    ]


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

    def spy(self, encoding, own):
        pieces = encoding.split_rows(table, 0, 2)[:2]
        weights = np.concatenate([piece.weight for piece in [own, *pieces]]) * encoding.mean_weight
        seen["trained"], seen["own"] = (
            (w - 1) * 1e5 for w in (weights, own.weight * encoding.mean_weight)
        )
        seen["drawn"] = set(self.drawn["w"].sub(1).mul(1e5).round())
        raise InterruptedError

    monkeypatch.setattr(trees.ClusterTrees, "_attempt", spy)
    with pytest.raises(InterruptedError):
        distributed.fit(
            fast(),
            dd.from_pandas(table, 1),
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
    assert model.fitted_.fingerprint.smallest[-1] / 2**64 == pytest.approx(
        16_384 / 300_000, rel=0.1
    )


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


def test_commands_on_a_folder(run, client):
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
    assert "Training the trees on the cluster" in output.err
    assert "for each town (4)" in output.out
    assert tubeloss.load("own.tube").forward_.until == str(table["day"].max())
    expected = intervals(run("predict own.tube parts"))
    run(f"predict own.tube parts -o out --scheduler {address}")
    assert pd.read_parquet("out").iloc[:, -3:].to_numpy() == pytest.approx(expected)
    assert intervals(run("predict own.tube parts --workers 2")) == pytest.approx(expected)
    assert "take a Parquet file" in run("fit train.csv --target price -o a.tube --workers 2", 1).err
    assert not Path("a.tube").exists()


@pytest.mark.usefixtures("small_sample")
def test_a_lost_worker_gives_a_retry(client):
    victim = next(iter(client.run(os.getpid).values()))

    def kill_during_training():
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            shards = shard_processes()
            if any(c.status == "ESTABLISHED" for p in shards for c in p.net_connections()):
                return psutil.Process(victim).kill()
            time.sleep(0.01)
        return None

    killer, new = threading.Thread(target=kill_during_training), orders(20_000, 1)
    killer.start()
    with pytest.warns(RuntimeWarning, match="starts again"):
        model = distributed.fit(
            TubeRegressor(random_state=0), dd.from_pandas(orders(150_000, 0), 4), "y"
        )
    killer.join()
    assert model.evaluate(new, new["y"]).coverage == pytest.approx(0.9, abs=0.012)
    assert not shard_processes()


def test_a_cluster_without_workers_gives_an_error(monkeypatch):
    monkeypatch.setattr(cluster, "_PATIENCE_SECONDS", 0.5)
    with (
        LocalCluster(n_workers=0, **LOOPBACK) as local,
        Client(local),
        pytest.raises(distributed.ClusterError, match="no workers"),
    ):
        distributed.fit(fast(), dd.from_pandas(orders(100, 0), 2), "y")
