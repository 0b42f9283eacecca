"""Possible futures of all series together: the copula's scores, through each step's quantiles."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from tubeloss.maths.checks import Floats, Ints
from tubeloss.series.copula import Copula
from tubeloss.series.distribution import Distribution
from tubeloss.series.past_errors import Traits
from tubeloss.series.state import ForecastState
from tubeloss.threads import Workers, chunks

_MOST_ROWS = 100_000_000
# Values that one thread holds at a time.
_CHUNK_VALUES = 60_000
_BIAS_CASES = 10_000


class Paths:
    """The forecasts from these origins, each series' last, and ``n_paths`` draws from them."""

    def __init__(
        self,
        state: ForecastState,
        origins: Ints,
        future: Floats,
        limits: Any,
        n_paths: int,
        seed: int,
        workers: Workers,
    ) -> None:
        self._state, self._origins, self._limits, self._workers = state, origins, limits, workers
        self.n_paths, forecasts, traits = n_paths, [], []
        for _, query in state.model.queries(state.table, origins, future):
            forecast = state.model.predict(query, workers)
            forecasts.append(forecast)
            traits.append(Traits.of(query, forecast.scale, forecast.zero_chance))
        self._forecast, panel = Distribution.joined(forecasts), state.table.panel
        self._copula = Copula(
            state.dependence(workers),
            panel.series[origins],
            panel.ticks(origins),
            Traits(*map(np.concatenate, zip(*traits, strict=True))),
            self._bias(),
            n_paths,
            seed,
        )

    def exact(self, shares: list[float], rows: Ints | slice = slice(None)) -> Floats:
        """Return what `predict` gives: the point and these quantiles, (columns, rows, h)."""
        stretch = self._state.calibrator.stretch
        return self._state.columns(self._forecast.take(rows), stretch, shares, self._limits)

    def draws(self, rows: Ints) -> Iterator[Floats]:
        """Yield the values of each of these origins, (paths, h)."""
        size = max(_CHUNK_VALUES // (self.n_paths * self._state.model.h), 1)
        parts = [rows[part] for part in chunks(len(rows), size)]
        for together in chunks(len(parts), self._workers.count):
            for values in self._workers.map(self._draw, parts[together]):
                yield from values.swapaxes(0, 1)

    def frame(self) -> pd.DataFrame:
        """Return a row for each series, path and step, in that order."""
        count, h = len(self._origins), self._state.model.h
        values = np.fromiter(self.draws(np.arange(count)), (float, (self.n_paths, h)), count)
        cells = np.arange(count * h).reshape(count, 1, h).repeat(self.n_paths, axis=1)
        labels = self._state.table.label(self._origins, np.arange(h) + 1).take(cells.ravel())
        numbers = np.tile(np.arange(self.n_paths).repeat(h), count)
        return labels.reset_index(drop=True).assign(sample_id=numbers, tube=values.ravel())

    def _draw(self, rows: Ints) -> Floats:
        forecast, calibrator = self._forecast.take(rows), self._state.calibrator
        score_at_normal = partial(calibrator.score_at_normal, stretch=calibrator.stretch)
        return forecast.draws(self._copula.scores(rows), score_at_normal, self._limits)

    def _bias(self) -> float:
        """Return how far the points lie from their distributions' means, in deviations.

        Either may be the one that is off, and in a sum of many that does not average out.
        """
        count, scores = len(self._origins), np.linspace(-4, 4, 65)
        rows = np.arange(0, count, 1 + count * self._state.model.h // _BIAS_CASES)
        columns, weights = self.exact(list(ndtr(scores)), rows), np.exp(-(scores**2) / 2)
        errors = columns[1:] - columns[0]
        mean, square = (np.average(errors**power, 0, weights) for power in (1, 2))
        return float(mean.sum() / (np.sqrt(square).sum() + 1e-300))


def refuse_many_rows(n_series: int, n_paths: int, h: int) -> None:
    if (size := n_series * n_paths * h) > _MOST_ROWS:
        raise ValueError(
            f"{n_paths:,} paths of {n_series:,} series and {h:,} steps would be {size:,} rows, "
            f"and the limit is {_MOST_ROWS:,}. Ask for fewer paths, or for sums from predict_total."
        )
