"""Set up .venv on first use, then run `test`, `docs` or a tubeloss command."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
RECIPE = ["pyproject.toml", "constraints.txt"]
# torch and LightGBM crash together on macOS, so the torch tests get a process of their own.
TEST_RUNS = [[], ["tests/networks"]]
# A fresh environment, so that no warning is skipped with an unchanged page.
BUILD_MANUAL = ["-m", "sphinx", "--fail-on-warning", "--fresh-env", "docs", "site"]
# The dev extra includes the others, so its install serves them too.
EVERYTHING = "[dev]"


def marker(extras):
    recipe = b"".join((ROOT / name).read_bytes() for name in RECIPE) + extras.encode()
    return VENV / f"installed-{hashlib.sha256(recipe).hexdigest()[:16]}"


def install(extras):
    if marker(extras).exists() or marker(EVERYTHING).exists():
        return
    print(f"Installing tubeloss{extras} into {VENV} ...", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".{extras}"]
    pip += ["--constraint", "constraints.txt"]
    if subprocess.call(pip, cwd=ROOT, stdout=sys.stderr):
        sys.exit("The install failed; see pip's messages above.")
    marker(extras).touch()


def main(arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("tubeloss needs Python 3.11 or newer.")
    if arguments[:1] == ["test"]:
        install(EVERYTHING)
        pytest = [PYTHON, "-m", "pytest", "-n", "2", "--dist", "worksteal", *arguments[1:]]
        # Each process gets one core. Where a test asks for more, idle threads must not spin.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
        return int(any([subprocess.call(pytest + paths, cwd=ROOT) for paths in TEST_RUNS]))  # noqa: C419
    if arguments[:1] == ["docs"]:
        install("[docs]")
        return subprocess.call([PYTHON, *BUILD_MANUAL, *arguments[1:]], cwd=ROOT)
    install("")
    return subprocess.call([PYTHON, "-m", "tubeloss", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
