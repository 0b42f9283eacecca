"""Calibration for *novel* rows: those with a label or a blank that training never had.

The model keeps some held-out rows. When a novel row first comes, the same columns are made unknown
in them, they are predicted again, and their errors calibrate it. So any combination of columns is
served, at no cost to the fit.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from tubeloss.calibration.calibrator import Calibrator
from tubeloss.data.folds import few_of_each
from tubeloss.data.rows import sample_of
from tubeloss.data.sample import Features
from tubeloss.data.schema import Schema
from tubeloss.data.support import NEW_LABEL, USUAL
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.quantiles import z_value
from tubeloss.storage.records import require, stored

# A thousand rows calibrate 90% to within a point. Wide tables keep fewer, to keep the file small.
_ROWS, _CELLS = (200, 1000), 200_000
# With this many held-out rows that really had a new label, none is simulated.
_ENOUGH_NATURAL = 100
_ROWS_OF_LABELS = 500


@stored("reserve")
@dataclass(frozen=True)
class Reserve:
    """Held-out rows, with the pivot and spread that they got while they were held out.

    ``novelty`` is what was new about each to its fold's model, as `Support.novelty` gives it.
    ``group_ratios`` holds `HeldOutScores.group_ratios`, for scores and then for deviates.
    """

    encoded: Floats
    given: Any
    y: Floats
    pivot: Floats
    spread: Floats
    novelty: Ints
    group_ratios: Floats

    @classmethod
    def of(
        cls, features: Features, y: Floats, bands: Bands, novelty: Ints, group_ratios: Floats
    ) -> "Reserve":
        count = int(np.clip(_CELLS // features.encoded.shape[1], *_ROWS))
        rng = np.random.default_rng(0)
        is_new = novelty.any(axis=1)
        new = sample_of(np.flatnonzero(is_new), max(count // 2, count - int(np.sum(~is_new))), rng)
        index = np.union1d(new, sample_of(np.flatnonzero(~is_new), count - len(new), rng))
        kept = features.take(index)
        return cls(
            kept.encoded,
            kept.given,
            y[index],
            bands.pivot[index],
            bands.spread[index],
            novelty[index],
            group_ratios[:, index],
        )

    def check(self) -> None:
        vectors = self.y, self.pivot, self.spread, *self.group_ratios
        shapes = {
            *(part.shape for part in vectors),
            self.encoded.shape[:-1],
            self.novelty.shape[:-1],
        }
        require(shapes == {(self.y.size,)}, "a set of held-out rows")

    def like(self, pattern: Ints, schema: Schema) -> Ints:
        """Return the rows that best stand for rows with this pattern of novelty."""
        is_label = pattern == NEW_LABEL
        is_within = ~self.novelty[:, pattern == USUAL].any(axis=1)
        rows = (
            np.flatnonzero(is_within)
            if is_within.sum() >= _ENOUGH_NATURAL
            else np.arange(len(self.y))
        )
        if not is_label.any():
            return rows
        natural = rows[self.novelty[rows][:, is_label].all(axis=1)]
        # A user's own model may read a label's text, so made-up labels test it badly.
        if len(natural) >= _ENOUGH_NATURAL / (1 if self.given is None else 3):
            return natural
        # A new label is no likelier to resemble a common label than a rare one.
        codes = self.encoded[rows, schema.places[is_label.argmax()]]
        return rows[few_of_each(np.nan_to_num(codes, nan=-1), _ROWS_OF_LABELS)]

    def as_if_held_out(self, index: Ints, usual: Bands, altered: Bands) -> Bands:
        """Remove the final model's overfit to these rows from their ``altered`` bands.

        ``usual`` and ``altered`` are its bands of the ``index`` rows, without and with novelty. A
        regression tells how much of the overfit is left once they are altered.
        """
        overfit = usual.pivot - self.pivot[index]
        left = np.clip(_slope(overfit, altered.pivot - self.pivot[index]), 0, 1)
        ratio = ((self.spread[index] / usual.spread) ** left)[:, None]
        return altered._replace(
            pivot=altered.pivot - left * overfit,
            below=altered.below * ratio,
            above=altered.above * ratio,
        )


class Allowance(NamedTuple):
    """The shift and extra error that a pattern of novelty causes, in units of spread ** power."""

    power: float
    shift: float
    mean_shift: float
    below: float
    above: float

    @classmethod
    def fit(
        cls,
        reserve: Reserve,
        index: Ints,
        usual_mean: Floats,
        held_out: Bands,
        calibrator: Calibrator,
        level: float,
        may_move: bool,
    ) -> "Allowance":
        """``held_out`` has the bands of the reserve's ``index`` rows, once they are novel."""
        moves = reserve.pivot[index] - held_out.pivot
        sizes, spread = np.log(np.abs(moves) + 0.1 * np.abs(moves).mean() + 1e-300), held_out.spread
        power = float(np.clip(_slope(np.log(spread), sizes), 0, 1))
        unit = spread**power
        low, shift, high = np.quantile(moves / unit, [(1 - level) / 2, 0.5, (1 + level) / 2])
        shift *= may_move
        below, above = np.maximum([shift - low, high - shift], 0) / z_value(level)
        # These errors are measured, so calibration must not stretch them with the bands.
        stretch = max(held_out.stretch(calibrator.threshold(level), level), 1.0)
        mean_shift = float((usual_mean - held_out.mean).sum() / unit.sum()) * may_move
        return cls(power, shift, mean_shift, below / stretch, above / stretch)

    def for_another_label(self, n_labels: float, level: float) -> "Allowance":
        """Widen by Student's t, as a few labels understate how far off the next may be."""
        n = max(n_labels, 2)
        factor = stdtrit(n, (1 + level) / 2) / z_value(level) * np.sqrt((n + 1) / (n - 1))
        return self._replace(below=self.below * factor, above=self.above * factor)

    def further_error(self, widened: Bands) -> Floats:
        """Return the standard deviation that `applied` added to these bands."""
        deviation, outermost = (self.below + self.above) / 2, z_value(widened.levels[-1])
        spread = widened.spread
        for _ in range(5):  # Fixed-point iteration for the spread before widening.
            added = 2 * outermost * deviation * spread**self.power
            spread = spread * widened.spread / np.hypot(spread, added)
        return deviation * spread**self.power

    def applied(self, bands: Bands) -> Bands:
        unit = bands.spread**self.power
        moved = bands._replace(
            pivot=bands.pivot + self.shift * unit, mean=bands.mean + self.mean_shift * unit
        )
        return moved.with_further_error(self.below * unit, self.above * unit)


def _slope(x: Floats, y: Floats) -> float:
    centred = x - x.mean()
    return float(centred @ y / (centred @ centred)) if np.ptp(x) > 1e-9 * np.abs(y).max() else 0.0
