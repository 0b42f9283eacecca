"""Columns in the types and spellings that data frames give them."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.helpers import measure
from tubeloss import TubeRegressor


def fast(**params):
    return TubeRegressor(preset="fast", random_state=0, **params)


def test_labels_match_whatever_their_case_and_spaces(house_model, houses):
    X = houses[0][:30]
    assert house_model.predict_frame(X.assign(town=" " + X["town"].str.upper())).equals(
        house_model.predict_frame(X)
    )
    mixed = houses[0].assign(
        town=houses[0]["town"].mask(houses[0].index % 7 == 0, houses[0]["town"].str.lower())
    )
    model = fast().fit(mixed, houses[1], calibrate_by="town")
    assert (
        sorted(model.summary_.columns[2].levels)
        == sorted(model.summary_.groups)
        == ["Bern", "Cork", "Århus"]
    )


def test_decimals_beside_plain_numbers_are_numbers():
    amounts = [Decimal(i) / 7 if i % 5 else 0 for i in range(200)]
    model = fast().fit(pd.DataFrame({"amount": amounts}), np.array(amounts, float))
    assert model.summary_.columns[0].kind == "number"


def test_a_bare_number_is_no_duration():
    X = pd.DataFrame({"wait": pd.to_timedelta(np.arange(100), "min")})
    model = fast().fit(X, np.arange(100.0))
    for cells in ([5, 6], [datetime.timedelta(minutes=5), 6], ["5 min", "6"]):
        with pytest.raises(ValueError, match=r"'wait' must hold durations.*1 \(6\)"):
            model.predict(pd.DataFrame({"wait": cells}))


@pytest.mark.parametrize("kind", ["arrow", "offset", "text", "named"])
def test_local_times_without_their_zone_mean_the_same(kind):
    local = pd.Series(pd.date_range("2024-01-01", periods=400, freq="7h"))
    zone = (
        "Asia/Tokyo"
        if kind in ("arrow", "named")
        else datetime.timezone(datetime.timedelta(hours=-5))
    )
    zoned = local.dt.tz_localize(zone)
    zoned = {
        "arrow": lambda: zoned.astype(pd.ArrowDtype(pa.timestamp("us", zone))),
        "text": lambda: zoned.astype(str),
    }.get(kind, lambda: zoned)()
    model = fast().fit(zoned.to_frame("at"), local.dt.hour + np.sin(np.arange(400)), time_col=None)
    assert np.array_equal(model.predict(local.to_frame("at")), model.predict(zoned.to_frame("at")))


def test_lazy_frames_and_unusual_arrow_types(houses):
    X, y = houses
    expected = fast().fit(X, y).predict(X)
    lazy = pl.from_pandas(X).lazy()
    assert np.array_equal(
        fast().fit(lazy, y).predict_frame(lazy, flag_far=True)["prediction"], expected
    )
    for cells in (
        pa.array(X["town"].tolist(), pa.string_view()),
        pa.array([[town] for town in X["town"]]),
    ):
        table = X.assign(town=pd.arrays.ArrowExtensionArray(cells))
        assert np.array_equal(fast(calibration="cross").fit(table, y).predict(table), expected)
        assert fast(calibration="split").fit(table, y).evaluate(table, y).coverage > 0.8


@pytest.mark.parametrize(("shops", "rows_each"), [(30, 12), (240, 5), (110, 30), (300, 12)])
def test_a_signal_in_many_labels_is_learned_and_does_not_leak(shops, rows_each):
    results = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        shop = np.r_[np.repeat(np.arange(shops), rows_each), rng.integers(shops, size=3000)]
        X, y = (
            pd.DataFrame({"shop": shop.astype(str)}),
            2 * rng.normal(size=shops)[shop] + rng.normal(size=len(shop)),
        )
        results.append(
            measure(
                TubeRegressor(random_state=seed).fit(X[:-3000], y[:-3000]), X[-3000:], y[-3000:]
            )
        )
    covered, width = np.mean(results, axis=0)
    assert covered > 0.887
    assert width < 1.08 * 3.29 * np.sqrt(1 + 1 / rows_each)
