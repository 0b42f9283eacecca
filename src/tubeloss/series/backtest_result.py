"""A backtest's evaluation: coverage, and point errors beside a seasonal naive forecast's."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.evaluation import Evaluation
from tubeloss.maths.checks import Floats, Ints
from tubeloss.wording import amount

STEP = "steps ahead"
_HIGHEST_RUN_CORRELATION = 0.95


@dataclass(frozen=True, kw_only=True)
class Backtest(Evaluation):
    """What a forecaster's `evaluate` returns: an `Evaluation` with point errors.

    Attributes
    ----------
    forecasts : data frame
        The ``series``, ``time``, ``cutoff``, ``step`` and ``naive`` forecast of each of ``rows``.
    naive_season : int
        The naive forecast repeats the last this many values before its cutoff.
    breakdowns : list of str
        The columns of ``features`` by which coverage is always shown.
    """

    forecasts: pd.DataFrame = field(repr=False)
    naive_season: int
    breakdowns: list[str]
    # How far a miss goes with one in the same window, and with another series' on the same date.
    run_correlation: float
    date_correlation: float

    @property
    def mae(self) -> float:
        """The mean absolute error of the point forecast."""
        return float(self._errors["mae"].mean())

    @property
    def bias(self) -> float:
        """The mean of forecast minus actual."""
        return float(self._errors["bias"].mean())

    @property
    def naive_mae(self) -> float:
        return float(self._errors["naive_mae"].mean())

    @property
    def naive_bias(self) -> float:
        return float(self._errors["naive_bias"].mean())

    @property
    def mae_ratio(self) -> float | None:
        """`mae` over `naive_mae`, so under 1 is better; None if the naive forecast never errs."""
        return self.mae / self.naive_mae if self.naive_mae else None

    @property
    def errors_in_words(self) -> str:
        season = self.naive_season
        naive = "the last value" if season == 1 else f"the last {season} steps"
        ratio = "" if self.mae_ratio is None else f"{self.mae_ratio:.2f} times "
        return (
            f"The mean absolute error was {amount(self.mae)}, {ratio or 'beside '}the "
            f"{amount(self.naive_mae)} of a naive forecast that repeats {naive}. The bias "
            f"(forecast minus actual) was {amount(self.bias)}, and the naive forecast's "
            f"{amount(self.naive_bias)}."
        )

    def by_step(self) -> pd.DataFrame:
        """Return what `by` does, and the point errors, for each step ahead."""
        return self._with_errors(self.forecasts["step"])

    def by_series(self) -> pd.DataFrame:
        """Return what `by` does, and the point errors, for each series."""
        return self._with_errors(self.forecasts["series"])

    def features_to_show(self, count: int) -> list[str]:
        varied = [name for name in self.breakdowns if name in self._by_features]
        return list(dict.fromkeys([*varied, *self.most_uneven(count)]))

    def to_dict(self) -> dict[str, Any]:
        """Return the figures of an `Evaluation`, the point errors, and the breakdowns."""
        errors = ["mae", "naive_mae", "mae_ratio", "bias", "naive_bias", "naive_season"]
        features = [name for name in self.breakdowns if name != STEP]
        return {
            **super().to_dict(),
            **{name: getattr(self, name) for name in errors},
            "coverage_by_step": self.by(self.forecasts["step"]).to_dict("index"),
            "coverage_by_feature": {n: self.by_feature(n).to_dict("index") for n in features},
        }

    def _with_errors(self, labels: pd.Series) -> pd.DataFrame:
        table = self.by(labels).join(self._errors.groupby(labels.to_numpy(), sort=False).mean())
        return table.assign(mae_ratio=table["mae"] / table["naive_mae"].replace(0, np.nan))

    @cached_property
    def _errors(self) -> pd.DataFrame:
        own = self.rows["prediction"] - self.rows["actual"]
        naive = self.forecasts["naive"] - self.rows["actual"]
        return pd.DataFrame(
            {"mae": own.abs(), "naive_mae": naive.abs(), "bias": own, "naive_bias": naive}
        )

    def _row_worth_in(self, parts: Ints) -> Floats:
        return row_worth(self.forecasts, self.run_correlation, self.date_correlation, parts)


def miss_correlations(forecasts: pd.DataFrame, hits: list[Floats]) -> tuple[float, float]:
    """Return how far misses go together within a window, and on a date.

    ``hits`` holds one array a level, the highest last. Its misses may be too few to show that
    series share their shocks, so the lowest level is asked too.
    """
    window, date = _clusters(forecasts)
    centred = hits[-1] - hits[-1].mean()
    neighbours = (centred[1:] * centred[:-1])[window[1:] == window[:-1]].sum()
    follows = min(neighbours / (centred @ centred or 1), _HIGHEST_RUN_CORRELATION)
    # The spread between windows shows runs where they are many, and neighbouring steps where few.
    in_runs = max(_variance_ratio(hits[-1], window), (1 + follows) / (1 - follows))
    on_dates = max(_variance_ratio(hit, date) for hit in (hits[0], hits[-1]))
    whole = np.zeros(len(window), int)
    run_companions, date_companions = (_companions(each, whole)[0] for each in (window, date))
    return (
        float((in_runs - 1) / run_companions) if run_companions else 0.0,
        float((on_dates - 1) / date_companions) if date_companions else 0.0,
    )


def row_worth(forecasts: pd.DataFrame, in_runs: float, on_dates: float, parts: Ints) -> Floats:
    """Return how much a row of each part tells, beside an independent one."""
    window, date = _clusters(forecasts)
    runs, dates = in_runs * _companions(window, parts), on_dates * _companions(date, parts)
    # However closely its rows go together, a part tells as much as one of them.
    return 1 / np.minimum((1 + runs) * (1 + dates), np.bincount(parts))


def _clusters(forecasts: pd.DataFrame) -> tuple[Ints, Ints]:
    window = forecasts.groupby(["series", "cutoff"], observed=True, sort=False).ngroup()
    return window.to_numpy(), pd.factorize(forecasts["time"])[0]


def _companions(cluster: Ints, parts: Ints) -> Floats:
    """Return for each part how many other rows of it share a row's cluster, on average."""
    cell = pd.factorize(cluster * (parts.max() + 1) + parts)[0]
    return np.bincount(parts, np.bincount(cell)[cell] - 1) / np.bincount(parts)


def _variance_ratio(hit: Floats, cluster: Ints) -> float:
    """Return the variance of the coverage over what independent rows would give, at least 1."""
    centred, count = hit - hit.mean(), cluster.max() + 1
    between = (np.bincount(cluster, centred) ** 2).sum() * count / max(count - 1, 1)
    return max(1.0, float(between / (centred @ centred or 1)))
