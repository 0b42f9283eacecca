"""Run the text-pair estimator and its baselines on the STS Benchmark."""

import argparse
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.claims.jobs import spread, verdict
from benchmarks.claims.methods import make
from benchmarks.pages import claims_table, fill, machine, markdown
from benchmarks.protocol import THREADS, measure
from tubeloss import TextPairTubeRegressor
from tubeloss.text.encoders import DEFAULT_ENCODER, embed, open_encoder
from tubeloss.text.pairs import encode_pairs

PAGE = "text.md"
TEXTS = ["text_a", "text_b"]
DEFAULT, FUNCTION = "Tube, default calibration", "The same, encoder as a function"
BASELINES = ["QRGB", "QRNN", "HTS", "MDN"]
METHODS = ["Tube", "Tube (paper, delta)", *BASELINES]
HALVINGS = 20


class OnSameFeatures(TextPairTubeRegressor):
    """Another method in place of the Tube networks, with their inputs and calibration."""

    method = None

    def _learn_bounds(self, sample, *rest):
        sizes = {"n_members": self.n_members, "hidden_layer_sizes": (32, 32), "max_steps": 1000}
        other = make(self.method, self.random_state, **({} if self.method == "QRGB" else sizes))
        return other._learn(sample, *rest)


def remembering(encoder, pairs):
    """Return `encode_pairs` for any of these pairs. Each text is embedded only now."""
    texts = sorted({text.strip() for text in pairs.to_numpy().ravel()})
    read = dict(zip(texts, encoder.read(texts), strict=True))
    with patch.object(encoder, "read", lambda batch: [read[text] for text in batch]):
        aligned = encode_pairs(pairs, encoder, "tokens")
    plain = encode_pairs(pairs, lambda batch: [read[text][0] for text in batch], "sums")
    places = {pair: place for place, pair in enumerate(map(tuple, pairs.to_numpy()))}

    def encode(some, _, comparison):
        index = [places[pair] for pair in map(tuple, some.to_numpy())]
        return (aligned if comparison == "tokens" else plain)[index]

    return encode


def fitted(method, seed, encoder, train):
    settings = {"limits": (0, 5), "n_jobs": THREADS, "random_state": seed}
    # The baselines' cross calibration would need a fit of each for every fold.
    if method == DEFAULT:
        model = TextPairTubeRegressor(**settings)
    elif method == FUNCTION:
        model = TextPairTubeRegressor(encoder=lambda texts: encoder(texts), **settings)
    elif method == "Tube":
        model = TextPairTubeRegressor(calibration="split", **settings)
    else:
        model = OnSameFeatures(calibration="split", delta=make(method, seed).delta, **settings)
        model.method = method
    return model.fit(train[TEXTS], train["score"])


def score(model, test, seed):
    X, y, rng = test[TEXTS], test["score"].to_numpy(), np.random.default_rng(seed)
    before = {f"{key} before": v for key, v in measure(model.predict_interval(X), y).items()}
    halves = [np.array_split(rng.permutation(len(y)), 2) for _ in range(HALVINGS)]
    after = [
        measure(model.conformalize(X.iloc[fresh], y[fresh]).predict_interval(X.iloc[rest]), y[rest])
        for fresh, rest in halves
    ]
    return before | dict(pd.DataFrame(after).mean())


def prediction_cost(model, encoder, test):
    """Return the CPU time of `predict_interval` over that of embedding the same distinct texts."""
    X = test[TEXTS]
    texts = sorted(set(X.to_numpy().ravel()), key=len)
    seconds = []
    for job in [lambda: embed(texts, encoder), lambda: model.predict_interval(X)] * 2:
        start = time.process_time()
        job()
        seconds.append(time.process_time() - start)
    return min(seconds[1::2]) / min(seconds[::2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds text/")
    folder = parser.parse_args().data / "text"
    train, test = (pd.read_csv(folder / f"stsb-{part}.csv") for part in ("train", "test"))
    encoder = open_encoder(DEFAULT_ENCODER, THREADS)
    assert encoder.gives_tokens
    encode = remembering(encoder, pd.concat([train, test])[TEXTS])
    with patch("tubeloss.text.regressor.encode_pairs", encode):
        results = {
            m: pd.DataFrame([score(fitted(m, s, encoder, train), test, s) for s in range(3)])
            for m in [DEFAULT, FUNCTION, *METHODS]
        }
        model = fitted(DEFAULT, 0, encoder, train)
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
    cost = prediction_cost(model, encoder, test)
    timing = (
        f"Predicting the test pairs takes {cost:.2f} times the CPU time of embedding them alone."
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
