import json
import os
import subprocess
import sys
import zipfile

import joblib
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import tubeloss
from tests.helpers import check_released_file, check_released_forecaster
from tubeloss.parts import archive


@pytest.fixture
def saved(house_model, tmp_path):
    house_model.save(tmp_path / "houses.tube")
    return tmp_path / "houses.tube"


def rewrite(path, change):
    with zipfile.ZipFile(path) as source:
        members = {name: source.read(name) for name in source.namelist()}
    with zipfile.ZipFile(path, "w") as target:
        for name, data in members.items():
            target.writestr(name, change(name, data))


def test_new_process_gives_identical_intervals(house_model, new_houses, saved, tmp_path):
    new_houses[0].to_parquet(tmp_path / "X.parquet")
    script = (
        "import numpy, pandas, tubeloss; X = pandas.read_parquet('X.parquet');"
        "numpy.save('out.npy', tubeloss.load('houses.tube').predict_frame(X, 0.97))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = house_model.predict_frame(new_houses[0], 0.97)
    assert np.array_equal(np.load(tmp_path / "out.npy"), expected)


def test_settings_and_fresh_calibration_are_kept(houses, new_houses, tmp_path):
    model = tubeloss.TubeRegressor(0.8, preset="fast", limits=(5, None), random_state=3)
    model.fit(*houses).conformalize(*new_houses).save(tmp_path / "m.tube")
    loaded = tubeloss.load(tmp_path / "m.tube")
    assert loaded.get_params() == model.get_params()
    assert np.array_equal(loaded.predict_interval(houses[0]), model.predict_interval(houses[0]))
    assert loaded.was_trained_on(*houses)


@pytest.mark.parametrize("name", ["table", "table-2", "kernel"])
def test_released_files_still_give_their_intervals(name):
    check_released_file(name)


def test_released_forecaster_still_gives_its_forecast():
    check_released_forecaster("forecaster")


def test_truncated_or_flipped_bytes(saved, house_model, houses):
    whole, rng = saved.read_bytes(), np.random.default_rng(0)
    for size in (0, 10, len(whole) // 2, len(whole) - 5):
        saved.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="not a tubeloss model file, or it is damaged"):
            tubeloss.load(saved)
    outcomes = set()
    for position in [*rng.integers(0, len(whole), 20), *rng.integers(-3000, 0, 40)]:
        damaged = bytearray(whole)
        damaged[position] ^= 0xFF
        saved.write_bytes(damaged)
        try:  # Some bytes of a zip, such as dates, carry nothing of the model.
            same = tubeloss.load(saved).predict(houses[0][:2]) == house_model.predict(houses[0][:2])
            outcomes.add(bool(same.all()))
        except archive.ModelFileError:
            outcomes.add("refused")
    assert outcomes - {True} == {"refused"}


@pytest.mark.parametrize("suffix", [".npy", ".txt", ".json"])
def test_altered_member(saved, suffix):
    rewrite(saved, lambda name, data: data + b" " if name.endswith(suffix) else data)
    with pytest.raises(ValueError, match="checksum"):
        tubeloss.load(saved)


def test_newer_format(saved):
    def upgrade(name, data):
        is_manifest = name == "manifest.json"
        return json.dumps(json.loads(data) | {"format_version": 99}) if is_manifest else data

    rewrite(saved, upgrade)
    with pytest.raises(ValueError, match="Upgrade tubeloss"):
        tubeloss.load(saved)


def test_foreign_files(tmp_path):
    joblib.dump({"a": 1}, tmp_path / "pickle")
    np.savez(tmp_path / "zip.npz", a=[1])
    for name in ("pickle", "zip.npz"):
        with pytest.raises(ValueError, match="not a tubeloss model"):
            tubeloss.load(tmp_path / name)


def test_oversized_file(saved, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ValueError, match="limit"):
        tubeloss.load(saved)


def test_failed_save_leaves_the_old_file(saved, house_model, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    saved.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        house_model.save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [b"old"]


def test_own_estimator_points_to_joblib(houses, tmp_path):
    model = tubeloss.TubeRegressor(estimator=Ridge()).fit(*houses)
    with pytest.raises(ValueError, match=r"Ridge .* joblib"):
        model.save(tmp_path / "m.tube")
    joblib.dump(model, tmp_path / "m.joblib")
    reloaded = joblib.load(tmp_path / "m.joblib")
    assert np.array_equal(reloaded.predict_interval(houses[0]), model.predict_interval(houses[0]))
