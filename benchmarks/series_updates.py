"""Time `update` and `predict` by the length of the history, for docs/benchmarks/forecasts.md."""

import time
import warnings

import numpy as np
import pandas as pd

from benchmarks.pages import fill, machine, markdown
from tubeloss import TubeForecaster

H, STEPS = 24, 5
CASES = [(count, length) for count in (3, 30) for length in (200, 3000, 20_000, 100_000)]


def hourly(count, length):
    """Noisy hourly counts, with a season of a day and one of a week."""
    rng, hours = np.random.default_rng(0), np.arange(length)
    rate = 30 + 12 * np.sin(hours / 24 * 2 * np.pi) + 8 * (hours // 24 % 7 == 5)
    return pd.DataFrame(
        {
            "unique_id": np.repeat(np.arange(count), length),
            "ds": np.tile(pd.date_range("2010-01-01", periods=length, freq="h"), count),
            "y": rng.poisson(rate * rng.uniform(0.5, 2, (count, 1))).ravel(),
        }
    )


def milliseconds(call, *arguments):
    start = time.process_time()
    call(*arguments)
    return 1000 * (time.process_time() - start)


def trial(count, length):
    table = hourly(count, length + STEPS)
    is_new = table["ds"] > table["ds"].iloc[length - 1]
    model = TubeForecaster(H, n_jobs=1, random_state=0).fit(table[~is_new])
    times = [
        (milliseconds(model.update, step), milliseconds(model.predict))
        for _, step in table[is_new].groupby("ds")
    ]
    return dict(zip(["update", "predict"], np.median(times, axis=0), strict=True))


def main():
    warnings.simplefilter("ignore")
    times = pd.DataFrame({case: trial(*case) for case in CASES}).T.stack().unstack(1)
    times.index = [f"`{call}`, {count} series" for count, call in times.index]
    table = times.rename(columns="{:,} points".format).map("{:,.0f}".format)
    fill("forecasts.md", "updates", f"{markdown(table)}\n\n{machine('lightgbm')}")


if __name__ == "__main__":
    main()
