"""One-sided bounds, groups, short slices, and rows that miss together."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.special import ndtri
from sklearn.metrics import mean_pinball_loss

from tubeloss import Evaluation, TubeRegressor, metrics, plot, report
from tubeloss.evaluation import coverage_range

BOUND = ndtri(0.95)


def judged(X, errors, **settings):
    """Evaluate the 90% intervals that are right for standard normal errors."""
    rows = pd.DataFrame({"actual": errors, "prediction": 0.0, "lower": -BOUND, "upper": BOUND})
    return Evaluation(rows, pd.DataFrame(X), 0.9, {}, **settings)


def covering(coverage, rng):
    return rng.normal(size=len(coverage)) * BOUND / ndtri((1 + coverage) / 2)


def flights(rows, rng):
    return pd.DataFrame(
        {
            "carrier": np.char.add("c", rng.integers(0, 30, rows).astype(str)),
            "gate": rng.integers(0, 40, rows),
            "wind": np.where(rng.random(rows) < 0.05, np.nan, rng.normal(size=rows)),
            "date": pd.Timestamp("2024", tz="Asia/Tokyo")
            + pd.to_timedelta(rng.integers(0, 100, rows), "D"),
        }
    )


def named(result):
    return result.short_slices[["column", "label"]].agg(" ".join, axis=1).to_numpy().tolist()


@pytest.mark.parametrize(
    ("weak", "start", "end"),
    [
        ("carrier == 'c29'", "carrier c29", ""),
        ("gate == 17", "gate 17", "17"),
        ("wind != wind", "wind (missing)", ""),
        ("wind > 1.9", "wind 1.", ""),
        ("date >= '2024-04-04 00:00+09:00'", "date 2024-04-0", "to 2024-04-09"),
    ],
)
def test_a_short_slice_is_named_behind_an_average_that_holds(weak, start, end):
    rng = np.random.default_rng(0)
    X = flights(20_000, rng)
    result = judged(X, covering(np.where(X.eval(weak), 0.78, 0.905), rng))
    assert (result.verdict, result.overall_verdict) == ("short", "holds")
    [name] = named(result)
    assert (name.startswith(start), name.endswith(end)) == (True, True)
    assert name in result.verdict_in_words
    assert result.features_to_show(1) == [start.split()[0]]
    drawn = result.with_short_slices(start.split()[0])
    assert drawn.loc[name.partition(" ")[2], "is_short"]


def test_slices_that_are_a_little_off_raise_no_alarm_on_many_rows():
    rng = np.random.default_rng(0)
    X = flights(100_000, rng)
    result = judged(X, covering(np.where(X["gate"] < 20, 0.88, 0.92), rng))
    assert result.verdict == "holds"
    assert not result.by(X["gate"])["is_short"].any()


def test_the_tolerance_applies_overall_and_to_slices():
    rng = np.random.default_rng(0)
    X = flights(30_000, rng)
    errors = covering(np.where(X["carrier"] == "c3", 0.8, 0.888), rng)
    results = [judged(X, errors, tolerance=each) for each in (0, 0.02, 0.1)]
    assert [each.overall_verdict for each in results] == ["short", "holds", "holds"]
    assert [each.verdict for each in results] == ["short", "short", "holds"]
    assert named(results[0]) == ["carrier c3"]


def test_unused_columns_are_searched_unless_they_tell_the_outcome():
    rng = np.random.default_rng(0)
    X = flights(10_000, rng)
    y = covering(np.where(X["carrier"] == "c3", 0.6, 0.91), rng)
    distance = rng.uniform(0, 100, len(y))
    telling = {
        "copy": y + rng.normal(size=len(y)),
        "size": np.abs(y),
        "late": np.where(y > 2, "yes", "no"),
        "reason": np.where(y > 1.5, rng.normal(size=len(y)), np.nan),
        "was_missed": np.abs(y) > BOUND,
        "air_time": distance + y,
    }
    result = judged({"distance": distance}, y, unused=X.assign(**telling))
    assert (named(result), result.giveaways) == (["carrier c3"], list(telling))


def test_drift_along_an_unused_date_is_no_giveaway():
    rng = np.random.default_rng(0)
    X = flights(5000, rng)
    y = rng.normal(size=len(X)) + 2 * (X["date"].dt.month > 2)
    result = judged({}, y, unused=X.assign(month=X["date"].dt.month))
    assert (result.giveaways, set(result.short_slices["column"])) == ([], {"date", "month"})


def test_a_table_sorted_by_its_target_or_by_a_label_keeps_the_exact_range():
    rng = np.random.default_rng(0)
    region = np.repeat(list("abcd"), 1000)
    errors = covering(np.where(region < "c", 0.7, 0.9), rng)
    for order in (np.arange(4000), np.argsort(errors)):
        result = judged({"region": region[order]}, errors[order])
        assert result.coverage_range == coverage_range(result.is_covered.sum(), 4000)
        assert sorted(named(result)) == ["region a", "region b"]


@pytest.mark.parametrize("kind", ["dates", "text", "numbers", "order", "entity", "by", "unused"])
def test_the_range_allows_for_rows_that_miss_together(kind):
    rng, results = np.random.default_rng(0), []
    for _ in range(25):
        cluster = rng.integers(0, 40, 3000)
        cluster = np.sort(cluster) if kind == "order" else cluster
        errors = (rng.normal(size=40)[cluster] + rng.normal(size=3000)) / np.sqrt(2)
        days = pd.Timestamp("2024") + pd.to_timedelta(cluster, "D")
        X, settings = {
            "dates": ({"t": days + pd.to_timedelta(rng.integers(0, 86_400, 3000), "s")}, {}),
            "text": ({"t": days.astype(str)}, {}),
            "numbers": ({"Month": days.month, "sale_day": days.day}, {}),
            "order": ({}, {}),
            "entity": ({"id": cluster}, {"entity": "id"}),
            "by": ({}, {"groups": pd.Series(cluster, name="batch")}),
            "unused": ({}, {"unused": pd.DataFrame({"batch": cluster})}),
        }[kind]
        results.append(judged(X, errors, **settings))
    low, high = np.transpose([result.coverage_range for result in results])
    assert ((low < 0.9) & (high > 0.9)).sum() >= 22
    assert np.mean(high - low) < 0.12
    # A batch with a shock is a short group; a day or an entity with one had bad luck.
    assert kind in ("by", "unused") or sum(result.verdict == "short" for result in results) <= 2


def test_a_column_that_is_named_by_a_number():
    result = judged({"1": ["a", "b"] * 5}, np.zeros(10))
    assert list(result.by_feature(1).index) == ["a", "b"]


def test_independent_rows_keep_the_exact_range():
    rng = np.random.default_rng(0)
    results = [judged(flights(1000, rng), rng.normal(size=1000)) for _ in range(30)]
    assert np.mean([result.effective_rows for result in results]) > 950
    assert not any(len(result.short_slices) for result in results)


def test_a_carrier_stands_out_in_a_stormy_week_but_not_for_one_day_of_its_own():
    rng = np.random.default_rng(0)
    X, day = flights(30_000, rng), rng.integers(0, 7, 30_000)
    X["date"] = pd.Timestamp("2024") + pd.to_timedelta(day, "D")
    errors = np.array([-0.3, 0.2, 1, -0.6, 0, 0.4, -0.8])[day] + 0.8 * rng.normal(size=len(X))
    errors *= np.where(X["carrier"] == "c3", 1.4, 1)
    errors += 9 * ((X["carrier"] == "c4") & (day == 4))
    result = judged(X, errors)
    assert (named(result), result.clustered_by) == (["carrier c3"], ["date"])
    assert result.by(X["carrier"]).query("is_short").index.tolist() == ["c3"]
    assert result.with_short_slices("carrier").loc["c3", "is_short"]


CELLS = [
    st.floats(),
    st.booleans() | st.none(),
    st.sampled_from(["a", "2024-01-01", None, (1, 2)]),
    st.timedeltas(pd.Timedelta(0), pd.Timedelta(days=3)) | st.none(),
    st.dates(pd.Timestamp("2020").date(), pd.Timestamp("2021").date()) | st.none(),
]


@given(st.one_of([st.lists(cell, min_size=1, max_size=12) for cell in CELLS]), st.integers(1, 80))
def test_any_column_gives_valid_json(values, rows):
    cells = pd.Series((values * rows)[:rows])
    errors = 3 * np.random.default_rng(rows).normal(size=rows)
    result = judged({"day": cells}, errors, unused=cells.to_frame("other"))
    figures = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert figures["coverage_range"][0] <= figures["coverage"] <= figures["coverage_range"][1]
    assert result.by_feature("other")["rows"].sum() == rows


@pytest.mark.parametrize(("side", "tail"), [("upper", 0.95), ("lower", 0.05)])
def test_one_side_is_judged_by_itself(side, tail, house_model, new_houses, tmp_path):
    X, y = new_houses
    result, frame = house_model.evaluate(X, y, 0.95, side), house_model.predict_frame(X, 0.95, side)
    sign, figures = np.sign(tail - 0.5), json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert result.coverage == (sign * (frame[side] - y) >= 0).mean() == result.curve[0.95]
    assert result.curve[0.6] == metrics.coverage(y, *house_model.predict_interval(X, 0.6, side).T)
    assert figures["missed_below" if side == "upper" else "missed_above"] == 0
    assert result.mean_width == pytest.approx(sign * (frame[side] - frame["prediction"]).mean())
    pinball = mean_pinball_loss(y, frame[side], alpha=tail)
    assert result.interval_score == pytest.approx(pinball / 0.05)
    assert metrics.interval_scorer(0.95, side)(house_model, X, y) == -result.interval_score
    assert np.isfinite(result.width_drivers).all()
    report.write_evaluation(result, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert f"95% {side} bounds held" in page
    assert "inf<" not in page


def test_groups_by_a_name_or_by_labels(house_model, new_houses):
    X, y = new_houses
    agent = np.resize(["Ann", "Bo", None], len(X))
    y = y + 300 * (agent == "Bo")
    by_name = house_model.evaluate(X.assign(agent=agent, price=y), y, by="agent").to_dict()
    by_labels = house_model.evaluate(X, y, by=list(agent)).to_dict()
    groups = by_name["coverage_by_group"]
    assert (groups, list(groups)) == (by_labels["coverage_by_group"], ["Ann", "Bo", "(missing)"])
    assert groups["Bo"]["missed_above"] == pytest.approx(1 - groups["Bo"]["coverage"])
    assert [(each["column"], each["label"]) for each in by_name["short_slices"]] == [
        ("agent", "Bo")
    ]
    for by, count in [("area", 5), ("rooms", 6), (X["area"] > 99, 2)]:
        assert len(house_model.evaluate(X, y, by=by).to_dict()["coverage_by_group"]) == count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "city"}, "not among the columns area"),
        ({"by": ["town", "rooms"]}, "each of the 1000 rows"),
        ({"by": "price"}, "by is the target"),
        ({"tolerance": 2}, "such as 0.02"),
        ({"side": "top"}, "side must be one of"),
    ],
)
def test_bad_arguments(house_model, new_houses, arguments, message):
    with pytest.raises(ValueError, match=message):
        house_model.evaluate(pd.concat(new_houses, axis=1), new_houses[1], **arguments)


def test_the_shell_names_a_slice_of_a_column_that_the_model_does_not_use(run, new_houses):
    X, y = new_houses
    is_weak = X.index % 25 == 0
    X.assign(
        price=y + 300 * is_weak, Agent=np.where(is_weak, "<b>", "Ann"), note=["1", "x"] * 500
    ).to_csv("agents.csv", index=False)
    command = "evaluate m.tube agents.csv --side upper --fail-if-short"
    output = run(f"{command} --by agent --tolerance 0.05 --report page.html", code=3).out
    assert all(text in output for text in ["By Agent", "<b> (short)", "short for Agent <b> ("])
    assert "Agent: &lt;b&gt;" in Path("page.html").read_text("utf-8")
    assert json.loads(run(f"{command} --json", code=3).out)["short_slices"][0]["rows"] == 40
    assert "is the target" in run(f"{command} --by price", code=1).err


def test_the_shell_groups_rows_for_a_model_without_column_names(run, houses, new_houses):
    columns = ["area", "rooms"]
    TubeRegressor(preset="fast", random_state=0).fit(houses[0][columns].to_numpy(), houses[1]).save(
        "plain.tube"
    )
    new_houses[0][columns].assign(price=new_houses[1]).to_csv("plain.csv", index=False)
    groups = json.loads(run("evaluate plain.tube plain.csv --by rooms --json").out)
    assert (groups["by"], list(groups["coverage_by_group"])) == ("rooms", list("123456"))


@pytest.mark.parametrize(
    ("columns", "labels"),
    [
        (["hi-95"], ["95% upper bound"]),
        (["lo-97.5"], ["97.5% lower bound"]),
        (["q-2.5", "q-50", "q-97.5"], ["2.5% to 97.5%", "50% quantile"]),
        (["lo-95", "hi-95", "lo-80", "hi-80"], ["80% interval", "95% interval"]),
    ],
)
def test_the_fan_draws_whatever_bounds_there_are(columns, labels):
    history = pd.DataFrame({"ds": range(9), "y": 1.0})
    bounds = {f"tube-{name}": float(place) for place, name in enumerate(columns)}
    forecast = pd.DataFrame({"ds": [9, 10], "tube": 1.0, **bounds})
    legend = plot.forecast_fan(history, forecast, ax=Figure().subplots()).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["history", "forecast", *labels]
