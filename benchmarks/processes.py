"""Run a job in a process of its own, for its time and peak memory.

A child starts with its parent's peak on record, so the parent must stay small.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent


def mebibytes(max_rss):
    return max_rss / (2**20 if sys.platform == "darwin" else 2**10)


def run_python(*arguments, cwd=ROOT):
    """Return the standard output, the seconds from start to exit, and the peak MiB."""
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, stdout=output, stderr=errors, cwd=cwd, env=environment)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} failed:\n{errors.read().decode()}")
        return output.read().decode(), seconds, mebibytes(usage.ru_maxrss)


def run_job(module, *arguments):
    """Return the JSON that a module prints, with its peak memory unless it gives its own."""
    output, _, peak = run_python("-m", module, *arguments)
    return {"peak": peak} | json.loads(output)
