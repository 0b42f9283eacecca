import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from tubeloss import choose_r, metrics, tube_gradient, tube_loss
from tubeloss.maths.shift import constant_tube

numbers = st.floats(-100, 100)
fractions = st.floats(0.02, 0.98)


def ideal_sample(distribution, n=200_000):
    return distribution.ppf((np.arange(n) + 0.5) / n)


def test_loss_and_gradient_in_each_region():
    y = np.array([13.0, 6.0, 3.0, -1.0])  # The split point is 4.
    bounds = {"lower": 2.0, "upper": 10.0, "confidence_level": 0.8, "r": 0.25}
    assert tube_loss(y, **bounds) == pytest.approx([0.8 * 3, 0.2 * 4, 0.2 * 1, 0.8 * 3])
    d_lower, d_upper = tube_gradient(y, **bounds)
    assert d_lower == pytest.approx([0, 0, -0.2, 0.8])
    assert d_upper == pytest.approx([-0.8, 0.2, 0, 0])


@given(numbers, numbers, numbers, fractions, fractions, st.floats(0, 0.1))
def test_gradient_is_the_slope_of_the_loss(y, lower, upper, level, r, delta):
    kinks = [y - lower, y - upper, y - r * upper - (1 - r) * lower, upper - lower]
    assume(min(map(abs, kinks)) > 1e-3)
    step, loss = 1e-5, lambda low, high: tube_loss(y, low, high, level, r, delta)
    numeric = [loss(lower + step, upper), loss(lower, upper + step)] - np.array(loss(lower, upper))
    assert tube_gradient(y, lower, upper, level, r, delta) == pytest.approx(
        numeric / step, abs=1e-6
    )


@given(numbers, numbers, numbers, fractions, st.floats(0, 0.1))
def test_penalty_adds_delta_times_the_width(y, lower, upper, r, delta):
    added = tube_loss(y, lower, upper, r=r, delta=delta) - tube_loss(y, lower, upper, r=r)
    assert added == pytest.approx(delta * abs(upper - lower), abs=1e-9)


@pytest.mark.parametrize(
    ("noise", "r", "lower", "upper"),
    [
        (stats.norm(), 0.5, -1.6449, 1.6449),
        (stats.norm(), 0.2, -2.8587, 1.2938),
        (stats.chi2(3), 0.5, 0.5268, 10.7807),
        (stats.chi2(3), 0.1, 0.1517, 6.6219),
        (stats.lognorm(1), 0.05, 0.0997, 3.8352),
    ],
)
def test_zero_gradient_bounds(noise, r, lower, upper):
    y = ideal_sample(noise)
    assert np.mean(tube_gradient(y, lower, upper, r=r), axis=1) == pytest.approx([0, 0], abs=5e-5)
    tube = constant_tube(y, 0.9, r)
    assert (tube.lower, tube.upper) == pytest.approx((lower, upper), rel=0.01)
    assert metrics.coverage(y, tube.lower, tube.upper) == pytest.approx(0.9, abs=1e-4)


def test_penalty_lowers_coverage_by_twice_delta():
    y = ideal_sample(stats.chi2(3))
    tube = constant_tube(y, 0.9, r=0.3, delta=0.02)
    gradient = tube_gradient(y, tube.lower, tube.upper, r=0.3, delta=0.02)
    assert np.mean(gradient, axis=1) == pytest.approx([0, 0], abs=1e-3)
    assert metrics.coverage(y, tube.lower, tube.upper) == pytest.approx(0.86, abs=1e-3)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("noise", "shortest"),
    [(stats.norm(), 3.290), (stats.chi2(3), 6.247), (stats.lognorm(1), 3.575)],
)
def test_chosen_r_gives_nearly_the_shortest_tube(noise, shortest, sign):
    y = sign * ideal_sample(noise)
    tube = constant_tube(y, 0.9, choose_r(y))
    assert tube.upper - tube.lower == pytest.approx(shortest, rel=0.015)


def test_choice_of_r_stays_near_equal_tails_on_few_symmetric_rows():
    chosen = [choose_r(sample) for sample in np.random.default_rng(0).normal(size=(100, 40))]
    assert np.std(chosen) < 0.13
    assert choose_r([3.0] * 10) == 0.5


def test_column_against_vector_is_refused():
    with pytest.raises(ValueError, match="one shape"):
        tube_loss(np.ones((3, 1)), np.zeros(3), np.ones(3))


def test_metrics():
    y, lower, upper = [1.0, 5.0, 10.0, -2.0], [1.0, 2.0, 3.0, 1.0], [2.0, 5.0, 8.0, 4.0]
    assert metrics.coverage(y, lower, upper) == 0.5
    assert metrics.mean_width(lower, upper) == 3
    assert metrics.interval_score(y, lower, upper, 0.8) == pytest.approx(3 + 10 * (2 + 3) / 4)
    assert metrics.smse(lower, upper, np.add(lower, 2), np.add(upper, -3)) == 13
    assert metrics.coverage_by_width(y, lower, upper, bins=4)[[0, 3]].tolist() == [1, 0]
    assert metrics.coverage(np.c_[y], lower, upper) == 0.5


@pytest.mark.parametrize(
    ("y", "message"), [([1, np.nan], "rows 1"), ([1, 2, 3], "lengths differ"), ([], "one value")]
)
def test_metrics_refuse_bad_input(y, message):
    with pytest.raises(ValueError, match=message):
        metrics.coverage(y, [0, 0], [1, 1])
