import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.helpers import (
    NEW,
    check_raw_bounds_on_sinc,
    draw,
    measure,
    sinc_with_skewed_noise,
    weights_are_not_copies,
)
from tubeloss import KernelTubeRegressor, tube_gradient
from tubeloss.learners.kernel import descent
from tubeloss.learners.kernel.design import Design
from tubeloss.learners.ridge import huber_ridge
from tubeloss.metrics import interval_score
from tubeloss.threads import Workers


@parametrize_with_checks([KernelTubeRegressor()], expected_failed_checks=weights_are_not_copies)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_raw_bounds_reach_the_true_widths():
    check_raw_bounds_on_sinc(KernelTubeRegressor)


def test_descent_bends_each_bound_on_its_own():
    """The noise turns from left-skewed to right-skewed, which no centre and scale can follow."""

    def sample(n, seed):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, (n, 1))
        return x, np.where(x[:, 0] > 0, 1, -1) * (rng.exponential(size=n) - 0.8)

    def steepest_local_gradient(regularization):
        model = KernelTubeRegressor(calibration="none", r=0.5, bandwidth=0.7, random_state=0)
        model.set_params(regularization=regularization).fit(*sample(6000, 0))
        x, y = sample(40_000, 1)
        gradient = np.array(tube_gradient(y, *model.predict_interval(x).T))
        return max(
            np.abs(gradient[:, side].mean(axis=1)).max() for side in (x[:, 0] > 0.3, x[:, 0] < -0.3)
        )

    assert steepest_local_gradient("auto") < 0.02 < 0.04 < steepest_local_gradient(1e9)


@pytest.mark.parametrize(("kernel", "degree"), [("linear", 1), ("poly", 2)])
def test_bounds_have_the_kernel_s_shape(kernel, degree):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, (800, 1))
    model = KernelTubeRegressor(kernel=kernel, degree=degree, limits=None, random_state=0)
    model.fit(x, 4 * x[:, 0] ** degree + rng.normal(size=800))
    grid = np.linspace(0.5, 3.5, 20)
    bounds = model.predict_interval(grid[:, None])
    assert np.diff(bounds, n=degree + 1, axis=0) == pytest.approx(0, abs=1e-4)
    assert bounds.mean(axis=1) == pytest.approx(4 * grid**degree, abs=1.0)


def test_nystrom_is_close_to_exact():
    exact, sampled = (
        KernelTubeRegressor(n_landmarks=n, random_state=0).fit(*draw(800)) for n in ("auto", 100)
    )
    assert len(exact.fitted_.model.kernel.landmarks) == 800
    assert measure(sampled, *NEW) == pytest.approx(measure(exact, *NEW), rel=0.03)


@given(st.integers(30, 1500), st.integers(2, 6))
@settings(deadline=None, derandomize=True, max_examples=15)
def test_single_precision_ridge_equals_the_plain_one(n, n_folds):
    rng = np.random.default_rng(n)
    X, weight = rng.normal(size=(n, 6)) * np.logspace(0, -3, 6), rng.uniform(0.2, 2, n)
    y, penalty = X.sum(axis=1) + rng.standard_t(2, n), np.diag(rng.uniform(0.01, 1, 6))
    is_held = np.arange(n)[:, None] % n_folds == np.arange(n_folds)
    design = Design.of(lambda rows: rows, X, weight, is_held, Workers())
    coefficients, held_out = design.huber_ridge(y, penalty, Workers())
    # Their bends differ a little until both have converged.
    expected = huber_ridge(X, y, weight, penalty, is_held)
    assert coefficients == pytest.approx(expected, abs=5e-3)
    assert held_out == pytest.approx((X @ expected)[is_held], abs=5e-3)


def test_steps_on_batches_of_sorted_rows_score_as_well_as_whole_steps(monkeypatch):
    rng = np.random.default_rng(0)
    x = np.linspace(-1, 1, 40_000)[:, None]
    y = np.sign(x[:, 0]) * (rng.exponential(size=len(x)) - 0.8)

    def bounds(**params):
        model = KernelTubeRegressor(calibration="none", n_landmarks=30, random_state=0)
        return model.set_params(bandwidth=0.7, **params).fit(x, y).predict_interval(x)

    batched, start = bounds(n_jobs=1), bounds(regularization=1e9)
    assert np.array_equal(bounds(n_jobs=2), batched)
    monkeypatch.setattr(descent, "_BATCH_ROWS", len(x))
    scores = [interval_score(y, *each.T, 0.9) for each in (batched, bounds(), start)]
    assert scores[0] < 1.02 * scores[1] < 0.9 * scores[2]


def test_delta_lowers_coverage_by_twice_itself():
    model = KernelTubeRegressor(delta=0.05, calibration="none", random_state=0)
    model.fit(*sinc_with_skewed_noise(4000, 0))
    assert measure(model, *sinc_with_skewed_noise(20_000, 1))[0] == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize(
    "setting",
    [
        {"kernel": "sigmoid"},
        {"degree": 0},
        {"bandwidth": -1},
        {"regularization": 0},
        {"n_landmarks": 1.5},
    ],
)
def test_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must"):
        KernelTubeRegressor(**setting).fit(*draw(30))
