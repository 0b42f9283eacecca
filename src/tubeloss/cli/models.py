"""Open the model that a command names."""

from pathlib import Path
from typing import Any

from tubeloss.storage.models import load
from tubeloss.tables.model import open_for_answers


def open_model(path: Path, jobs: int | None, as_estimator: bool = False) -> Any:
    """Only an estimator can be saved or sent to a cluster, but it takes longer to import."""
    model = load(path) if as_estimator else open_for_answers(path)
    if not hasattr(model, "predict_interval"):
        raise ValueError(f"{path} holds a forecaster. Open it in Python with tubeloss.load.")
    model.n_jobs = jobs
    return model
