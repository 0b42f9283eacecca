"""Open the model that a command names."""

from pathlib import Path
from typing import Any

from tubeloss.storage.container import verified
from tubeloss.storage.models import load
from tubeloss.tables.model import open_for_answers


def is_forecaster(path: Path) -> bool:
    with verified(path) as (manifest, _):
        return bool(manifest["kind"] == "forecaster")


def open_model(path: Path, jobs: int | None, as_estimator: bool = False) -> Any:
    """Only an estimator can be saved or sent to a cluster, but it takes longer to import."""
    model = load(path) if as_estimator else open_for_answers(path)
    model.n_jobs = jobs
    return model
