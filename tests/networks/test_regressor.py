import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import tubeloss
from tests.altered_files import check_altered_files
from tests.helpers import (
    NEW,
    ROOT,
    check_raw_bounds_on_sinc,
    check_released_file,
    draw,
    long_table,
    measure,
    seasonal_panel,
    weights_are_not_copies,
)
from tests.released_models import check_saved
from tubeloss import NeuralTubeRegressor


@parametrize_with_checks(
    [NeuralTubeRegressor(max_steps=8)], expected_failed_checks=weights_are_not_copies
)
def test_scikit_learn_checks(estimator, check):
    # Only this check asks for a good fit. The others are of the interface.
    needs_training = check.func.__name__ == "check_regressors_train"
    check(clone(estimator).set_params(max_steps=120) if needs_training else estimator)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_raw_bounds_reach_the_true_widths(preset):
    check_raw_bounds_on_sinc(NeuralTubeRegressor, preset=preset)


def test_plain_network_closes_in_on_a_strong_signal(make):
    X, y = draw(2000, lambda rng, n: 0.1 * rng.normal(size=n))
    model = make(preset="paper", max_steps=1000).fit(X, y)
    assert model.held_out_.mean_width < 0.5


def test_members_differ_and_their_mean_is_calibrated(make):
    model = make(n_members=3).fit(*draw(2000))
    members = model.fitted_.model.by_member(np.float32(NEW[0][:10]))
    assert members.shape == (3, 10, 4)
    assert members.std(axis=0).min() > 0
    assert measure(model, *NEW)[0] == pytest.approx(0.9, abs=0.04)


def test_fit_leaves_torch_as_it_was(make):
    before = torch.get_num_threads(), torch.get_rng_state()
    with torch.no_grad():
        make(n_jobs=1).fit(*draw(200))
    assert torch.get_num_threads() == before[0]
    assert torch.equal(torch.get_rng_state(), before[1])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_model_from_a_gpu_is_the_same_after_loading(make, tmp_path):
    model = make(device="cuda").fit(*draw(500))
    model.save(tmp_path / "m.tube")
    assert np.array_equal(tubeloss.load(tmp_path / "m.tube").predict(NEW[0]), model.predict(NEW[0]))


@pytest.mark.parametrize(
    "setting",
    [
        {"preset": "fast"},
        {"n_members": 0},
        {"hidden_layer_sizes": (8, 0)},
        {"device": "abacus"},
        {"learning_rate": 0},
    ],
)
def test_bad_setting_is_named(make, setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must"):
        make(**setting).fit(*draw(30))


def test_released_file_still_gives_its_intervals():
    check_released_file("neural")


def test_commands_work_and_never_load_lightgbm(houses, tmp_path):
    pd.concat(houses, axis=1)[:100].to_csv(tmp_path / "t.csv", index=False)
    script = """
import sys
from tubeloss.cli.app import app
app(["predict", sys.argv[1], "t.csv", "-o", "old.csv"], standalone_mode=False)
app("fit t.csv --target price -o m.tube --model neural".split(), standalone_mode=False)
app("predict m.tube t.csv -o new.csv".split(), standalone_mode=False)
assert "lightgbm" not in sys.modules
"""
    released = ROOT / "tests/released/neural.tube"
    subprocess.run([sys.executable, "-c", script, released], cwd=tmp_path, check=True)
    assert [len(pd.read_csv(tmp_path / name)) for name in ("old.csv", "new.csv")] == [100, 100]


def test_altered_content_with_valid_checksums(tmp_path):
    check_altered_files("neural", tmp_path)


@pytest.mark.filterwarnings("ignore:The history is too short")
def test_altered_content_of_a_network_forecaster(tmp_path):
    df = long_table(seasonal_panel(3, 64)).assign(price=np.tile([1.0, 2.0], 96))
    model = tubeloss.TubeForecaster(4, "lstm", future_features=["price"], random_state=0)
    model.fit(df[df["ds"] < "2020-03-01"]).save(tmp_path / "lstm.tube")
    df.to_csv(tmp_path / "lstm.csv", index=False)
    check_altered_files("lstm", tmp_path, source=tmp_path)


@contextmanager
def double_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def short_fit_intervals():
    model = NeuralTubeRegressor(max_steps=60, random_state=0)
    return model.fit(*draw(200)).predict_interval(NEW[0])


@pytest.fixture(scope="module")
def usual_intervals():
    return short_fit_intervals()


@pytest.mark.parametrize(
    "state",
    [
        double_by_default,
        torch.inference_mode,
        partial(torch.autocast, "cpu"),
        partial(torch.device, "meta"),
    ],
)
def test_the_caller_s_torch_settings_change_nothing(usual_intervals, state):
    with state():
        assert np.array_equal(short_fit_intervals(), usual_intervals)


@pytest.mark.parametrize("name", ["neural.tube", "lstm.tube"])
def test_each_format_still_gives_its_answers(name):
    check_saved(name, tolerance=1e-3)
