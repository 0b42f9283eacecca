import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tubeloss
from tubeloss import metrics
from tubeloss.storage.archive import unpacked
from tubeloss.storage.container import verified

ROOT = Path(__file__).parent.parent


def draw(n, noise=lambda rng, n: rng.normal(size=n), seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, 3))
    return X, 2 * X[:, 0] + np.sin(X[:, 1]) + noise(rng, n)


def measure(model, X, y):
    lower, upper = model.predict_interval(X).T
    return metrics.coverage(y, lower, upper), metrics.mean_width(lower, upper)


NEW = draw(4000, seed=1)


def weights_are_not_copies(_):
    reason = "Calibration counts each row once."
    return {f"check_sample_weight_equivalence_on_{k}_data": reason for k in ("dense", "sparse")}


def sinc_with_skewed_noise(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-4, 4, (n, 1))
    return x, np.sinc(x[:, 0] / np.pi) + rng.chisquare(3, n)


def check_raw_bounds_on_sinc(cls, **params):
    """Without calibration, the tube must reach the true distribution's zero-gradient widths."""
    for r, true_width in [(0.5, 10.254), (0.1, 6.470), ("auto", 6.247)]:
        model = cls(r=r, calibration="none", random_state=0, **params)
        model.fit(*sinc_with_skewed_noise(3000, 0))
        covered, width = measure(model, *sinc_with_skewed_noise(20_000, 1))
        assert covered == pytest.approx(0.9, abs=0.025)
        assert width == pytest.approx(true_width, rel=0.1)


def check_released_file(name, target="price", tolerance=1e-5):
    stored = pd.read_csv(ROOT / f"tests/released/{name}.csv")
    model = tubeloss.load(ROOT / f"tests/released/{name}.tube")
    result = model.predict_frame(stored)
    assert result.to_numpy() == pytest.approx(stored[list(result)].to_numpy(), rel=tolerance)
    assert model.was_trained_on(stored, stored[target])


def run_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    names = {}
    exec("\n".join(blocks), names)
    return names


def run_shell_examples(page, run):
    """Run a page's tubeloss commands."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    commands = re.findall(r"^tubeloss ([^#\n]*)", "".join(blocks), re.MULTILINE)
    assert commands
    return [run(command) for command in commands]


def long_table(values, freq="D"):
    """Lay out one series a row of `values`, on dates or, without `freq`, on integers."""
    count, length = np.shape(values)
    ds = pd.date_range("2020-01-01", periods=length, freq=freq) if freq else np.arange(length)
    names = [f"s{i:0{len(str(count - 1))}}" for i in range(count)]
    return pd.DataFrame(
        {"unique_id": np.repeat(names, length), "ds": np.tile(ds, count), "y": np.ravel(values)}
    )


def seasonal_panel(count, length):
    rng = np.random.default_rng(0)
    week = rng.normal(0, 4, (count, 7))[:, np.arange(length) % 7]
    return 50 + week + rng.normal(size=(count, length))


def band(result, shape, level=95):
    return np.array(
        [result[f"tube-{side}-{level}"].to_numpy().reshape(shape) for side in ("lo", "hi")]
    )


def check_forecaster_round_trip(kind, folder):
    y = seasonal_panel(30, 174)
    df = long_table(y[:, :170])
    is_new = df["ds"] > "2020-06-10"
    model = tubeloss.TubeForecaster(4, kind, random_state=0).fit(df[~is_new])
    model.update(df[is_new & (df["ds"] < "2020-06-15")]).save(folder / "m.tube")
    loaded, rest = tubeloss.load(folder / "m.tube"), df[df["ds"] >= "2020-06-15"]
    result = model.update(rest).predict()
    assert loaded.update(rest).predict().equals(result)
    lower, upper = band(result, (30, 4))
    assert ((lower <= y[:, 170:]) & (y[:, 170:] <= upper)).mean() > 0.88
    assert (upper - lower).mean() < 5


def check_released_forecaster(name):
    """An older model is refitted. Its history and settings stay, and its forecast stays near."""
    stored, path = (
        pd.read_csv(ROOT / f"tests/released/{name}.csv"),
        ROOT / f"tests/released/{name}.tube",
    )
    with pytest.warns(UserWarning, match="refitted on its own history"):
        model = tubeloss.load(path)
    with verified(path) as content:
        saved = unpacked(*content)
    assert model.get_params() == saved["params"] | {"holidays": None, "preset": "default"}
    np.testing.assert_array_equal(model.history_.iloc[:, -1], saved["fitted"].table.panel.y)
    result = model.predict(stored)
    assert result.iloc[:, :2].astype(str).equals(stored.iloc[:, :2].astype(str))
    (point, lower, upper), old = result.iloc[:, 2:].to_numpy().T, stored.iloc[:, 2:5].to_numpy().T
    assert ((old[1] < point) & (point < old[2])).all()
    assert 0.5 < (upper - lower).mean() / (old[2] - old[1]).mean() < 1.3


def intervals(output):
    return pd.read_csv(io.StringIO(output.out)).iloc[:, -3:].to_numpy()
