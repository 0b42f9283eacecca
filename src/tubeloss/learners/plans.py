"""How much work each stage gets, by preset and number of rows."""

from dataclasses import dataclass, replace

from tubeloss.learners.trees import Boosting

PRESETS = ("default", "fast")
# Above this many rows, one holdout is as telling as folds and far cheaper.
LARGE_TABLE = 50_000


@dataclass(frozen=True)
class Plan:
    centre: Boosting
    scale: Boosting
    tube: Boosting
    # The share of rows in a single holdout; 0 holds out every row in turn.
    holdout: float = 0.0
    tree_folds: int = 5
    bounds_folds: int = 5
    # The kernels' folds refine the metric's, so `metric_folds` must divide `kernel_folds`.
    metric_folds: int = 2
    kernel_folds: int = 20
    metric_steps: int = 100
    metric_batch: int = 160
    landmarks: int = 600
    neighbours: int = 24


def make_plan(preset: str, n_rows: int, needs_folds: bool) -> Plan:
    leaf_rows = min(max(n_rows // 100, 3), 10)
    plan = Plan(
        centre=Boosting(300, rate=0.1, leaves=31, leaf_rows=leaf_rows, bins=255, ridge=0.5, block=10),
        scale=Boosting(100, rate=0.1, leaves=12, leaf_rows=30, ridge=10.0),
        tube=Boosting(60, rate=0.1, leaves=8, leaf_rows=40, ridge=10.0),
    )
    if n_rows < 1500:
        plan = replace(plan, metric_folds=4, metric_steps=60, metric_batch=128, landmarks=400)
    if preset == "fast":
        plan = Plan(
            centre=Boosting(30, rate=0.3, leaves=15, leaf_rows=leaf_rows, ridge=0.5, block=15),
            scale=Boosting(0, rate=0.3, leaves=6, leaf_rows=30, ridge=10.0),
            tube=Boosting(0, rate=0.3, leaves=6, leaf_rows=40, ridge=10.0),
            tree_folds=2, bounds_folds=2, kernel_folds=10, metric_steps=16, metric_batch=64, landmarks=64, neighbours=0,
        )
    if n_rows > LARGE_TABLE:
        plan = replace(plan, centre=Boosting(100, rate=0.2, leaves=31, leaf_rows=50, bins=255, ridge=0.5, block=10), neighbours=0, landmarks=200)
        if not needs_folds:
            plan = replace(plan, holdout=0.15, bounds_folds=1)
    return plan
