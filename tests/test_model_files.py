import hashlib
import json
import os
import pickle
import re
import subprocess
import sys
import zipfile

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import tubeloss
from tests.altered_files import check_altered_files
from tests.helpers import ROOT, check_released_file, check_released_forecaster
from tests.released_models import check_saved
from tubeloss.learners.trees import Forest, scorer
from tubeloss.storage import container, migrations
from tubeloss.storage.container import ModelFileError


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


@pytest.mark.parametrize(
    "name",
    ["dated.tube", "costs.tube", "large.tube", "pickled.joblib", "kernel.tube", "forecaster.tube"],
)
def test_each_format_still_gives_its_answers(name):
    check_saved(name)


def test_released_forecaster_is_refitted():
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
        except ModelFileError:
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
    monkeypatch.setattr(container, "MAX_UNPACKED_BYTES", 1000)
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


@pytest.mark.parametrize("name", ["table", "table-2", "dated-2", "kernel"])
def test_altered_content_with_valid_checksums(name, tmp_path):
    check_altered_files(name, tmp_path)


@pytest.mark.filterwarnings("ignore:This forecaster was saved")
def test_altered_content_of_a_forecaster_that_is_refitted(tmp_path):
    """Much of such a file is a model that is not read, so fewer changes matter."""
    check_altered_files("forecaster", tmp_path, rounds=24, strictness=0.1)


def test_altered_content_of_a_model_with_every_kind_of_route(tmp_path):
    rows = pd.read_csv(ROOT / "tests/released/dated-2.csv")
    rng, who = np.random.default_rng(0), np.arange(600) % 100
    X = pd.DataFrame(
        {"area": rng.uniform(30, 200, 100)[who], "town": rng.choice(["Bern", "Cork"], 600)}
    )
    X["sold"] = pd.date_range("2019-06-01", periods=600)
    y = np.maximum(
        3 * rng.normal(size=100)[who] + np.arange(600) / 150 - 3 + rng.normal(size=600), 0
    )
    model = tubeloss.TubeRegressor(preset="fast", random_state=0).fit(X, y, calibrate_by="town")
    assert len(model.fitted_.routes) == 4
    model.save(tmp_path / "routes.tube")
    rows.to_csv(tmp_path / "routes.csv", index=False)
    check_altered_files("routes", tmp_path, source=tmp_path)


def test_altered_trees_that_lightgbm_would_walk(tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "_MOST_FEATURES", 0)
    check_altered_files("dated-2", tmp_path)


@pytest.mark.parametrize(
    ("line", "crafted"),
    [
        ("left_child=1 -1", "left_child=1 1"),
        ("left_child=1 -1", "left_child=0 -1"),
        ("left_child=1 -1", "left_child=1 -9"),
        ("left_child=1 -1", "left_child=1 -2"),
        ("num_leaves=3", "num_leaves=3000000000"),
        ("split_feature=0 1", "split_feature=0 -1"),
        ("cat_boundaries=0 1", "cat_boundaries=0 900"),
    ],
)
def test_crafted_trees_are_refused(line, crafted):
    text = (
        "\nnum_leaves=3\nsplit_feature=0 1\nthreshold=0.5 0\ndecision_type=2 1\nleft_child=1 -1"
        "\nright_child=-2 -3\nleaf_value=1 2 3\ncat_boundaries=0 1\ncat_threshold=4\n"
    )
    assert Forest([text], 1).predict(np.array([[0, 2], [1, 2], [0, 1.0]])).tolist() == [
        [1],
        [2],
        [3],
    ]
    with pytest.raises(ValueError, match="not valid"):
        Forest([text.replace(line, crafted)], 1).check()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_released_model_with_groups_and_a_forward_calibration(tmp_path):
    stored = pd.read_csv(ROOT / "tests/released/dated-2.csv")
    tubeloss.load(ROOT / "tests/released/dated-2.tube").save(tmp_path / "again.tube")
    model = tubeloss.load(tmp_path / "again.tube")
    result = model.predict_frame(stored, [0.8, 0.9, 0.995])
    result["upper"] = model.predict_frame(stored, side="upper")["upper"]
    assert result.to_numpy() == pytest.approx(stored[list(result)].to_numpy(), rel=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_format_1_knows_its_labels_and_no_ranges():
    rows = pd.read_csv(ROOT / "tests/released/table.csv")[:2].assign(
        area=1e9, town=["Oslo", "Bern"]
    )
    flags = tubeloss.load(ROOT / "tests/released/table.tube").predict_frame(rows, flag_far=True)
    assert list(flags["far_outside"]) == ["town", ""]


# The files hold a Ridge, and scikit-learn warns when its own version differs.
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("version", [1, 2])
def test_pickles_of_earlier_releases_are_upgraded(version, tmp_path):
    stored = pd.read_csv(ROOT / f"tests/released/pickled-{version}.csv")
    with pytest.raises(ImportError, match="load_old_pickle"):
        joblib.load(ROOT / f"tests/released/pickled-{version}.joblib")
    old = tubeloss.load_old_pickle(ROOT / f"tests/released/pickled-{version}.joblib")
    joblib.dump(old, tmp_path / "new.joblib")
    saved = joblib.load(tmp_path / "new.joblib")
    result = saved["pipeline"][-1].predict_frame(stored)
    assert result.to_numpy() == pytest.approx(stored[list(result)].to_numpy(), rel=1e-6)
    assert saved["unfitted"].get_params() == tubeloss.KernelTubeRegressor(0.8).get_params()
    assert saved["calibration"].apply(99, 101)[0] == pytest.approx([91, 109])


def test_a_pickle_names_no_class_and_goes_through_the_migrations(house_model, monkeypatch):
    pickled, seen = pickle.dumps(house_model), set()
    assert set(re.findall(rb"tubeloss[\w.]*[a-z]", pickled)) == {b"tubeloss.storage.models"}
    monkeypatch.setattr(
        migrations, "_STEPS", [*migrations._STEPS, lambda record: seen.add(record.tag)]
    )
    pickle.loads(pickled)
    assert {"fitted", "forest"} <= seen
    monkeypatch.setattr(container, "FORMAT_VERSION", 2)
    with pytest.raises(ValueError, match="Upgrade tubeloss"):
        pickle.loads(pickled)


def test_a_member_cannot_be_used_many_times_over(saved):
    with zipfile.ZipFile(saved) as source:
        manifest = json.loads(source.read("manifest.json"))
    manifest["params"]["dict"]["r"] = [{"array": "0.npy"}] * 1000
    text = json.dumps(manifest).encode()
    changed = {"manifest.json": text, "manifest.sha256": hashlib.sha256(text).hexdigest()}
    rewrite(saved, changed.get)
    with pytest.raises(ValueError, match=r"damaged \('0.npy'"):
        tubeloss.load(saved)
