"""Quantiles, chances and one-sided bounds all come from one distribution."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, ndtri

import tubeloss
from tests.helpers import ROOT
from tubeloss import TubeRegressor
from tubeloss.calibration.quantiles import QuantileCalibrator, Ranks
from tubeloss.data.target_values import TargetValues
from tubeloss.maths.distributions import FARTHEST, Distributions

SHARES = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
TARGETS = {
    "skewed": lambda x, rng: 3 * x + rng.lognormal(size=len(x)),
    "counts": lambda x, rng: rng.poisson(np.exp(1 + 0.5 * x)),
    "ratings": lambda x, rng: np.clip(np.round(2 * (3.5 + x + rng.normal(size=len(x)))) / 2, 1, 5),
    "some zeros": lambda x, rng: (rng.random(len(x)) < expit(1 + x)) * rng.gamma(2, 9, len(x)),
    "most zeros": lambda x, rng: (rng.random(len(x)) < expit(x - 2)) * rng.gamma(2, 9, len(x)),
    "floored": lambda x, rng: np.maximum(1.6 + x + rng.normal(size=len(x)), 0),
    "few zeros": lambda x, rng: (
        (rng.random(len(x)) < expit(2.5 - x)) * (9 + x + rng.normal(size=len(x)))
    ),
    "both ends": lambda x, rng: np.clip(30 * x + rng.normal(30, 40, len(x)), 0, 100),
    "yes or no": lambda x, rng: rng.random(len(x)) < expit(2 * x),
}


def rows(kind, n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n), "other": rng.normal(size=n)})
    return X, np.asarray(TARGETS[kind](X["x"].to_numpy(), rng), float)


@cache
def fitted(kind):
    return TubeRegressor(preset="fast", random_state=0).fit(*rows(kind, 6000, 0))


@pytest.mark.parametrize("kind", TARGETS)
def test_quantiles_hold_their_shares_and_agree_with_bounds_and_chances(kind):
    model, (X, y) = fitted(kind), rows(kind, 6000, 1)
    quantiles = model.predict_quantiles(X, SHARES)
    assert (np.diff(quantiles) >= 0).all()
    assert ((y[:, None] < quantiles).mean(axis=0) < SHARES + 0.025).all()
    assert ((y[:, None] <= quantiles).mean(axis=0) > SHARES - 0.025).all()
    assert np.array_equal(model.predict_interval(X, 0.9, "upper")[:, 1], quantiles[:, -2])
    assert np.array_equal(model.predict_interval(X, 0.9, "lower")[:, 0], quantiles[:, 1])
    for share, quantile in zip(SHARES, quantiles.T, strict=True):
        assert (model.predict_probability(X, above=quantile) < 1 - share + 1e-3).all()
        assert (model.predict_probability(X, below=quantile) < share + 1e-3).all()


@pytest.mark.parametrize("kind", TARGETS)
def test_chances_come_true(kind):
    model, (X, y) = fitted(kind), rows(kind, 20_000, 1)
    for threshold in np.unique(np.quantile(y, [0.02, 0.1, 0.5, 0.85], method="lower")):
        chance = model.predict_probability(X, above=threshold)
        tenths = pd.Series(chance - (y > threshold)).groupby((10 * chance).astype(int))
        assert tenths.mean()[tenths.size() >= 2000].abs().max() < 0.06
        assert chance.mean() == pytest.approx(np.mean(y > threshold), abs=0.025)


@pytest.mark.parametrize(("kind", "step"), [("counts", 1), ("ratings", 0.5), ("yes or no", 1)])
def test_only_possible_values_are_given(kind, step):
    model, (X, y) = fitted(kind), rows(kind, 2000, 1)
    quantiles = model.predict_quantiles(X, [0.001, *SHARES, 0.999])
    assert (quantiles % step == 0).all()
    assert quantiles.min() == y.min()
    assert kind == "counts" or quantiles.max() == y.max()
    between = model.predict_probability(X, above=1 + step / 10, below=1 + step)
    assert between == pytest.approx(0, abs=1e-9)
    assert (model.predict_probability(X, below=y.min()) == 0).all()
    assert (model.predict_probability(X, above=y.min() - 0.1) == 1).all()


def test_a_mass_at_zero_has_its_own_chance():
    model, X = fitted("most zeros"), rows("most zeros", 2000, 1)[0]
    chance = model.predict_probability(X, above=0)
    assert np.abs(chance - expit(X["x"] - 2)).mean() < 0.02
    is_zero = model.predict_quantiles(X, 0.8)[:, 0] == 0
    assert (is_zero == (chance <= 0.2)).mean() > 0.995


def test_errors_in_two_heaps_are_told_apart():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(6000, 2))
    y = 10 * (rng.random(6000) < X[:, 0]) + rng.normal(size=6000)
    model = TubeRegressor(random_state=0).fit(X[:4000], y[:4000])
    assert np.abs(model.predict_probability(X[4000:], above=5) - X[4000:, 0]).mean() < 0.07


def test_each_group_gets_its_quantiles_and_chances():
    def regions(seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"x": rng.normal(size=9000), "region": rng.choice([*"aaaaabc"], 9000)})
        noise = rng.normal(size=9000) * X["region"].map({"a": 1, "b": 4, "c": 0.3})
        return X, X["x"] + noise + 2 * (X["region"] == "c")

    (X, y), (X_new, y_new) = regions(0), regions(1)
    model = TubeRegressor(preset="fast", random_state=0).fit(X[["x"]], y, calibrate_by=X["region"])
    under = pd.DataFrame(y_new.to_numpy()[:, None] <= model.predict_quantiles(X_new, SHARES))
    assert (under.groupby(X_new["region"]).mean() - SHARES).abs().max(axis=None) < 0.04
    errors = model.predict_probability(X_new, above=1) - (y_new > 1)
    assert errors.groupby(X_new["region"]).mean().abs().max() < 0.04


@pytest.mark.filterwarnings("ignore:Labels, entities or blanks")
def test_a_new_blank_widens_the_quantiles():
    model, (X, y) = fitted("skewed"), rows("skewed", 4000, 1)
    under = y[:, None] <= model.predict_quantiles(X.assign(x=np.nan), SHARES)
    assert under.mean(axis=0) == pytest.approx(SHARES, abs=0.05)


@given(st.integers(0, 999), st.floats(0.05, 0.95), st.sampled_from([0.0, 1.0]))
def test_a_quantile_holds_every_row_whose_deviate_is_under_its_own(seed, share, step):
    rng = np.random.default_rng(seed)
    y = np.minimum(rng.poisson(3, 60) + (1 - step) * rng.random(60), 7)
    deviates = np.r_[-FARTHEST, ndtri([0.1, 0.5, 0.9]), FARTHEST]
    values = rng.uniform(-1, 8, (60, 1)) + rng.uniform(0.5, 2, (60, 1)) * deviates
    distributions = Distributions(values, np.tile(deviates, (60, 1)))
    calibrator = QuantileCalibrator(np.empty(0), TargetValues(step, 0.0, 0.0, 7.0))
    scores = calibrator.score(y, distributions)
    threshold = Ranks([np.sort(scores)], np.sort(scores)).deviate_at(np.array([share]))
    quantile = calibrator.quantiles(distributions, threshold)[:, 0]
    assert (y <= quantile + 1e-9)[scores < threshold - 1e-9].all()
    assert (y >= quantile - 1e-9)[scores > threshold + 1e-9].all()
    assert np.mean(scores <= threshold) == pytest.approx(share, abs=2 / 60)


@given(st.integers(0, 999), st.integers(5, 40))
def test_the_widest_of_several_tests_counts_both_ways(seed, count):
    rng, shares = np.random.default_rng(seed), np.linspace(0.01, 0.99, 50)
    common, harder = np.sort(rng.normal(size=500)), np.sort(rng.normal(0.3, 2, count))
    ranks = Ranks([common, harder], common)
    deviates, own = ranks.deviate_at(shares), Ranks([common], common).deviate_at(shares)
    assert (np.diff(deviates) >= 0).all()
    assert ((deviates - own) * (shares - 0.5) >= 0).all()
    assert ((ranks.share_under(deviates) - shares) * (shares - 0.5) > -1e-9).all()


def test_a_saved_model_gives_the_same_answers(tmp_path):
    model, X = fitted("some zeros"), rows("some zeros", 50, 1)[0]
    model.save(tmp_path / "m.tube")
    loaded = tubeloss.load(tmp_path / "m.tube")
    assert np.array_equal(loaded.predict_quantiles(X, SHARES), model.predict_quantiles(X, SHARES))
    assert loaded.predict_total(X).equals(model.predict_total(X))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["table", "dated-2", "kernel"])
def test_released_models_answer_the_new_questions(name):
    X = pd.read_csv(ROOT / f"tests/released/{name}.csv")
    model = tubeloss.load(ROOT / f"tests/released/{name}.tube")
    low, high = model.predict_quantiles(X, [0.2, 0.8]).T
    assert model.predict_probability(X, above=low, below=high) == pytest.approx(0.6, abs=0.1)
    (total,) = model.predict_total(X).itertuples()
    assert total.lower < total.prediction < total.upper < model.predict_interval(X)[:, 1].sum()
    lines = model.explain(X[:2])
    assert lines["prediction"].groupby(level=0).sum().tolist() == pytest.approx(
        model.predict(X[:2])
    )


def test_mistakes_are_named(house_model, new_houses):
    X = new_houses[0][:3]
    for ask, message in [
        (lambda: house_model.predict_quantiles(X, [10, 90]), "between 0 and 1"),
        (lambda: house_model.predict_quantiles(X, [0.0001]), "needs at least 9999 rows"),
        (lambda: house_model.predict_probability(X), "above=15"),
        (lambda: house_model.predict_probability(X, above=[1, 2]), "each of the 3 rows"),
        (lambda: house_model.predict_probability(X, below=[1, None, 3]), "blank in rows 1"),
        (lambda: house_model.predict_probability(X, above="price"), "must be a number"),
    ]:
        with pytest.raises(ValueError, match=message):
            ask()
    assert house_model.predict_quantiles(X[:0], [0.9, 0.1]).shape == (0, 2)
    assert (np.diff(house_model.predict_quantiles(X, [0.9, 0.1])) < 0).all()
