"""How much work each stage gets, by preset and number of rows.

The figures are where, on the tables of `benchmarks/`, more time stopped narrowing the intervals.
They are limits, within which held-out rows set the effort, and they grow smoothly with the rows.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

PRESETS = ("default", "fast")
# Above this many rows, a tenth is enough to calibrate on, and the exact guarantee costs little.
LARGE_TABLE = 50_000
# Above this many, one holdout is as reliable as folds and far cheaper.
HOLDOUT_ROWS = 100_000
_SAMPLE_CELLS, _SAMPLE_ROWS = 5_000_000, (200_000, 400_000)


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
    # A round must cut the held-out loss by this share to be worth its time.
    least_gain: float = 0.0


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
    # The small folds refine the others, so `metric_folds` and `tree_folds` must divide them.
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
    most_crosses: int = 0

    @property
    def later_trees(self) -> Boosting:
        """The boosting for each shard of spare rows, where the remaining gains are smaller."""
        centre = self.centre
        return replace(centre, rounds=min(centre.rounds, 500), least_gain=centre.least_gain / 4)


def sample_size(n_columns: int) -> int:
    """Return the rows that every stage learns from. Only the centre's trees go on with more."""
    return int(np.clip(_SAMPLE_CELLS // max(n_columns, 1), *_SAMPLE_ROWS))


def make_plan(preset: str, n_rows: int, needs_folds: bool) -> Plan:
    plan = {"default": _default, "fast": _fast, "forward": _forward}[preset](n_rows)
    if n_rows <= HOLDOUT_ROWS or needs_folds:
        return plan
    return replace(
        plan,
        holdout=_between(n_rows, {HOLDOUT_ROWS: 0.3, 300_000: 0.2}),
        bounds_folds=1,
        # Few landmarks at first. More are added if stacking gives the smoother enough weight.
        landmarks=min(plan.landmarks, 128),
        ridge_cells=min(plan.ridge_cells, 2_500_000),
    )


def _between(n_rows: int, points: dict[int, float]) -> float:
    """Interpolate on the log of the rows, and stay level beyond the first and last points."""
    return float(np.interp(np.log(n_rows), np.log(list(points)), list(points.values())))


def _whole(n_rows: int, points: dict[int, float]) -> int:
    return round(_between(n_rows, points))


def _default(n_rows: int) -> Plan:
    share, count = partial(_between, n_rows), partial(_whole, n_rows)
    is_small, bounds_rate = n_rows < 4000, share({20_000: 0.1, 200_000: 0.2})
    return Plan(
        centre=Boosting(
            count({10_000: 250, 100_000: 400, 250_000: 1000}),
            share({20_000: 0.12, 200_000: 0.22}),
            leaves=count({2500: 12, 5000: 31, 20_000: 31, 200_000: 64}),
            leaf_rows=max(_leaf_rows(n_rows), count({20_000: 0, 200_000: 30})),
            bins=count({2500: 127, 5000: 255}),
            ridge=0.5,
            block=10,
            evidence=0.3,
            screened_columns=48,
            least_gain=share({10_000: 0, 200_000: 1.5e-4}),
        ),
        scale=Boosting(100, bounds_rate, leaves=12, leaf_rows=30, ridge=10.0),
        tube=Boosting(60, bounds_rate, leaves=8, leaf_rows=40, ridge=10.0),
        tree_folds=10 if n_rows < 1500 else 5 if n_rows < 2500 else 4,
        refit_folds=10 if is_small else 1,
        metric_folds=4 if is_small else 2,
        kept_metrics=None if is_small else 1,
        metric_steps=count({1200: 60, 2000: 100, 50_000: 100, 200_000: 150}),
        metric_batch=count({1200: 128, 2000: 160, 50_000: 160, 200_000: 224}),
        landmarks=count({1200: 400, 2000: 600}),
        neighbours=count({2500: 24, 5000: 16}),
        neighbour_gain=share({4000: 0, 5000: 0.01, 50_000: 0.01, 200_000: 0.03}),
        most_crosses=8,
    )


def _fast(n_rows: int) -> Plan:
    few_trees = Boosting(5, 0.4, leaves=8, leaf_rows=30, bins=31, ridge=10.0)
    growth = _between(n_rows, {20_000: 0, 100_000: 1})
    rounds = 30 + round(10 * growth)
    return Plan(
        centre=Boosting(
            rounds,
            0.3,
            leaves=12 + round(19 * growth),
            leaf_rows=_leaf_rows(n_rows),
            ridge=0.5,
            block=rounds,
            screened_columns=48,
        ),
        scale=replace(few_trees, rounds=few_trees.block * round(2 * growth)),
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


def _forward(n_rows: int) -> Plan:
    """For forward folds: quick, but accurate enough that its own errors do not hide a drift."""
    plan = _fast(n_rows)
    centre = replace(plan.centre, rounds=80, rate=0.25, leaves=24, block=10, evidence=0.3)
    return replace(plan, centre=centre, scale=replace(plan.tube, rounds=10))


def _leaf_rows(n_rows: int) -> int:
    return min(max(n_rows // 100, 3), 10)
