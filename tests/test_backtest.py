"""What a backtest says of given forecasts. No model is fitted."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from tests.helpers import long_table
from tubeloss import plot
from tubeloss.report.series import series_sections
from tubeloss.series.backtest import Judging, backtest_evaluation
from tubeloss.series.columns import Columns
from tubeloss.series.table import SeriesTable


def backtest_of(df, h, windows, point=100.0, half=1.645, future=(), static=(), **settings):
    """Judge a constant forecast over the last windows of daily series."""
    columns = Columns("unique_id", "ds", "y", list(future), list(static), None, None, None)
    table, start = SeriesTable.read(df, columns), df["ds"].max() - pd.Timedelta(days=h * windows)
    rows = df.loc[df["ds"] > start, ["unique_id", "ds", "y"]].reset_index(drop=True)
    rows["cutoff"] = start + pd.to_timedelta(((rows["ds"] - start).dt.days - 1) // h * h, "D")
    rows["tube"] = point
    for level, width in [(50, 0.41 * half), (90, half)]:
        rows[f"tube-lo-{level}"], rows[f"tube-hi-{level}"] = point - width, point + width
    return backtest_evaluation(rows, table, Judging(0.9, "both", None, 0), **settings), table


def test_errors_beside_the_seasonal_naive():
    df = long_table([3.0 * np.arange(40)])
    result, _ = backtest_of(df, 10, 1, point=90)
    assert (result.mae, result.bias) == (13.5, -13.5)
    # Steps 1 to 7 look a week back, and the others two weeks.
    assert result.by_step()["naive_bias"].tolist() == [-21] * 7 + [-42] * 3
    assert result.to_dict()["mae_ratio"] == pytest.approx(13.5 / 27.3)
    assert backtest_of(df, 10, 1, season_length=1)[0].naive_mae == 16.5
    assert backtest_of(df, 10, 1, season_length=50)[0].naive_mae == 16.5
    assert backtest_of(df.assign(y=4.0), 10, 1)[0].mae_ratio is None


@pytest.mark.filterwarnings("ignore:.*treated as gaps")
def test_gaps_move_neither_the_steps_nor_the_season():
    result, _ = backtest_of(long_table([3.0 * np.arange(40)]).drop([29, 37]), 4, 1)
    assert result.by_step()["naive_mae"].to_dict() == {1: 42, 3: 21, 4: 21}


def test_coverage_by_step_feature_and_holiday():
    df = long_table(np.full((2, 30), 100.0)).assign(price=np.tile([0, 2.49, 2.49], 20))
    df["region"] = df["unique_id"].map({"s0": "north", "s1": "south"})
    df["y"] += 9 * ((df["price"] == 0) & (df["region"] == "south"))
    result, _ = backtest_of(
        df,
        3,
        4,
        future=["price"],
        static=["region"],
        holidays={"ds": ["2020-01-20"], "holiday": ["Fair"]},
    )
    assert result.features_to_show(0) == ["steps ahead", "holiday", "price", "region"]
    figures = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    parts = {"step": figures["coverage_by_step"], **figures["coverage_by_feature"]}
    coverage = {n: {k: round(v["coverage"], 2) for k, v in p.items()} for n, p in parts.items()}
    assert coverage == {
        "step": {"1": 0.5, "2": 1, "3": 1},
        "holiday": {"no": 0.82, "yes": 1},
        "price": {"0": 0.5, "2.49": 1},
        "region": {"north": 1, "south": 0.67},
    }


@pytest.mark.parametrize(("shared", "widest"), [(0, 0.06), (0.95, 0.35)])
def test_the_range_allows_for_series_that_miss_together(shared, widest):
    rng, ranges = np.random.default_rng(0), []
    for _ in range(20):
        noise = shared * rng.normal(size=30) + (1 - shared**2) ** 0.5 * rng.normal(size=(40, 30))
        ranges.append(backtest_of(long_table(100 + noise), 7, 3)[0].coverage_range)
    low, high = np.transpose(ranges)
    assert ((low < 0.9) & (high > 0.9)).sum() >= 18
    assert np.mean(high - low) < widest


def test_shared_misses_do_not_blur_a_single_series():
    y = 100 + np.tile(np.random.default_rng(0).normal(size=70), (30, 1))
    y[4, ::2] += 9
    assert backtest_of(long_table(y), 2, 30)[0].by_series().query("is_short").index.tolist() == [
        "s04"
    ]


def test_the_largest_and_worst_series_and_their_past_forecasts():
    y = np.array([99, 140, 100.5, 120, 130])[:, None] + np.arange(30) % 2 * [
        [0.01],
        [50],
        [5],
        [9],
        [9],
    ]
    result, table = backtest_of(long_table(y), 3, 2)
    names = {"id_col": "unique_id", "time_col": "ds", "target_col": "y"}
    forecast = table.history().groupby("unique_id").tail(2).assign(tube=100)
    largest, worst = series_sections(
        SimpleNamespace(history_=table.history(), **names), forecast, result
    )
    assert largest.table.index.tolist() == ["s1", "s4", "s3", "s2", "s0"]
    assert worst.table.index.tolist() == ["s0", "s4", "s3", "s1", "s2"]
    assert [picture.title for picture in worst.pictures] == [
        "Forecast for s0",
        "Past forecasts for s0",
    ]
    actual, *windows, missed = plot.past_forecasts(result, "s2", Figure().subplots()).lines
    assert actual.get_ydata().tolist() == y[2, -6:].tolist()
    assert (len(windows), missed.get_ydata().tolist()) == (2, [105.5] * 3)
    with pytest.raises(ValueError, match="one of the backtest's ids: 's0'"):
        plot.past_forecasts(result)
