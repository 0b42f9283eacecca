"""Install tubeloss into a new environment outside the checkout, and use it there.

With --versions, the test suite runs against the lowest declared or the newest dependencies.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TABLES = """
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
table = pd.DataFrame({"x": rng.random(1200), "day": pd.date_range("2020", periods=1200)})
table["y"] = 5 * table["x"] + rng.normal(size=1200)
table["a"], table["b"] = ([f"item {i}" for i in rng.integers(9, size=1200)] for _ in "ab")
table[:600].to_csv("train.csv", index=False)
table[600:].to_csv("new.csv", index=False)
pd.DataFrame(rng.random((60_000, 3)), columns=["x", "z", "y"]).to_parquet("large.parquet")
"""
MAIN_JOB = [
    "fit train.csv --target y -o m.tube",
    "predict m.tube new.csv -o out.xlsx",
    "evaluate m.tube out.xlsx --report report.html",
    "forecast train.csv --time day --target y --horizon 7 --preset fast --save f.tube",
    "update f.tube new.csv -o f.tube",
]
EXTRA_JOBS = {
    "torch": "fit train.csv --target y -o extra.tube --model neural",
    "text": "fit train.csv --target y -o extra.tube --text-pair a b",
    "dask": "fit large.parquet --target y -o extra.tube --workers 2",
    "pretrained": "forecast train.csv --time day --target y --horizon 7 --model chronos",
}
TESTED_EXTRAS = ["torch", "text", "dask"]


def run(*command, cwd, fails_with=None):
    print("$", *(str(part).partition("\n")[0] for part in command), flush=True)
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    is_right = fails_with in done.stderr if fails_with else done.returncode == 0
    if not is_right:
        sys.exit(f"{done.stdout}{done.stderr}")
    return done.stdout


def lowest_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [project["optional-dependencies"][extra] for extra in TESTED_EXTRAS]
    needs = [need for group in [project["dependencies"], *extras] for need in group]
    return [need.replace(">=", "==") for need in needs if ">=" in need]


def install(folder, source, extras, versions):
    venv.create(folder / "env", with_pip=True, symlinks=os.name != "nt")
    programs = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
    pip, url = (
        [programs / "python", "-m", "pip"],
        "git+" + ROOT.as_uri().replace("://", "://localhost"),
    )
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", ROOT, cwd=folder)
        url = next(folder.glob("*.whl")).as_uri()
    pins = {"lowest": lowest_versions(), "newest": []}
    pinned = pins[versions] if versions else ["--constraint", ROOT / "constraints.txt"]
    name = f"tubeloss[{','.join(extras)}]" if extras else "tubeloss"
    run(*pip, "install", "--no-compile", f"{name} @ {url}", *pinned, cwd=folder)
    return programs


def use(folder, programs, extras):
    run(programs / "python", "-c", TABLES, cwd=folder)
    for job in MAIN_JOB + [EXTRA_JOBS[extra] for extra in extras]:
        run(programs / "tubeloss", *job.split(), cwd=folder)
    for name, job in {} if extras else EXTRA_JOBS.items():
        run(programs / "tubeloss", *job.split(), cwd=folder, fails_with=f'".[{name}]"')


def test(folder, programs, versions):
    for name in ("tests", "docs"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    pytest = [programs / "python", "-m", "pytest", "-q"]
    if versions == "lowest":  # Old libraries use what their own newer dependencies deprecate.
        pytest += ["-W", "ignore::DeprecationWarning"]
    for path in ("tests", "tests/networks"):
        print(run(*pytest, path, cwd=folder).splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", choices=["wheel", "git"], default="wheel")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--extra", action="append", default=[], choices=list(EXTRA_JOBS))
    choice.add_argument("--versions", choices=["lowest", "newest"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, extras = Path(name), ["dev"] if arguments.versions else arguments.extra
        programs = install(folder, arguments.source, extras, arguments.versions)
        if arguments.versions:
            test(folder, programs, arguments.versions)
        else:
            use(folder, programs, extras)


if __name__ == "__main__":
    main()
