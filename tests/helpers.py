import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tubeloss
from tubeloss import metrics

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


def check_released_file(name):
    stored = pd.read_csv(ROOT / f"tests/released/{name}.csv")
    model = tubeloss.load(ROOT / f"tests/released/{name}.tube")
    result = model.predict_frame(stored)
    assert result.to_numpy() == pytest.approx(stored[list(result)].to_numpy(), rel=1e-5)
    assert model.was_trained_on(stored, stored["price"])


def run_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    names = {}
    exec("\n".join(blocks), names)
    return names
