"""What a route's model is shown of the rows: some columns hidden, and dates made coarser."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tubeloss.calibration.forward import Period, Remoteness
from tubeloss.data.sample import Sample
from tubeloss.data.schema import Schema
from tubeloss.data.support import USUAL
from tubeloss.data.target import Target
from tubeloss.learners.time_effect import TimeEffect
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored


@stored("view")
@dataclass(frozen=True)
class View:
    """The ``hidden`` columns become constant, so that the model cannot learn from them.

    With ``follows_time``, each date becomes the number of its stretch of time, as divided at
    ``stretch_ends``. The trend and season in ``time_effect`` are then taken out of the target
    before learning, and put back into the predictions.
    """

    hidden: Ints = field(default_factory=lambda: np.arange(0))
    period: Period | None = None
    time_effect: TimeEffect | None = None
    follows_time: bool = False
    stretch_ends: Floats = field(default_factory=lambda: np.empty(0))

    def ignoring_time(self) -> "View":
        return replace(self, follows_time=False)

    def with_trend(self) -> "View":
        return replace(self, follows_time=True)

    def at_latest_level(self) -> "View":
        """Drop the trend, which would mistake one step up for a climb that goes on."""
        assert self.time_effect
        flat = replace(self.time_effect, mean=np.zeros_like(self.time_effect.mean))
        return replace(self, time_effect=flat, follows_time=True)

    def shown(self, encoded: Floats) -> Floats:
        if len(self.hidden) == 0:
            return encoded
        X = encoded.copy()
        X[:, self.hidden] = 0
        if self.period and self.follows_time:
            X[:, self.period.place] = np.searchsorted(self.stretch_ends, self.period.times(encoded))
        return X

    def visible_novelty(self, novelty: Ints, schema: Schema) -> Ints:
        """A new label or blank in a hidden column is not new to the model."""
        if len(self.hidden) == 0 or not novelty.any():
            return novelty
        return np.where(np.isin(schema.places, self.hidden), np.int8(USUAL), novelty)

    def of_sample(self, sample: Sample) -> Sample:
        rows, y = replace(sample.rows, X=self.shown(sample.rows.X)), sample.y
        if self.period and self.time_effect and self.follows_time:
            # Odd days, such as storms, are spread over all stretches, so none is blamed for them.
            odd = np.flatnonzero(
                np.isin(self.period.days_after(sample.rows.X), self.time_effect.odd_days)
            )
            rows.X[odd, self.period.place] = np.arange(len(odd)) % (len(self.stretch_ends) + 1)
            scale, shift = self._scale_and_shift(sample.rows.X)
            y = (y - shift) / scale
            rows = replace(rows, y=sample.target.standardise(y))
        return replace(sample, rows=rows, y=y)

    def restored(self, bands: Bands, target: Target, encoded: Floats) -> Bands:
        """Convert bands from the learner's units to the target's, and put the time effect back."""
        bands = bands.moved(target.spread, target.centre)
        return bands.moved(*self._scale_and_shift(encoded)) if self.follows_time else bands

    def remoteness(self, encoded: Floats, bands: Bands) -> Remoteness:
        assert self.period
        assert self.time_effect
        days = self.period.days_after(encoded)
        return Remoteness(days, self.time_effect.doubt(days, bands.mean))

    def _scale_and_shift(self, encoded: Floats) -> tuple[Any, Any]:
        assert self.period
        assert self.time_effect
        return self.time_effect.scale_and_shift(self.period.days_after(encoded))
