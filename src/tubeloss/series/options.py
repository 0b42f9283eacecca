"""What a forecaster's settings ask of its fit."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tubeloss.learners.base import Learned, LossSettings
from tubeloss.series.cases import TrainingCases

TREE_MODELS = ("auto", "chronos")


class ForecastOptions(NamedTuple):
    """``refine`` returns a refiner with its held-out tubes, and the delta that it used."""

    h: int
    season_length: int | None
    holidays: Any
    model: str
    preset: str
    settings: LossSettings
    equal_tails: bool
    refine: Callable[[TrainingCases], tuple[Learned, float]]

    @property
    def is_centred(self) -> bool:
        """Whether the tube is asked for no shift."""
        return self.equal_tails and self.settings.r is None

    @property
    def uses_trees(self) -> bool:
        return self.model in TREE_MODELS and self.preset != "fast"
