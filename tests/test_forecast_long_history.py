"""Setting old points aside must change neither the forecasts nor the history."""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tubeloss
from tests.helpers import long_table
from tubeloss import TubeForecaster
from tubeloss.series import state
from tubeloss.series.archive import Archive, with_archive
from tubeloss.series.table import Columns, SeriesTable

pytestmark = pytest.mark.filterwarnings("ignore::tubeloss.series.warnings.ForecastWarning")


def fast(h):
    return TubeForecaster(h, preset="fast", n_jobs=1, random_state=0)


def test_old_points_still_count_and_stay_in_the_history(tmp_path):
    rng, days = np.random.default_rng(0), np.arange(1500)
    y = rng.poisson(rng.gamma(4, 5, 364)[days % 364], (3, 1500)) * 1.0
    y[0, 10], y[0, 700:720] = -2.5, np.nan
    y[2] *= rng.random(1500) < 0.05
    table = long_table(y)
    is_new = table["ds"] > table["ds"].unique()[1349]
    model = fast(5).fit(table[~is_new])
    for _, rows in table[is_new].groupby(table["ds"].dt.to_period("M")):
        model.update(rows)
    assert model.fitted_.table.panel.lengths[:2].max() < 600
    assert np.array_equal(model.history_["y"], y.ravel(), equal_nan=True)

    reading_all = copy(model)
    reading_all.fitted_ = replace(model.fitted_, table=model.fitted_.table.whole())
    forecast = model.predict()
    pd.testing.assert_frame_equal(forecast, reading_all.predict(), rtol=0.01, atol=0.01)
    model.save(tmp_path / "m.tube")
    loaded = tubeloss.load(tmp_path / "m.tube")
    assert loaded.predict().equals(forecast)
    assert loaded.history_.equals(model.history_)


@given(st.lists(st.integers(2, 1399), max_size=8, unique=True), st.integers(0, 9))
def test_an_archive_keeps_every_value_however_the_rows_arrive(cuts, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"unique_id": np.repeat([0, 1], 1400), "ds": np.tile(range(1400), 2)})
    rows = rows.assign(y=rng.normal(size=2800))[(rows["ds"] < 2) | (rng.random(2800) < 0.8)]
    rows = rows[(rows["unique_id"] == 0) | (rows["ds"] > 500)]
    columns = Columns("unique_id", "ds", "y", [], [], 1, None, "gap")
    first, *later = (part for _, part in rows.groupby(np.searchsorted(sorted(cuts), rows["ds"])))
    table = with_archive(SeriesTable.read(first, columns), 100)
    for part in later:
        table = with_archive(
            table._with_rows(part, pd.Index(part["ds"]), part["y"].to_numpy()), 100
        )
    assert table.whole().history().equals(SeriesTable.read(rows, columns).history())
    old = rows[rows["ds"] < table.panel.first_ticks[rows["unique_id"]]]
    archive = Archive.of(table)
    assert np.array_equal(archive.values(*old[["unique_id", "ds"]].to_numpy().T), old["y"])
    assert np.array_equal(archive.extremes.lowest, old.groupby("unique_id")["y"].min())


def test_a_sample_of_many_series_adapts_the_calibration_as_all_do(monkeypatch):
    y = np.random.default_rng(0).normal(size=(900, 26))
    y[:, 20:] *= 2
    table = long_table(y)
    is_new = table["ds"] > table["ds"].unique()[19]
    model = fast(1).fit(table[~is_new])
    of_all = copy(model).update(table[is_new]).fitted_.calibrator.stretch
    monkeypatch.setattr(state, "_SCORED_SERIES", 300)
    of_sample = model.update(table[is_new]).fitted_.calibrator.stretch
    assert of_all > 0.1
    assert 0 < abs(of_sample - of_all) < 0.05
