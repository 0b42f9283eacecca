import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tubeloss import calibrate, metrics
from tubeloss.calibration.calibrator import Calibrator
from tubeloss.calibration.grid import Grid
from tubeloss.maths.bands import Bands
from tubeloss.maths.conformal import conformal_rank, rows_needed
from tubeloss.maths.loss import Tube


@pytest.mark.parametrize(("n", "level"), [(9, 0.9), (14, 0.9), (30, 0.8), (50, 0.95)])
def test_split_guarantee_from_below_and_above(n, level):
    noise = stats.lognorm(1)
    draws = noise.rvs((2000, n), random_state=0)
    bounds = np.concatenate([calibrate(y, 0.5, 2.5, level, r=0.2).apply(0.5, 2.5) for y in draws])
    covered = np.diff(noise.cdf(bounds))
    error = 3 * covered.std() / math.sqrt(len(covered))
    assert level - error <= covered.mean() <= level + 1 / (n + 1) + error
    assert covered.mean() == pytest.approx(conformal_rank(n, level) / (n + 1), abs=error)


@given(st.integers(1, 2000), st.integers(1, 99))
def test_rank_is_exact(n, percent):
    level = percent / 100
    assert conformal_rank(n, level) == -(-(n + 1) * percent // 100)
    assert (conformal_rank(n, level) <= n) == (n >= rows_needed(level))


def test_too_few_rows():
    with pytest.raises(ValueError, match="at least 19 rows"):
        calibrate(np.arange(18), 3, 9, confidence_level=0.95)


@given(st.integers(0, 999), st.floats(0.05, 0.95), st.booleans())
def test_any_bounds_give_nested_intervals_that_cover_the_rank(seed, r, on_grid):
    rng = np.random.default_rng(seed)
    y = rng.poisson(2, 200).astype(float)
    y[:2] += 0.25 * on_grid
    lower, upper = np.sort(rng.normal(2, 2, (2, 200)), axis=0)
    bands = Bands.of_tube(Tube(lower, lower + r * (upper - lower), upper, lower), 0.9, 1e-3)
    if seed % 2:  # Further knots, one of which adds nothing.
        steps = rng.exponential(size=(2, 200, 3)) * [1, 0, 1]
        below, above = np.concatenate([[bands.below, bands.above], steps], axis=2).cumsum(axis=2)
        bands = bands._replace(below=below, above=above)
    calibrator = Calibrator.fit(y, bands, (0, 50), Grid(np.arange(5.0)) if on_grid else Grid())
    inner, outer = calibrator.interval(bands, 0.6), calibrator.interval(bands, 0.95)
    assert (np.diff(np.c_[outer[:, 0], inner, outer[:, 1]]) >= 0).all()
    for bounds, level in [(inner, 0.6), (outer, 0.95)]:
        covered = ((bounds[:, 0] <= y) & (y <= bounds[:, 1])).sum()
        assert covered == conformal_rank(200, level)


def test_point_predictions_and_crossed_bounds():
    y = np.random.default_rng(0).normal(3, 2, 5000)
    assert calibrate(y, 3, 3).apply(3, 3)[0] == pytest.approx([-0.29, 6.29], abs=0.1)
    assert metrics.coverage(y, *calibrate(y, 5, 2).apply(5, 2)[0]) == pytest.approx(0.9, abs=1e-3)


def test_limits_that_exclude_too_many_targets():
    with pytest.raises(ValueError, match="outside limits"):
        calibrate(np.arange(100), 10, 20, limits=(None, 50))


def test_grid_keeps_values_as_they_were_seen():
    y = np.repeat([0.1, 0.2, 0.3, 0.4], 10)
    grid = Grid.find(y, typical_width=0.2)
    assert grid.down(np.array([0.05, 0.35, 0.9])).tolist() == [0.05, 0.3, 0.9]
    assert grid.up(np.array([0.25, 0.3])).tolist() == [0.3, 0.3]
    assert len(Grid.find(np.random.default_rng(0).random(500), 0.2).values) == 0
