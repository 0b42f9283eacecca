"""A fuzz of model files that alters their content and keeps their checksums valid."""

import hashlib
import io
import json
import os
import warnings
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd

import tubeloss
from tests.helpers import ROOT
from tubeloss.storage.container import ModelFileError

ODD_NUMBERS = [0, 1, -1, 2, 3, 63, -64, 1000, 10**6, 10**9, 2**31, -(2**40), 10**30, 0.5]


def check_altered_files(name, folder, rounds=60, source=ROOT / "tests/released", strictness=0.3):
    """Each is refused at opening, predicts, or raises a ValueError. None may crash or hang."""
    rows = pd.read_csv(source / f"{name}.csv")
    if "town" in rows:
        rows.loc[0, "town"], rows.loc[1, "area"] = "Oslo", np.nan
    old, new, refused = source / f"{name}.tube", folder / "today.tube", 0
    tubeloss.load(old).save(new)
    rounds = int(os.environ.get("FUZZ_ROUNDS", rounds))
    for seed in range(rounds):
        (folder / "m.tube").write_bytes(altered([old, new][seed % 2], np.random.default_rng(seed)))
        with warnings.catch_warnings(action="ignore"):
            try:
                model = tubeloss.load(folder / "m.tube")
            except ModelFileError:
                refused += 1
                continue
            with suppress(ValueError):
                if isinstance(model, tubeloss.TubeForecaster):
                    model.predict(rows)
                else:
                    model.predict_frame(rows, flag_far=True)
    assert strictness * rounds < refused < rounds


def altered(path, rng):
    """Return a model file with one value changed, and checksums that still match."""
    with zipfile.ZipFile(path) as source:
        members = {name: source.read(name) for name in source.namelist()}
    manifest = json.loads(members["manifest.json"])
    suffixes = {name.rpartition(".")[2] for name in manifest["checksums"]}
    suffix = rng.choice(sorted(suffixes | {"json"}))
    if suffix == "json":
        _alter_manifest(manifest, rng)
    else:
        name = rng.choice([name for name in manifest["checksums"] if name.endswith(suffix)])
        members[name] = (_altered_array if suffix == "npy" else _altered_trees)(members[name], rng)
        manifest["checksums"][name] = hashlib.sha256(members[name]).hexdigest()
    members["manifest.json"] = json.dumps(manifest).encode()
    members["manifest.sha256"] = hashlib.sha256(members["manifest.json"]).hexdigest()
    with zipfile.ZipFile(result := io.BytesIO(), "w") as target:
        for name, data in members.items():
            target.writestr(name, data)
    return result.getvalue()


def _alter_manifest(manifest, rng):
    def places(node):
        keys = (
            node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else []
        )
        for key in keys:
            yield node, key
            yield from places(node[key])

    found = [*places(manifest["fitted"]), *places(manifest["params"])]
    (node, key), (other, other_key) = (found[i] for i in rng.integers(len(found), size=2))
    odd = [*ODD_NUMBERS, None, "x", [], {"float": "nan"}, json.loads(json.dumps(other[other_key]))]
    node[key] = odd[rng.integers(len(odd))]


def _altered_array(data, rng):
    array = np.load(io.BytesIO(data))
    spoiled = array.astype(float if array.dtype.kind == "f" else int)
    odd = [np.nan, np.inf, 1e300, -1] if array.dtype.kind == "f" else [-1, 10**6, -(2**40), 2**40]
    spoiled.flat[rng.integers(array.size, size=1) if array.size else []] = rng.choice(odd)
    choices = [spoiled, spoiled, array[:-1], array[:0], array[::-1], array.T, array[None]]
    choices += [array.astype(str), np.empty((10**9, 0))]
    np.save(result := io.BytesIO(), choices[rng.integers(len(choices))])
    return result.getvalue()


def _altered_trees(data, rng):
    lines = data.decode().split("\n")
    line = rng.integers(len(lines))
    key, equals, values = lines[line].partition("=")
    values = values.split(" ")
    odd = [*map(str, ODD_NUMBERS), "nan", "", "1 1", str(rng.choice(values))]
    values[rng.integers(len(values))] = odd[rng.integers(len(odd))]
    lines[line] = key + equals + " ".join(values)
    return "\n".join(lines).encode()
