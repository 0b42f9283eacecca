import shlex
import shutil
import sys
import warnings
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import tubeloss
from tubeloss.cli.app import main

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def make_houses(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "area": rng.uniform(30, 2000, n).round(1),
            "rooms": rng.integers(1, 7, n),
            "town": rng.choice(["Århus", "Bern", "Cork"], n),
            "listed": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
        }
    )
    price = 2 * X["area"] + 90 * X["rooms"] + 700 * (X["town"] == "Bern") + rng.gamma(2, 60, n)
    return X, price.round(2).rename("price")


@pytest.fixture(scope="session")
def houses():
    return make_houses(400, seed=0)


@pytest.fixture(scope="session")
def new_houses():
    return make_houses(1000, seed=1)


@pytest.fixture(scope="session")
def house_model(houses):
    return tubeloss.TubeRegressor(random_state=0).fit(*houses)


@pytest.fixture(params=["default", "fast", "kernel"])
def make(request):
    """Build the estimator that the hard inputs are tried on."""
    if request.param == "kernel":
        return partial(tubeloss.KernelTubeRegressor, random_state=0)
    return partial(tubeloss.TubeRegressor, preset=request.param, random_state=0)


@pytest.fixture(scope="session")
def house_files(tmp_path_factory, houses, new_houses, house_model):
    folder = tmp_path_factory.mktemp("houses")
    pd.concat(houses, axis=1).to_csv(folder / "train.csv", index=False)
    pd.concat(new_houses, axis=1).to_csv(folder / "new.csv", index=False)
    house_model.save(folder / "m.tube")
    return folder


@pytest.fixture
def run(tmp_path, monkeypatch, capfd, house_files):
    """Run a command in a folder that holds train.csv, new.csv and m.tube."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(house_files, tmp_path, dirs_exist_ok=True)

    def run(command, code=0):
        monkeypatch.setattr(sys, "argv", ["tubeloss", *shlex.split(command)])
        with warnings.catch_warnings(action="default"), pytest.raises(SystemExit) as stop:
            main()
        output = capfd.readouterr()
        assert stop.value.code in np.atleast_1d(code), output.err
        return output

    return run
