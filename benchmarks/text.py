"""Run the text-pair estimator and its baselines on the STS Benchmark, and write docs/text.md."""

import argparse
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.claims.jobs import spread, verdict
from benchmarks.claims.methods import make
from benchmarks.pages import claims_table, fill, machine, markdown
from benchmarks.protocol import THREADS, measure
from tubeloss import TextPairTubeRegressor
from tubeloss.text.encoders import DEFAULT_ENCODER, embed, open_encoder

PAGE = "text.md"
BASELINES = ["QRGB", "QRNN", "HTS", "MDN"]
METHODS = ["Tube", "Tube (paper, delta)", *BASELINES]
HALVINGS = 20


class OnSameFeatures(TextPairTubeRegressor):
    """Another method in place of the Tube networks, with their inputs, size and calibration."""

    method = None

    def _learn(self, *arguments):
        def networks(device, **sizes):
            other = make(self.method, self.random_state, **({} if self.method == "QRGB" else sizes))
            return SimpleNamespace(_train=lambda _, *rest: other._learn(*rest))

        with patch("tubeloss.text.regressor.NeuralTubeRegressor", networks):
            return super()._learn(*arguments)


def remembering(encoder, texts):
    texts = sorted({text.strip() for text in texts}, key=len)
    vectors = dict(zip(texts, embed(texts, encoder), strict=True))
    return lambda batch: [vectors[text] for text in batch]


def trial(method, seed, encoder, train, test):
    # The baselines' cross calibration would need a fit of each for every fold.
    model = (TextPairTubeRegressor if method == "Tube" else OnSameFeatures)(
        encoder=encoder, limits=(0, 5), calibration="split", n_jobs=THREADS, random_state=seed
    )
    model.method, model.delta = method, make(method, seed).delta
    model.fit(train[["text_a", "text_b"]], train["score"])
    return score(model, test, seed)


def score(model, test, seed):
    X, y, rng = test[["text_a", "text_b"]], test["score"].to_numpy(), np.random.default_rng(seed)
    before = {f"{key} before": v for key, v in measure(model.predict_interval(X), y).items()}
    halves = [np.array_split(rng.permutation(len(y)), 2) for _ in range(HALVINGS)]
    after = [
        measure(model.conformalize(X.iloc[fresh], y[fresh]).predict_interval(X.iloc[rest]), y[rest])
        for fresh, rest in halves
    ]
    return before | dict(pd.DataFrame(after).mean())


def prediction_cost(model, encoder, test):
    """Return the time of `predict_interval` over that of embedding the same distinct texts."""
    X = test[["text_a", "text_b"]]
    texts = sorted(set(X.to_numpy().ravel()), key=len)
    seconds = []
    for job in [lambda: embed(texts, encoder), lambda: model.predict_interval(X)] * 3:
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return min(seconds[1::2]) / min(seconds[::2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds text/")
    folder = parser.parse_args().data / "text"
    train, test = (pd.read_csv(folder / f"stsb-{part}.csv") for part in ("train", "test"))
    real = open_encoder(DEFAULT_ENCODER, THREADS)
    encoder = remembering(real, pd.concat([train, test])[["text_a", "text_b"]].to_numpy().ravel())
    seeds = range(3)
    results = {
        m: pd.DataFrame([trial(m, seed, encoder, train, test) for seed in seeds]) for m in METHODS
    }
    defaults = [
        TextPairTubeRegressor(
            encoder=encoder, limits=(0, 5), n_jobs=THREADS, random_state=seed
        ).fit(train[["text_a", "text_b"]], train["score"])
        for seed in seeds
    ]
    results = {
        "Tube, default calibration": pd.DataFrame(map(score, defaults, [test] * 3, seeds))
    } | results
    columns = {
        "Coverage before": ("coverage before", 3),
        "Score before": ("score before", 2),
        "Coverage after": ("coverage", 3),
        "Width after": ("width", 2),
        "Score after": ("score", 2),
    }
    table = {
        m: {name: spread(rows[key], d) for name, (key, d) in columns.items()}
        for m, rows in results.items()
    }
    cost = prediction_cost(defaults[0].set_params(encoder=DEFAULT_ENCODER), real, test)
    timing = (
        f"Predicting the test pairs takes {cost:.2f} times as long as embedding their texts alone."
    )
    fill(
        PAGE,
        "results",
        f"{markdown(pd.DataFrame(table).T)}\n\n{timing}\n{machine('fastembed', 'torch')}",
    )
    scores = {method: results[method]["score"] for method in METHODS}
    lines = [
        "Interval score after `conformalize`.",
        *(f"{m}: {spread(v)}" for m, v in scores.items()),
    ]
    beats = (scores["Tube (paper, delta)"].mean() < scores[naive].mean() for naive in BASELINES)
    claim = "On sentence similarity, a Tube ensemble beats QRGB, QRNN, HTS and MDN"
    fill("claims.md", "text", claims_table([(claim, "It beats all four", lines, verdict(*beats))]))


if __name__ == "__main__":
    main()
