import pytest

from tests.helpers import (
    check_forecaster_round_trip,
    check_released_forecaster,
    long_table,
    seasonal_panel,
)
from tubeloss import TubeForecaster


@pytest.mark.parametrize("model", ["lstm", "gru", "tcn"])
def test_fit_update_save_and_load(model, tmp_path):
    check_forecaster_round_trip(model, tmp_path)


@pytest.mark.filterwarnings("ignore:The history is too short")
def test_short_series_and_the_seed():
    df = long_table(seasonal_panel(1, 60))
    first, second = (TubeForecaster(6, "lstm", random_state=0).fit(df).predict() for _ in range(2))
    assert first.equals(second)
    assert (first["tube-hi-95"] - first["tube-lo-95"]).between(2, 12).all()


def test_released_file_is_refitted():
    check_released_forecaster("lstm")
