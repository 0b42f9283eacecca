"""What a fitted forecaster can be asked: each step's bounds, totals, and whole paths."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from tubeloss.estimator import TubeEstimator
from tubeloss.maths.checks import SIDES, Side, check_choice, check_count, check_shares, is_number
from tubeloss.series.future import origins_and_future
from tubeloss.series.paths import Paths, refuse_many_rows
from tubeloss.series.state import ForecastState
from tubeloss.series.totals import Sums, paths_needed
from tubeloss.series.warnings import warn
from tubeloss.threads import start_workers


class ForecastAnswers(TubeEstimator):
    fitted_: ForecastState

    def predict(
        self, X_df: Any = None, level: Any = None, *, side: Side = "both", quantiles: Any = None
    ) -> pd.DataFrame:
        """Forecast ``h`` steps past each series' last value.

        A series that ended ``h`` or more steps before the others is left out, with a warning.

        Parameters
        ----------
        X_df : data frame, optional
            The id, time and future features of every step to forecast. It is not needed for
            steps that the table gave as last rows with features and no target.
        level : list of float, optional
            Levels in percent, as in Nixtla, such as ``[80, 95]``. They are nested.
        side : {"both", "upper", "lower"}
            One side gives only that bound, such as "at most this, 95% of the time".
        quantiles : list of float, optional
            Shares such as ``[0.1, 0.9]``, which give ``tube-q-10`` and ``tube-q-90``. Intervals
            then come only with a ``level``.
        """
        shares, state = self._shares(level, side, quantiles), self.fitted_
        origins, future = origins_and_future(state.table, X_df, state.model.h)
        stretch = state.calibrator.stretch
        with start_workers(self.n_jobs) as workers:
            result = state.frame(origins, future, stretch, shares, self.limits, workers)
        warn_if_pooled(state, max(self._levels(level)))
        return result

    def predict_total(
        self,
        X_df: Any = None,
        level: Any = None,
        *,
        steps: int | None = None,
        over: str = "steps",
        by: str | list[str] | None = None,
        side: Side = "both",
        quantiles: Any = None,
    ) -> pd.DataFrame:
        """Forecast sums, with bounds that allow for errors that go together.

        ``tube`` is the sum of `predict`'s, so totals add up. Their bounds do not.

        They come from 1,000 or more simulated paths, and are the same at each call. The first call
        after `fit`, `update` or `load` can take as long as a fit.

        If series end at different times, a warning names them. Each adds its own next steps, and
        ``over="series"`` gives only the times that all share. A series without a forecast is in no
        total.

        Parameters
        ----------
        X_df, level, side, quantiles
            As in `predict`.
        steps : int, optional
            Take only this many of the first steps, such as a lead time.
        over : {"steps", "series", "both"}
            "steps" gives a row for each series, "series" one for each time, and "both" one row.
        by : str or list of str, optional
            Columns of ``static_features`` or of the id. The series of each value are added up
            apart: at each time with ``over="series"``, and otherwise over the steps too. Blanks
            are a group, and dates come back as text.

        Returns
        -------
        The id or the ``by`` columns, the time with ``over="series"``, and `predict`'s columns.
        """
        shares, state = self._shares(level, side, quantiles), self.fitted_
        origins, future = origins_and_future(state.table, X_df, state.model.h)
        sums = Sums.asked(state.table, origins, state.model.h, steps, over, by)
        n_paths = paths_needed(len(origins), state.model.h, shares)
        with start_workers(self.n_jobs) as workers:
            paths = Paths(state, origins, future, self.limits, n_paths, self._path_seed(), workers)
            result = sums.frame(state.table, paths, shares)
        warn_if_pooled(state, max(self._levels(level)))
        return result

    def sample_paths(self, n_paths: int = 1000, X_df: Any = None) -> pd.DataFrame:
        """Draw possible futures of all series together.

        Each step's values follow `predict`'s quantiles, and go together across steps and series
        as past errors did. A call gives the same paths until ``random_state`` is another number.

        It gives at most 100 million rows. `predict_total` has no such limit.

        Returns
        -------
        A row for each series, path and step, in that order: the id, the time, ``sample_id`` and
        ``tube``. So ``tube`` reshapes to (series, n_paths, h).
        """
        check_is_fitted(self)
        state, n_paths = self.fitted_, check_count("n_paths", n_paths)
        origins, future = origins_and_future(state.table, X_df, state.model.h)
        refuse_many_rows(len(origins), n_paths, state.model.h)
        with start_workers(self.n_jobs) as workers:
            paths = Paths(state, origins, future, self.limits, n_paths, self._path_seed(), workers)
            return paths.frame()

    def _shares(self, level: Any, side: Side, quantiles: Any) -> dict[str, float]:
        """Name the columns that are asked for, each with the share of the values under it."""
        check_is_fitted(self)
        levels, shares = self._check_question(level, side, quantiles)
        has_bounds = quantiles is None or level is not None
        bounds = self.fitted_.bound_shares(levels, side) if has_bounds else {}
        return bounds | {f"tube-q-{each * 100:g}": each for each in shares}

    def _check_question(
        self, level: Any, side: Side, quantiles: Any
    ) -> tuple[list[float], list[float]]:
        """Return the levels and the quantiles' shares, both as sorted fractions."""
        check_choice("side", side, SIDES)
        return self._levels(level), [] if quantiles is None else sorted(check_shares(quantiles))

    def _levels(self, level: Any) -> list[float]:
        if level is None:
            return [self._loss_settings().level]
        levels = list(level) if isinstance(level, Iterable) else [level]
        if not levels or not all(is_number(percent) and 1 < percent < 100 for percent in levels):
            raise ValueError(f"level must list percentages, such as [80, 95]; got {level!r}.")
        return sorted({percent / 100 for percent in levels})

    def _path_seed(self) -> int:
        # Only a number is saved with the model, and a saved model must give the same totals.
        return int(self.random_state) if isinstance(self.random_state, Integral) else 0


def warn_if_pooled(state: ForecastState, level: float) -> None:
    steps = np.flatnonzero(state.calibrator.pooled_steps(level)) + 1
    if len(steps):
        warn(
            f"The history is too short for exact {level * 100:g}% ranks at {len(steps)} of "
            f"{state.model.h} steps, so errors are pooled across steps and series, and "
            "coverage is approximate."
        )
