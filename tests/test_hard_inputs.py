"""Inputs that break interval libraries. Every table estimator must pass these."""

import datetime
import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from threadpoolctl import threadpool_info

import tubeloss
from tests.helpers import NEW, draw, measure
from tubeloss import metrics
from tubeloss.data.schema import UnseenCategoryWarning, UnusedColumnWarning
from tubeloss.tables import samples


def test_units_of_the_target_do_not_matter(make):
    X, y = draw(500)
    covered, width = measure(make(limits=None).fit(X, y), *NEW)
    for factor, shift in [(1e-9, 0), (1e9, 0), (1, 1e9)]:
        model = make(limits=None).fit(X, y * factor + shift)
        moved = measure(model, NEW[0], NEW[1] * factor + shift)
        assert moved == pytest.approx((covered, width * factor), rel=0.02, abs=0)


@pytest.mark.parametrize(
    ("noise", "shortest"),
    [
        (lambda rng, n: rng.standard_t(2, n), 5.84),
        (lambda rng, n: rng.lognormal(size=n), 3.575),
        (lambda rng, n: -rng.chisquare(3, n), 6.247),
    ],
    ids=["heavy", "right", "left"],
)
def test_heavy_tails_and_skew(make, noise, shortest):
    covered, width = measure(make().fit(*draw(4000, noise)), *draw(6000, noise, seed=1))
    assert 0.88 < covered < 0.925
    assert width < 1.15 * shortest


def test_mostly_zero_targets(make):
    def claims(n, seed):
        rng = np.random.default_rng(seed)
        X = rng.random((n, 3))
        return X, (rng.random(n) < 0.2) * rng.gamma(2, 100 + 200 * X[:, 0])

    model = make().fit(*claims(3000, 0))
    X, y = claims(6000, 1)
    covered, width = measure(model, X, y)
    assert 0.88 < covered < 0.93
    assert width < 450
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.15)


def test_integer_targets_get_whole_bounds_that_count_as_inside(make):
    X, y = draw(1500)
    model = make().fit(X, np.round(y / 2))
    lower, upper = model.predict_interval(NEW[0]).T
    assert np.mean(upper == upper.round()) > 0.8
    assert 0.87 < metrics.coverage(np.round(NEW[1] / 2), lower, upper) < 0.93


@pytest.mark.parametrize("value", [0.0, -7.3, 1e9])
def test_constant_target(make, value):
    model = make().fit(draw(60)[0], np.full(60, value))
    assert measure(model, NEW[0][:50], value) == pytest.approx((1, 0), abs=0.02 * (1 + abs(value)))
    assert model.predict(NEW[0][:50]) == pytest.approx(value, rel=0.01, abs=0.01)


@pytest.mark.parametrize("bad", [np.nan, np.inf, "tall", None, pd.NA])
def test_bad_target_is_named_with_its_rows(make, bad):
    X, y = draw(30)
    y = pd.Series(y, index=range(100, 130), name="height", dtype=object)
    y[[104, 111]] = bad
    with pytest.raises(ValueError, match=r"'height'.* 104 .* 111 "):
        make().fit(X, y)


def test_no_rows(make):
    with pytest.raises(ValueError, match=r"'height'.*no rows"):
        make().fit(pd.DataFrame({"a": []}), pd.Series([], name="height"))


def test_too_few_rows_for_the_level(make):
    model = make(calibration="cross").fit(*draw(8))
    with pytest.raises(ValueError, match="at least 9 rows"):
        model.predict_interval(NEW[0])
    assert np.isfinite(model.predict_interval(NEW[0], 0.8)).all()
    with pytest.raises(ValueError, match=r"at least 9 rows.*about 4\d in all"):
        make(calibration="split").fit(*draw(30)).predict_interval(NEW[0])


@pytest.mark.parametrize("level", [90, 0, 1, -0.5, np.nan, "0.9"])
def test_level_in_the_wrong_unit(make, level):
    with pytest.raises(ValueError, match="fraction between 0 and 1"):
        make(confidence_level=level).fit(*draw(30))


def test_far_rows_get_finite_nested_intervals(make):
    X, y = draw(600)
    model = make().fit(X, np.exp(y / 2))
    far = np.concatenate([NEW[0][:50] * size for size in (1, 30, 1e12, 1e300, np.inf, np.nan)])
    with pytest.warns(UnseenCategoryWarning, match="50 of 300 rows"):
        frame = model.predict_frame(far, [0.5, 0.99])
    inner, outer = (
        frame[["lower_50", "upper_50"]].to_numpy(),
        frame[["lower_99", "upper_99"]].to_numpy(),
    )
    assert np.isfinite(frame).all(axis=None)
    assert (np.diff(np.c_[outer[:, 0], inner, outer[:, 1]]) >= 0).all()


def test_every_kind_of_column(make):
    rng, n = np.random.default_rng(0), 6000
    hours = pd.to_timedelta(rng.integers(0, 9000, n), "h")
    start = pd.Timestamp("2021-03-01")
    X = pd.DataFrame(
        {
            "gaps": np.where(rng.random(n) < 0.2, np.nan, rng.random(n)),
            "text": rng.choice(["a", "b", None], n),
            "category": pd.Categorical(rng.choice([10, 20, 30], n)),
            "flag": rng.random(n) < 0.5,
            "maybe": pd.array(rng.choice([True, False, None], n), "boolean"),
            "count": pd.array(rng.choice([1, 2, None], n), "Int64"),
            "zoned": (start + hours).tz_localize("UTC").tz_convert("Europe/Oslo"),
            "iso": (start + hours).astype(str),
            "day": (start + hours).date,
            "month": (start + hours).to_period("M"),
            "clock": [datetime.time(hour) for hour in rng.integers(0, 24, n)],
            "wait": pd.to_timedelta(rng.random(n), "D").where(rng.random(n) < 0.95),
            "constant": 3,
            "empty": np.nan,
            "nothing": None,
            "id": [f"row {i}" for i in range(n)],
        }
    )
    y = 8 * (X["text"] == "a") + 8 * X["flag"] + hours.days / 40 + rng.normal(size=n)
    with pytest.warns(UnusedColumnWarning, match="every row: 'id'\\.$"):
        model = make().fit(X[:3000], y[:3000])
    covered, width = measure(model, X[3000:], y[3000:])
    assert covered == pytest.approx(0.9, abs=0.025)
    assert width < 5.5


def test_more_columns_than_rows(make):
    covered = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(600, 150))
        y = 3 * X[:, 7] + rng.normal(size=600)
        covered.append(measure(make().fit(X[:100], y[:100]), X[100:], y[100:])[0])
    assert np.mean(covered) > 0.88


def test_only_constant_columns(make):
    y = np.random.default_rng(0).normal(size=8000)
    covered, width = measure(make().fit(np.ones((4000, 2)), y[:4000]), np.ones((4000, 2)), y[4000:])
    assert (covered, width) == pytest.approx((0.9, 3.29), rel=0.08)


def test_columns_are_matched_by_name(make):
    X, y = draw(100)
    frame = pd.DataFrame(X, columns=["a, b", "[c]", '{"d": 1}'])
    model = make().fit(frame, y)
    shuffled = frame.iloc[:, ::-1].assign(extra="x")
    assert np.array_equal(model.predict_interval(shuffled), model.predict_interval(frame))
    with pytest.raises(ValueError, match=r"missing: '\[c\]'"):
        model.predict(frame.drop(columns="[c]"))


def test_unseen_labels_get_wider_intervals_and_one_warning(make, houses):
    model, X = make().fit(*houses), houses[0][:5]
    with pytest.warns(UnseenCategoryWarning, match="'town'.*Oslo") as caught:
        unseen = model.predict_frame(X.assign(town=["Oslo", "Rome", "Oslo", "Pisa", "Oslo"]))
    assert [each.filename for each in caught] == [__file__]
    known = model.predict_frame(X)
    assert (unseen["upper"] - unseen["lower"] > 700).all()
    assert (known["upper"] - known["lower"] < 700).all()


@pytest.mark.parametrize("calibration", ["auto", "split"])
def test_sorted_and_repeated_rows(make, calibration):
    X, y = draw(700)
    order = np.repeat(np.argsort(y), 3)
    assert 0.86 < measure(make(calibration=calibration).fit(X[order], y[order]), *NEW)[0] < 0.95


def test_several_rows_per_customer(make):
    X, y = draw(300)
    rng, groups = np.random.default_rng(2), np.repeat(np.arange(300), 6)
    X, y = X[groups] + rng.normal(0, 0.001, (1800, 3)), y[groups] + rng.normal(0, 0.05, 1800)
    model = make().fit(X, y, groups=[f"customer {group}" for group in groups])
    assert 0.86 < measure(model, *NEW)[0] < 0.95


def test_conformalize_refuses_training_rows(make):
    X, y = draw(200)
    model = make().fit(X, y)
    for rows in [(X, y), (X[::-7], y[::-7]), (np.r_[X, NEW[0][:400]], np.r_[y, NEW[1][:400]])]:
        with pytest.raises(ValueError, match="training rows"):
            model.conformalize(*rows)


def test_conformalize_repairs_a_shift(make):
    X, y = draw(200)
    model = make().fit(X, y - y.min())
    X, y = draw(4000, lambda rng, n: rng.normal(3, 4, n), seed=3)
    assert measure(model, X, y)[0] < 0.6
    assert model.conformalize(X[:2000], y[:2000]) is model
    assert measure(model, X[2000:], y[2000:])[0] == pytest.approx(0.9, abs=0.025)


def test_weight_zero_is_a_removed_row_and_units_of_weight_do_not_matter(make):
    X, y = draw(200)
    weight = np.tile([0.0, 1.0, 2.0, 1.0], 50)
    kept = weight > 0
    with_zeros = make().fit(X, np.where(kept, y, -1e6), sample_weight=weight)
    without = make().fit(X[kept], y[kept], sample_weight=1024 * weight[kept])
    assert np.array_equal(with_zeros.predict_interval(NEW[0]), without.predict_interval(NEW[0]))


def test_weights_are_applied_once(make):
    X, y = draw(2000, lambda rng, n: np.arange(n) % 2 * 4.0)
    model = make().fit(X, y, sample_weight=1 + 2 * (np.arange(2000) % 2))
    # Weights of 3 to 1 put the mean at 3; squared, they would put it at 3.6.
    offset = model.predict(NEW[0]) - draw(4000, lambda rng, n: 0, seed=1)[1]
    assert offset.mean() == pytest.approx(3, abs=0.2)


def test_a_few_wild_targets(make):
    X, y = draw(1000)
    wild = y + 10
    wild[:5] *= 1000
    clean, dirty = (make().fit(X, target).predict_frame(NEW[0]) for target in (y + 10, wild))
    assert np.abs(dirty - clean).to_numpy().mean() < 0.08 * (clean["upper"] - clean["lower"]).mean()


def test_one_job_means_one_thread(make, monkeypatch):
    seen, interpolate = set(), np.interp

    def spy(*arguments):
        if len(seen) < 3:
            blas = (pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
            seen.add((threading.get_ident(), max(blas, default=1)))
        return interpolate(*arguments)

    before = threadpool_info()
    monkeypatch.setattr(np, "interp", spy)
    single = make(n_jobs=1).fit(*draw(100))
    monkeypatch.undo()
    assert seen == {(threading.get_ident(), 1)}
    assert [pool for pool in threadpool_info() if pool in before] == before
    assert single.set_params(n_jobs=2).predict_interval(NEW[0]).shape == (4000, 2)


def test_same_seed_and_saved_file_give_the_same_intervals(make, houses, tmp_path):
    first, second = (make().fit(*houses) for _ in range(2))
    second.save(tmp_path / "m.tube")
    expected = first.predict_frame(houses[0])
    assert tubeloss.load(tmp_path / "m.tube").predict_frame(houses[0]).equals(expected)
    assert pickle.loads(pickle.dumps(first)).predict_frame(houses[0]).equals(expected)


def test_many_rows_need_nothing_quadratic(make):
    X, y = draw(60_000)
    tracemalloc.start()
    model = make().fit(X, y)
    covered, width = measure(model, *draw(60_000, seed=1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60_000**2 / 4
    assert (covered, width / 3.29) == pytest.approx((0.9, 1.01), abs=0.02)
    assert model.was_trained_on(X[:500], y[:500])


def costs(n, seed):
    """Nine in ten are zero. The risky fifth of the rows has most of the rest."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(size=n), "risky": rng.random(n) < 0.2})
    chance, size = np.where(X["risky"], 0.35, 0.04), 1000 * np.exp(0.3 * X["age"])
    return X, (rng.random(n) < chance) * size * rng.gamma(2, 0.5, n), chance * size


@pytest.mark.parametrize("sign", [1, -1])
def test_mostly_zero_means_and_bounds_hold_in_each_part(make, sign):
    (X, y, _), (new, truth, mean) = costs(6000, 0), costs(20_000, 1)
    model = make().fit(X, sign * y)
    result = model.predict_frame(new, [0.9, 0.99]) * sign
    for rows in (new["risky"], ~new["risky"], new["age"] > 1):
        assert result["prediction"][rows].mean() == pytest.approx(mean[rows].mean(), rel=0.3)
    assert model.evaluate(new, sign * truth).by(new["risky"])["coverage"].min() > 0.86
    assert model.evaluate(new, sign * truth, 0.99).coverage == pytest.approx(0.99, abs=0.005)
    assert np.abs(result).max(axis=None) < 3 * y.max()
    at_most = (
        sign
        * model.predict_interval(new, 0.9, "upper" if sign == 1 else "lower")[:, int(sign == 1)]
    )
    assert (truth <= at_most)[new["risky"]].mean() > 0.86


@pytest.mark.parametrize("share", [0.03, 0.4, 0.95])
def test_a_target_of_0_or_1(make, share):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3))
    chance = expit(np.log(share / (1 - share)) + X[:, 0])
    y = (rng.random(4000) < chance) * 1.0
    result = make().fit(X[:2000], y[:2000]).predict_frame(X[2000:], [0.9, 0.99])
    ours, constant = (np.abs(p - chance[2000:]).mean() for p in (result["prediction"], y.mean()))
    assert ours < constant / 2
    assert np.isin(result.iloc[:, 1:], [0, 1]).all()


def test_the_mean_follows_a_skew_that_differs_between_parts(make):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=8000), "side": rng.choice([-1, 1], 8000)})
    y = X["x"] + X["side"] * (rng.lognormal(size=8000) - np.exp(0.5))
    errors = make().fit(X, y).predict(X) - X["x"]
    assert errors.groupby(X["side"]).mean().abs().max() < 0.12


@pytest.mark.parametrize("is_labelled", [True, False])
def test_a_small_class_of_large_targets_is_no_typing_error(make, is_labelled):
    rng = np.random.default_rng(0)
    is_large = rng.random(3000) < 0.03
    X = pd.DataFrame(
        {"x": rng.normal(size=3000), "kind": np.where(is_large & is_labelled, "a", "b")}
    )
    y = np.where(is_large, 20, 1) * rng.normal(100, 10, 3000)
    prediction = make().fit(X, y).predict(X)
    for rows in X.groupby("kind").indices.values():
        assert prediction[rows].mean() == pytest.approx(y[rows].mean(), rel=0.1)


@pytest.mark.parametrize("calibration", ["cross", "split"])
def test_a_new_blank_is_covered_and_costs_only_what_its_column_told(make, calibration):
    model = make(calibration=calibration).fit(*draw(3000))
    # Without the first column, the true interval is 7.8 wide; the third tells nothing.
    for column, true_width in [(0, 7.8), (2, 3.29)]:
        with pytest.warns(UnseenCategoryWarning, match="4,000 of 4,000 rows"):
            covered, width = measure(
                model, np.where(np.arange(3) == column, np.nan, NEW[0]), NEW[1]
            )
        assert covered == pytest.approx(0.9, abs=0.035)
        assert width < 1.15 * true_width


@pytest.mark.filterwarnings("ignore:Labels, entities or blanks")
@pytest.mark.parametrize("told_by", ["name", "number", "income"])
def test_new_customers_are_covered_and_known_ones_are_no_wider(make, told_by):
    rng = np.random.default_rng(0)
    who = np.r_[np.repeat(np.arange(400), 6), 400 + np.arange(3000), rng.integers(400, size=1000)]
    ids = {
        "name": rng.permutation(3400).astype(str),
        "number": rng.permutation(3400),
        "income": rng.lognormal(size=3400),
    }
    X = pd.DataFrame({"customer": ids[told_by][who], "x": rng.normal(size=len(who))})
    y = X["x"] + 2 * rng.normal(size=3400)[who] + 0.5 * rng.normal(size=len(who))
    model = make().fit(X[:2400], y[:2400])
    new, known = (
        measure(model, X[rows], y[rows]) for rows in (slice(2400, 5400), slice(5400, None))
    )
    assert new[0] == pytest.approx(0.9, abs=0.04)
    assert new[1] < 1.15 * 6.8
    assert known[0] > 0.86
    assert known[1] < (2.3 if told_by == "name" else 1.1 * new[1])
    assert model.held_out_new_["customer"].mean_width == pytest.approx(new[1], rel=0.15)
    flags = model.predict_frame(X[5395:5405], flag_far=True)["far_outside"]
    assert list(flags) == ["customer"] * 5 + [""] * 5


@pytest.mark.filterwarnings("ignore:Labels, entities or blanks")
@pytest.mark.parametrize("blanks", [10, 30])
def test_a_blank_that_was_rare_is_covered(make, blanks):
    X, y = draw(1000)
    X[:blanks, 0] = np.nan
    blank = np.where(np.arange(3) == 0, np.nan, NEW[0])
    assert measure(make().fit(X, y), blank, NEW[1])[0] == pytest.approx(0.9, abs=0.04)


@pytest.mark.filterwarnings("ignore:Labels, entities or blanks")
def test_people_known_only_by_several_columns_together(make):
    rng = np.random.default_rng(0)
    who = np.r_[np.repeat(np.arange(300), 5), 300 + np.arange(3000)]
    X = pd.DataFrame({"age": rng.integers(20, 70, 3300), "height": rng.integers(150, 200, 3300)})
    X = X.iloc[who].assign(x=rng.normal(size=len(who)))
    y = X["x"] + 2 * rng.normal(size=3300)[who] + 0.5 * rng.normal(size=len(who))
    assert 0.86 < measure(make().fit(X[:1500], y[:1500]), X[1500:], y[1500:])[0] < 0.95


@pytest.mark.filterwarnings("ignore:Labels, entities or blanks")
def test_an_unseen_label_is_not_a_blank(make):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=9000), "customer": rng.zipf(1.2, 9000).astype(str)})
    X["customer"] = X["customer"].mask(is_blank := rng.random(9000) < 0.1)
    y = X["x"] + 5 * is_blank + rng.normal(size=9000)
    is_new = X["customer"].notna() & ~X["customer"].isin(X["customer"][:4000])
    covered, width = measure(
        make(calibration="split").fit(X[:4000], y[:4000]), X[is_new], y[is_new]
    )
    assert covered > 0.86
    assert width < 4.2


def test_near_copies_do_not_flatter_the_calibration(make):
    X, y = draw(700)
    rng, copies = np.random.default_rng(2), np.repeat(np.arange(700), 3)
    X = np.c_[X[copies] + rng.normal(0, 0.002, (2100, 3)), rng.permutation(2100)]
    model = make().fit(X, y[copies] + rng.normal(0, 0.05, 2100))
    assert 0.86 < measure(model, np.c_[NEW[0], rng.integers(2100, size=4000)], NEW[1])[0] < 0.95


@pytest.mark.filterwarnings("ignore:Labels, entities or blanks")
def test_rows_set_aside_steer_nothing_but_the_calibration(make, houses, new_houses, monkeypatch):
    (X, y), chosen, choose = houses, [], samples.set_aside
    monkeypatch.setattr(samples, "set_aside", lambda *a: chosen.append(choose(*a)) or chosen[-1])
    first = make(calibration="split", delta="auto").fit(X, y)
    is_aside = X.index.isin(chosen[0][1])
    changed = X.assign(
        area=X["area"].mask(is_aside, 1e6 * X["area"]),
        rooms=X["rooms"].mask(is_aside),
        town=X["town"].mask(is_aside, "Oslo"),
        listed=X["listed"].mask(is_aside, X["listed"] - pd.Timedelta(days=5000)),
    )
    second = make(calibration="split", delta="auto").fit(changed, y.mask(is_aside, -3 * y))
    assert is_aside.sum() == first.summary_.calibration_rows == 80
    assert repr(second.summary_[:5]) == repr(first.summary_[:5])
    assert np.array_equal(second.predict(new_houses[0]), first.predict(new_houses[0]))
    assert measure(second, *new_houses)[1] > 2 * measure(first, *new_houses)[1]
