"""Every call into LightGBM, so that the workarounds it needs stand in one place."""

import re
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tubeloss.learners.objectives import Objective
from tubeloss.learners.plans import Boosting
from tubeloss.maths.checks import Floats, Ints, Mask

# LightGBM's own classes, which cannot be named before it is imported.
Booster: TypeAlias = Any
Dataset: TypeAlias = Any

_UNNEEDED_LINES = r"\n(tree_sizes|split_gain|leaf_weight|leaf_count|internal_\w+)=.*"
_COMMON = {
    "objective": "none",
    "metric": "None",
    "verbose": -1,
    "deterministic": True,
    "force_col_wise": True,
    "feature_pre_filter": False,
    "min_data_in_bin": 1,
    "max_cat_to_onehot": 8,
    "min_data_per_group": 20,
    "max_cat_threshold": 16,
}


def _lightgbm() -> Any:
    """Imported late, as it takes a second and most predictions do without it."""
    try:
        import lightgbm
    except OSError as error:
        raise ImportError(
            "LightGBM needs the OpenMP library. Install it with `brew install libomp` (macOS), "
            "`apt install libgomp1` (Debian, Ubuntu) or `dnf install libgomp` (Fedora)."
        ) from error
    return lightgbm


class Job(NamedTuple):
    """What one booster is trained with. ``columns`` are all of them unless the table is wide."""

    params: dict[str, Any]
    rounds: int
    columns: Ints | None
    categorical: Mask

    def select(self, X: Any) -> Any:
        return X if self.columns is None else X[:, self.columns]

    def dataset(self, X: Floats, threads: int) -> Dataset:
        """``X`` holds the job's columns only."""
        return _lightgbm().Dataset(
            X,
            np.zeros(len(X), np.float32),
            categorical_feature=np.flatnonzero(self.select(self.categorical[None])[0]).tolist(),
            params={**self.params, "num_threads": threads},
        )


def new_booster(job: Job, data: Dataset, rows: Ints, threads: int) -> Booster:
    configure_thread(threads)
    subset = data.subset(rows)
    return _lightgbm().Booster({**job.params, "num_threads": threads}, subset)


def train(job: Job, booster: Booster, objective: Objective, rows: Ints) -> Booster:
    """Run all of a job's rounds. ``rows`` are the booster's, as the objective numbers them."""
    gradient = for_lightgbm(objective, rows)
    for _ in range(job.rounds):
        booster.update(fobj=gradient)
    return booster


def trees_of(booster: Booster, rounds: int | None = None) -> str:
    # What follows the trees is a copy of the parameters.
    trees, end, _ = booster.model_to_string(rounds).partition("end of trees\n")
    # Nor does prediction need the statistics of training, or the sizes that they are part of.
    return re.sub(_UNNEEDED_LINES, "", trees) + end


def can_split(data: Dataset) -> bool:
    """LightGBM cannot train on a custom gradient unless some feature has two bins."""
    return any(data.feature_num_bin(feature) > 1 for feature in range(data.num_feature()))


def for_lightgbm(objective: Objective, rows: Ints) -> Any:
    on_rows, shape = objective.gradient_on(rows), (len(rows), objective.outputs)

    def gradient(output: Any, _: Any) -> tuple[Floats, Floats]:
        slope, curvature = on_rows(output.reshape(shape))
        return slope.reshape(output.shape), curvature.reshape(output.shape)

    return gradient


def parameters_of(plan: Boosting, outputs: int, seed: int) -> dict[str, Any]:
    return {
        **_COMMON,
        "num_class": outputs,
        "learning_rate": plan.rate,
        "num_leaves": plan.leaves,
        "min_data_in_leaf": plan.leaf_rows,
        "max_bin": plan.bins,
        "bin_construct_sample_cnt": plan.bin_rows,
        "feature_fraction": plan.feature_share,
        "lambda_l2": plan.ridge,
        "seed": seed,
    }


def open_booster(text: str) -> Booster:
    configure_thread(1)
    return _lightgbm().Booster(model_str=text)


def raw_output(booster: Booster, X: Floats, threads: int = 1, **span: Any) -> Floats:
    output = booster.predict(X, raw_score=True, num_threads=threads, **span)
    return np.asarray(output).reshape(len(X), -1)


def training_output(booster: Booster, outputs: int) -> Floats:
    """Return the output on the booster's own rows, which LightGBM shows only to a metric."""
    seen = []

    def metric(output: Any, _: Any) -> tuple[str, float, bool]:
        seen.append(output.reshape(-1, outputs).copy())
        return "", 0.0, False

    booster.eval_train(metric)
    return seen[0]


def configure_thread(threads: int) -> None:
    """LightGBM keeps its log level for each thread, and sets it only when it reads parameters."""
    _lightgbm().Dataset(
        np.zeros((1, 1)), params={"verbose": -1, "num_threads": threads}
    ).construct()
