"""How much work each stage gets, by preset and number of rows.

The figures are where, on the tables of `benchmarks/`, more time stopped narrowing the intervals.
"""

from dataclasses import dataclass, replace

PRESETS = ("default", "fast")
# Above this many rows, one holdout is as telling as folds and far cheaper.
LARGE_TABLE = 50_000


@dataclass(frozen=True)
class Boosting:
    rounds: int
    rate: float
    leaves: int
    leaf_rows: int
    bins: int = 63
    feature_share: float = 0.7
    ridge: float = 0.0
    # Held-out loss is checked once a block; two checks without progress end the training.
    block: int = 5
    # Progress is a fall in held-out loss by this many standard errors.
    evidence: float = 1.0
    # On a wide table, the columns that each fold keeps.
    screened_columns: int = 24
    # The rows from which the bins' edges are found.
    bin_rows: int = 20_000


@dataclass(frozen=True)
class Plan:
    centre: Boosting
    scale: Boosting
    tube: Boosting
    # For the mean's correction, and for both parts of a two-part model.
    mean: Boosting = Boosting(150, 0.12, leaves=8, leaf_rows=30, ridge=10.0, evidence=1.5)
    # The share of rows in a single holdout; with 0, every row is held out in turn.
    holdout: float = 0.0
    tree_folds: int = 4
    bounds_folds: int = 4
    mean_folds: int = 4
    # Folds for the stages with only a few parameters.
    refit_folds: int = 1
    # The small folds refine the metric's, so `metric_folds` must divide `small_folds`.
    metric_folds: int = 2
    small_folds: int = 20
    metric_steps: int = 100
    metric_batch: int = 160
    landmarks: int = 600
    neighbours: int = 24
    # Neighbours cost more than all the rest, so they may have to cut the error by this share.
    neighbour_gain: float = 0.0
    # The metrics that are averaged for new rows; None is all of them.
    kept_metrics: int | None = None
    # Ridge models hold their feature matrix whole, and sample rows to keep it this small.
    ridge_cells: int = 12_000_000


def rows_worth_fitting(n_rows: int) -> int:
    """A few thousand leaves gain little from more rows than this."""
    return max(200_000, n_rows // 4)


def make_plan(preset: str, n_rows: int, needs_folds: bool) -> Plan:
    plan = {"default": _default, "fast": _fast, "forward": _forward}[preset](n_rows)
    if n_rows > LARGE_TABLE and not needs_folds:
        return replace(plan, holdout=0.3, bounds_folds=1, neighbour_gain=0.05)
    return plan


def _default(n_rows: int) -> Plan:
    plan = Plan(
        centre=Boosting(
            250,
            0.12,
            leaves=31,
            leaf_rows=10,
            bins=255,
            ridge=0.5,
            block=10,
            evidence=0.3,
            screened_columns=48,
        ),
        scale=Boosting(100, 0.1, leaves=12, leaf_rows=30, ridge=10.0),
        tube=Boosting(60, 0.1, leaves=8, leaf_rows=40, ridge=10.0),
    )
    if n_rows < 4000:
        small_trees = replace(plan.centre, leaves=12, bins=127, leaf_rows=_leaf_rows(n_rows))
        plan = replace(plan, centre=small_trees, metric_folds=4, refit_folds=10)
    else:
        plan = replace(plan, neighbour_gain=0.01, kept_metrics=1)
    if n_rows < 1500:
        plan = replace(plan, tree_folds=10, metric_steps=60, metric_batch=128, landmarks=400)
    if n_rows > LARGE_TABLE:
        plan = replace(
            plan,
            centre=replace(plan.centre, rounds=100, rate=0.22, leaves=40, leaf_rows=30),
            scale=replace(plan.scale, rounds=30, rate=0.25),
            tube=replace(plan.tube, rounds=15, rate=0.25),
            landmarks=128,
            ridge_cells=2_500_000,
            metric_steps=150,
            metric_batch=224,
        )
    return plan


def _fast(n_rows: int) -> Plan:
    few_trees = Boosting(5, 0.4, leaves=8, leaf_rows=30, bins=31, ridge=10.0)
    plan = Plan(
        centre=Boosting(
            30,
            0.3,
            leaves=12,
            leaf_rows=_leaf_rows(n_rows),
            ridge=0.5,
            block=30,
            screened_columns=48,
        ),
        scale=replace(few_trees, rounds=0),
        tube=few_trees,
        mean=replace(few_trees, rounds=15, evidence=1.5),
        tree_folds=2,
        bounds_folds=2,
        mean_folds=2,
        small_folds=4,
        refit_folds=4 if n_rows < 1000 else 1,
        landmarks=0,
        neighbours=0,
        ridge_cells=250_000,
    )
    if n_rows > LARGE_TABLE:
        centre = replace(plan.centre, rounds=40, leaves=31, block=20)
        plan = replace(plan, centre=centre, scale=replace(few_trees, rounds=10))
    return plan


def _forward(n_rows: int) -> Plan:
    """For forward folds: quick, but accurate enough that its own errors do not hide a drift."""
    plan = _fast(n_rows)
    centre = replace(plan.centre, rounds=80, rate=0.25, leaves=24, block=10, evidence=0.3)
    return replace(plan, centre=centre, scale=replace(plan.tube, rounds=10))


def _leaf_rows(n_rows: int) -> int:
    return min(max(n_rows // 100, 3), 10)
