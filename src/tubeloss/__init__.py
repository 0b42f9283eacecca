"""Calibrated prediction intervals with the Tube loss."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tubeloss import metrics
    from tubeloss.estimators.forecaster import TubeForecaster
    from tubeloss.estimators.kernel import KernelTubeRegressor
    from tubeloss.estimators.neural import NeuralTubeRegressor
    from tubeloss.estimators.regressor import TubeRegressor
    from tubeloss.estimators.text_pair import TextPairTubeRegressor
    from tubeloss.evaluation import Evaluation
    from tubeloss.files.models import load
    from tubeloss.maths.loss import tube_gradient, tube_loss
    from tubeloss.maths.shift import choose_r
    from tubeloss.parts.calibration import Calibration, calibrate

__version__ = "0.2.0"
__all__ = [
    "Calibration",
    "Evaluation",
    "KernelTubeRegressor",
    "NeuralTubeRegressor",
    "TextPairTubeRegressor",
    "TubeForecaster",
    "TubeRegressor",
    "calibrate",
    "choose_r",
    "load",
    "metrics",
    "tube_gradient",
    "tube_loss",
]

# Imported on first use, so that `tubeloss --help` starts at once.
_HOMES = {
    "Calibration": "parts.calibration",
    "Evaluation": "evaluation",
    "KernelTubeRegressor": "estimators.kernel",
    "NeuralTubeRegressor": "estimators.neural",
    "TextPairTubeRegressor": "estimators.text_pair",
    "TubeForecaster": "estimators.forecaster",
    "TubeRegressor": "estimators.regressor",
    "calibrate": "parts.calibration",
    "choose_r": "maths.shift",
    "load": "files.models",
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
