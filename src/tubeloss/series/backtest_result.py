"""A backtest's evaluation: coverage, and point errors beside a seasonal naive forecast's."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tubeloss.caching import cached_property
from tubeloss.evaluation import Evaluation
from tubeloss.evaluation.clusters import in_time
from tubeloss.evaluation.dependence import Clustering
from tubeloss.wording import amount

STEP = "steps ahead"
# Few windows show little of how misses run on, so their shorter runs are clusters too.
_RUN_STEPS = 4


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
        varied = [name for name in self.breakdowns if name in self._means_by_feature]
        return list(dict.fromkeys([*varied, *super().features_to_show(count)]))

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

    def _clusterings(self) -> list[Clustering]:
        """Misses come in runs within a window, and series can miss on the same dates."""
        forecasts, window = self.forecasts, ["series", "cutoff"]
        steps = forecasts.assign(run=(forecasts["step"] - 1) // _RUN_STEPS)
        runs = (
            steps.groupby(keys, observed=True, sort=False).ngroup().to_numpy()
            for keys in ([*window, "run"], window)
        )
        times = pd.factorize(forecasts["time"], sort=True)[0].astype(float)
        return [
            *(Clustering("window", codes, is_expected=True) for codes in runs),
            *in_time("time", times),
        ]

    @cached_property
    def _has_own_order(self) -> bool:
        return False
