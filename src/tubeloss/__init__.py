"""Calibrated prediction intervals with the Tube loss."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tubeloss import metrics
    from tubeloss.calibration.external import Calibration, calibrate
    from tubeloss.calibration.groups import SmallGroupWarning
    from tubeloss.data.schema import UnseenCategoryWarning, UnusedColumnWarning
    from tubeloss.evaluation import Evaluation
    from tubeloss.maths.loss import tube_gradient, tube_loss
    from tubeloss.maths.shift import choose_r
    from tubeloss.series.backtest_result import Backtest
    from tubeloss.series.forecaster import TubeForecaster
    from tubeloss.series.warnings import ForecastWarning
    from tubeloss.storage.models import load
    from tubeloss.storage.old_pickles import load_old_pickle
    from tubeloss.tables.kernel import KernelTubeRegressor
    from tubeloss.tables.neural import NeuralTubeRegressor
    from tubeloss.tables.regressor import TubeRegressor
    from tubeloss.text.pairs import TextWarning
    from tubeloss.text.regressor import TextPairTubeRegressor

__version__ = "0.3.0"
__all__ = [
    "Backtest",
    "Calibration",
    "Evaluation",
    "ForecastWarning",
    "KernelTubeRegressor",
    "NeuralTubeRegressor",
    "SmallGroupWarning",
    "TextPairTubeRegressor",
    "TextWarning",
    "TubeForecaster",
    "TubeRegressor",
    "UnseenCategoryWarning",
    "UnusedColumnWarning",
    "calibrate",
    "choose_r",
    "load",
    "load_old_pickle",
    "metrics",
    "tube_gradient",
    "tube_loss",
]

# Imported on first use, so that `tubeloss --help` starts at once.
_HOMES = {
    "Backtest": "series.backtest_result",
    "Calibration": "calibration.external",
    "Evaluation": "evaluation",
    "KernelTubeRegressor": "tables.kernel",
    "NeuralTubeRegressor": "tables.neural",
    "TextPairTubeRegressor": "text.regressor",
    "TubeForecaster": "series.forecaster",
    "TubeRegressor": "tables.regressor",
    "ForecastWarning": "series.warnings",
    "TextWarning": "text.pairs",
    "SmallGroupWarning": "calibration.groups",
    "UnseenCategoryWarning": "data.schema",
    "UnusedColumnWarning": "data.schema",
    "calibrate": "calibration.external",
    "choose_r": "maths.shift",
    "load": "storage.models",
    "load_old_pickle": "storage.old_pickles",
    "tube_gradient": "maths.loss",
    "tube_loss": "maths.loss",
}
_SUBMODULES = {"distributed", "metrics", "plot", "report", "torch"}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"tubeloss.{name}")
    if name in _HOMES:
        return getattr(import_module(f"tubeloss.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'tubeloss' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
