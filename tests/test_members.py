"""The centre's members and the local forecaster, each by itself."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tubeloss
from tests.helpers import NEW, draw, long_table, measure
from tubeloss import TubeRegressor
from tubeloss.data.schema import Schema
from tubeloss.learners.centre import ensemble, metric
from tubeloss.learners.centre.member import MemberFit
from tubeloss.learners.centre.metric import Metric
from tubeloss.learners.centre.smoothers import NeighbourSmoother
from tubeloss.maths.distances import distances
from tubeloss.series import training as series_training
from tubeloss.series.members import member as series_member
from tubeloss.series.smoothing import smooth


@given(st.integers(0, 999), st.sampled_from([1, 3, 34]))
def test_the_metric_s_gradient_matches_finite_differences(seed, d):
    rng = np.random.default_rng(seed)
    Z, y, weight = rng.normal(size=(25, d)), rng.normal(1, 2, 25), rng.uniform(0.5, 2, 25)
    Z[:, 0] = np.linspace(-3, 3, 25)  # The gradient is capped for rows that nearly coincide.
    state = metric._Parameters(d)
    start = state.values + rng.normal(0, 0.2, len(state.values))

    def cost(values):
        state.values = values
        placed = Z * state.stretch @ state.rotation
        distance = np.linalg.norm(placed[:, None] - placed, axis=2)
        kernel = np.exp(-distance) * (1 + state.smoothness * distance) + np.diag(
            state.noise / weight
        )
        prior = np.var(values[:d]) * d + metric._ROTATION_PRIOR * (values[d + 2 :] ** 2).sum()
        return (
            np.linalg.slogdet(kernel)[1]
            + 25 * np.log(y @ np.linalg.solve(kernel, y))
            + 0.15 * prior
        )

    expected = [
        (cost(start + step) - cost(start - step)) / 2e-5 for step in 1e-5 * np.eye(len(start))
    ]
    state.values = start
    assert state.gradient(Z, y, weight, 0.3) == pytest.approx(expected, rel=1e-4, abs=1e-5)


def test_neighbours_give_the_kriging_prediction_and_variance():
    rng = np.random.default_rng(0)
    points, queries, y = rng.normal(size=(12, 2)), rng.normal(size=(5, 2)), rng.normal(3, 1, 12)
    weight, laplace = rng.uniform(0.5, 2, 12), Metric(None, None, smoothness=0.0, noise=0.1)
    result = NeighbourSmoother(points, y, weight, 12).predict(laplace, queries)
    between = np.exp(-distances(queries, points))
    solved = between @ np.linalg.inv(np.exp(-distances(points, points)) + np.diag(0.1 / weight))
    level = np.average(y, weights=weight)
    assert result[:, 0] == pytest.approx(level + solved @ (y - level), rel=1e-5)
    assert np.exp(result[:, 1]) == pytest.approx(1.1 - (solved * between).sum(axis=1), rel=1e-5)


@pytest.mark.parametrize("multiplies", [False, True])
def test_the_forecast_continues_a_trend_and_a_season(multiplies):
    t, rng = np.arange(132), np.random.default_rng(0)
    season, noise = np.sin(t % 12 * 1.3), rng.normal(size=(200, 132))
    truth = 50 * np.exp(0.01 * t + 0.3 * season) if multiplies else -20 + 0.4 * t + 6 * season
    spread = 0.02 * truth if multiplies else np.ones(132)
    y = truth + spread * noise
    result = (
        tubeloss.TubeForecaster(12, preset="fast", random_state=0)
        .fit(long_table(y[:, :120], "MS"))
        .predict()
    )
    forecast, lower, upper = result.iloc[:, 2:].to_numpy().T.reshape(3, 200, 12)
    assert np.abs((forecast - truth[120:]) / spread[120:]).mean() < 0.6
    assert 3.92 * (y[:, 120:] - forecast).std() / (upper - lower).mean() == pytest.approx(
        1, abs=0.2
    )


def test_smoothing_s_scale_grows_as_a_random_walk_spreads():
    walks = np.random.default_rng(0).normal(0, 2, (300, 120)).cumsum(axis=1)
    result = smooth(walks, [], 16)
    assert result.scale.mean(axis=0)[[0, 3, 15]] == pytest.approx([2, 4, 8], rel=0.12)
    assert np.abs(result.forecast[:, 0] - walks[:, -1]).mean() < 0.4


def test_a_new_member_needs_only_its_line(monkeypatch):
    class Wave:
        def predict(self, X):
            return np.sin(300 * X[:, :1].astype(float))

    def fit_wave(task, earlier):
        X, y = task.rows.X, task.rows.y
        fit = np.polyfit(Wave().predict(X)[:, 0], y, 1)
        member = SimpleNamespace(predict=lambda X: np.polyval(fit, Wave().predict(X)))
        return MemberFit(member, member.predict(X[task.folds.held]))

    X, noise = draw(600, lambda rng, n: 0)[0], np.random.default_rng(0).normal(0, 0.05, 4600)
    schema = Schema.infer(pd.DataFrame(X).rename(columns=str), False)
    y = (
        Wave().predict(schema.encode(pd.DataFrame(np.r_[X, NEW[0]]).rename(columns=str)))[:, 0]
        + noise
    )
    monkeypatch.setattr(ensemble, "MEMBERS", [*ensemble.MEMBERS, fit_wave])
    assert measure(TubeRegressor(random_state=0).fit(X, y[:600]), NEW[0], y[600:])[1] < 0.25


@pytest.mark.filterwarnings("ignore:The history is too short")
def test_a_new_forecasting_member_needs_only_its_line(monkeypatch):
    """It knows a wave that no season or lag foretells, and so gets nearly all of the weight."""
    wave = 50 + 5 * np.sin(np.arange(103.0) ** 2)

    class Oracle:
        def extended(self, history, workers):
            return self

        def forecast(self, reading, workers):
            query = reading.query
            values = wave.take(query.ticks, mode="clip")
            return [
                reading.in_scales(query.history.transform.forward(values, query.series[:, None]))
            ]

    def fit_oracle(task):
        return series_member.MemberFit(Oracle(), Oracle().forecast(task.reading, task.workers))

    def error():
        df = long_table(wave[:100] + np.random.default_rng(0).normal(0, 0.3, (10, 100)))
        result = tubeloss.TubeForecaster(3, preset="fast", random_state=0).fit(df).predict()
        return np.abs(result["tube"] - np.tile(wave[100:], 10)).mean()

    assert error() > 2
    usual = series_training.member_fitters
    monkeypatch.setattr(
        series_training, "member_fitters", lambda trees: [*usual(trees), fit_oracle]
    )
    assert error() < 0.2
