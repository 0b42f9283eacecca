import json
import os
import subprocess
import sys
import zlib
from copy import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tubeloss
from tests.helpers import ROOT, measure, run_examples, run_shell_examples
from tests.released_models import check_saved
from tubeloss import TextPairTubeRegressor
from tubeloss.cli.app import app
from tubeloss.text import encoders
from tubeloss.text.alignment import align
from tubeloss.text.pairs import TextWarning, encode_pairs

TEXTS = ["text_a", "text_b"]
SYNONYMS = [
    [("A man", "A guy"), ("A child", "A kid"), ("A doctor", "A physician"), ("A dog", "A puppy")],
    [("buys", "purchases"), ("fixes", "repairs"), ("watches", "observes"), ("throws", "tosses")],
    [
        ("a car", "an automobile"),
        ("a sofa", "a couch"),
        ("a stone", "a rock"),
        ("a ship", "a boat"),
    ],
]
MEANING = {word: i for i, pair in enumerate(sum(SYNONYMS, [])) for word in pair}  # noqa: RUF017


def make_pairs(n, seed, noise=0.3):
    """Made-up sentences, scored by how many of their three parts mean the same."""
    rng = np.random.default_rng(seed)
    first = rng.integers(0, 4, (n, 3))
    second = np.where(rng.random((n, 3)) < 0.4, first, rng.integers(0, 4, (n, 3)))
    sentences = [
        [" ".join(SYNONYMS[part][i][rng.integers(2)] for part, i in enumerate(row)) for row in side]
        for side in (first, second)
    ]
    score = 1 + (first == second).sum(axis=1) + rng.normal(0, noise, n)
    return pd.DataFrame(dict(zip(TEXTS, sentences, strict=True))).assign(score=score.clip(0, 5))


class Meanings:
    def __init__(self):
        self.batches = []

    def __call__(self, texts):
        self.batches.append(texts)
        vectors = np.array([[zlib.crc32(t.encode()) % 7 / 70, *[0] * 12] for t in texts])
        for row, text in enumerate(texts):
            vectors[row, [1 + i for word, i in MEANING.items() if word in text]] = 1
        return vectors


class WordVectors(encoders.Pretrained):
    """A random vector for each word, and a sentence vector that knows nothing."""

    gives_tokens = True

    def __init__(self):
        self.seen = []

    def __call__(self, texts):
        return np.ones((len(texts), 24), np.float32)

    def read(self, texts):
        self.seen += texts
        return [(np.ones(24), np.array([self.vector(w) for w in text.split()])) for text in texts]

    @staticmethod
    @cache
    def vector(word):
        """Synonyms share a vector."""
        meaning = next((i for phrase, i in MEANING.items() if phrase.split()[-1] == word), 99)
        return np.random.default_rng(meaning).normal(size=24).astype(np.float32)

    def count_too_long(self, texts):
        return 0


TRAIN, NEW = make_pairs(400, 0), make_pairs(1500, 1)


def fit(encoder, **params):
    model = TextPairTubeRegressor(
        encoder=encoder, n_members=2, limits=(0, 5), random_state=0, **params
    )
    return model.fit(TRAIN[TEXTS], TRAIN["score"])


@pytest.fixture(scope="module")
def model():
    return fit(Meanings())


def test_intervals_use_the_encoder(model):
    covered, width = measure(model, NEW, NEW["score"])
    assert 0.87 < covered < 0.95
    assert width < 1.25
    assert model.predict_interval(NEW[:0]).shape == (0, 2)


def test_swapping_the_texts_changes_nothing(model):
    swapped = NEW.rename(columns={"text_a": "text_b", "text_b": "text_a"})
    assert model.predict_frame(swapped).equals(model.predict_frame(NEW))
    assert np.array_equal(model.predict(NEW[TEXTS].to_numpy().tolist()), model.predict(NEW))


def test_each_distinct_text_is_embedded_once_in_order_of_length(model):
    model.encoder.batches.clear()
    model.predict_frame(NEW)
    seen = [text for batch in model.encoder.batches for text in batch]
    assert sorted(seen) == sorted(set(NEW[TEXTS].to_numpy().ravel()))
    assert seen == sorted(seen, key=len)


def test_token_vectors_tell_what_the_sentence_vectors_do_not():
    encoder = WordVectors()
    aligned, plain = fit(encoder), fit(encoder.__call__)
    covered, width = measure(aligned, NEW, NEW["score"])
    assert 0.87 < covered < 0.95
    assert width < 1.25 < 1.6 < measure(plain, NEW, NEW["score"])[1]

    encoder.seen.clear()
    result = aligned.predict_frame(NEW)
    assert sorted(encoder.seen) == sorted(set(NEW[TEXTS].to_numpy().ravel()))
    swapped = NEW.rename(columns={"text_a": "text_b", "text_b": "text_a"})
    assert aligned.predict_frame(swapped).equals(result)
    # Each model goes on comparing texts in its own way, until it is fitted again.
    expected = plain.predict(NEW[:50])
    assert plain.set_params(encoder=encoder).predict(NEW[:50]) == pytest.approx(expected)
    assert plain.fit(TRAIN[TEXTS], TRAIN["score"]).predict_frame(NEW).equals(result)
    with pytest.raises(ValueError, match="token vectors, and this encoder gives none"):
        aligned.set_params(encoder=encoder.__call__).predict(NEW[:5])


def test_a_pair_s_features_do_not_depend_on_the_other_pairs():
    together = encode_pairs(NEW[TEXTS], WordVectors(), "tokens")
    for row in (0, 700, 1499):
        alone = encode_pairs(NEW[TEXTS][row : row + 1], WordVectors(), "tokens")
        assert alone[0, 2:] == pytest.approx(together[row, 2:], abs=1e-4)


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=4))
@settings(deadline=None, derandomize=True, max_examples=30)
def test_alignment_is_symmetric_and_ignores_padding(lengths):
    rng = np.random.default_rng(0)
    first, second = ([rng.normal(size=(n, 5)) for n in side] for side in zip(*lengths, strict=True))
    together = np.hstack(align(first, second))
    for a, b, row in zip(first, second, together, strict=True):
        assert np.hstack(align([b], [a]))[0] == pytest.approx(row, abs=1e-4)
    assert align(first, first)[1] == pytest.approx(0, abs=1e-5)


def test_width_follows_each_pair_s_noise():
    def noisy_where_alike(n, seed):
        pairs = make_pairs(n, seed, noise=0)
        is_alike = pairs["score"] >= 3
        noise = np.where(is_alike, 0.6, 0.15) * np.random.default_rng(seed).normal(size=n)
        return pairs[TEXTS], pairs["score"] + noise, is_alike

    model = TextPairTubeRegressor(encoder=Meanings(), n_members=1, random_state=0)
    model.fit(*noisy_where_alike(4000, 3)[:2])
    X, y, is_alike = noisy_where_alike(3000, 4)
    loud, quiet = (measure(model, X[rows], y[rows]) for rows in (is_alike, ~is_alike))
    # One width for all would cover about 0.7 and 1.0.
    assert [loud[0], quiet[0]] == pytest.approx([0.9, 0.9], abs=0.05)
    assert loud[1] > 2.5 * quiet[1]


def test_the_shift_moves_the_misses_and_delta_lowers_coverage():
    def misses(r):
        model = fit(Meanings(), r=r, delta=0.05, calibration="none")
        assert model.r_ == r
        lower, upper = model.predict_interval(NEW).T
        return np.mean(NEW["score"] < lower), np.mean(NEW["score"] > upper)

    low, high = misses(0.2), misses(0.8)
    assert low[0] < high[0]
    assert low[1] > high[1]
    # Three standard errors, for raw bounds from 400 pairs.
    assert [sum(low), sum(high)] == pytest.approx([0.2, 0.2], abs=0.06)


def test_conformalize_repairs_a_shift_and_refuses_training_rows():
    model, shifted = fit(Meanings(), calibration="split"), make_pairs(3000, 2, noise=0.6)
    with pytest.raises(ValueError, match="training rows"):
        model.conformalize(TRAIN[["text_b", "text_a"]].set_axis(TEXTS, axis=1), TRAIN["score"])
    assert measure(model, shifted, shifted["score"])[0] < 0.8
    model.conformalize(shifted[:1500], shifted["score"][:1500])
    assert measure(model, shifted[1500:], shifted["score"][1500:])[0] == pytest.approx(
        0.9, abs=0.03
    )


def test_empty_texts_are_counted(model):
    with pytest.warns(TextWarning, match="3 of 4 texts are empty"):
        assert np.isfinite(model.predict_interval([[None, "A dog"], [" ", np.nan]])).all()


@pytest.mark.parametrize("encoder", [Meanings(), WordVectors()])
def test_pairs_that_are_all_alike(encoder):
    scores = np.random.default_rng(0).normal(3, 1, 300)
    model = TextPairTubeRegressor(encoder=encoder, n_members=1, random_state=0)
    model.fit([["A man buys a car", "A dog"]] * 300, scores)
    same, other = model.predict_interval([["A man buys a car", "A dog"], ["A kid", "a sofa"]])
    assert same == pytest.approx([1.36, 4.64], abs=0.3)
    assert np.isfinite(other).all()


def test_bad_input(model, tmp_path):
    with pytest.raises(ValueError, match="two columns of text"):
        TextPairTubeRegressor(encoder=Meanings()).fit(TRAIN, TRAIN["score"])
    with pytest.raises(ValueError, match="'score' must hold text"):
        TextPairTubeRegressor(encoder=Meanings()).fit(TRAIN[["text_a", "score"]], TRAIN["score"])
    with pytest.raises(ValueError, match="a finite vector for each text"):
        fit(lambda texts: [1.0, 2.0])
    with pytest.raises(ValueError, match="joblib"):
        model.save(tmp_path / "m.tube")


def test_encoder_that_cannot_be_downloaded(tmp_path):
    TRAIN.to_csv(tmp_path / "rated.csv", index=False)
    command = "-m tubeloss fit rated.csv --text-pair text_a text_b --target score -o m.tube"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "FASTEMBED_CACHE_PATH": str(tmp_path / "cache")}
    result = subprocess.run(
        [sys.executable, *command.split()],
        cwd=tmp_path,
        env=offline,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "'Xenova/all-MiniLM-L6-v2' could not be downloaded" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_real_encoder(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    TRAIN.to_csv("rated.csv", index=False)
    NEW.to_csv("recent.csv", index=False)

    def run(command):
        assert not app(command.split(), standalone_mode=False)
        return capfd.readouterr().out

    NEW[:3].to_csv("candidates.csv", index=False)
    assert run_shell_examples("docs/text.md", run)[1].count("\n") == 4
    result = json.loads(run("evaluate pairs.tube recent.csv --json"))
    assert result["coverage"] > 0.86
    assert result["mean_width"] < 1.6
    model = tubeloss.load("pairs.tube")
    assert model.encoder == encoders.DEFAULT_ENCODER
    assert model.fitted_.model.kernel.comparison == "tokens"
    assert measure(model, NEW, NEW["score"])[1] == pytest.approx(result["mean_width"], rel=1e-4)
    with pytest.warns(TextWarning, match="1 distinct texts are too long"):
        model.predict([["word " * 600, "word " * 400]])
    with pytest.warns(TextWarning, match="1 distinct texts are too long"):
        model.predict([["한국어 " * 70, "A dog"]])
    with pytest.raises(ValueError, match="other vectors than when this model was fitted"):
        copy(model).set_params(encoder=lambda texts: np.ones((len(texts), 384))).predict(NEW[:5])
    (folder,) = encoders._cache_folder().glob("models--Xenova--all-MiniLM-L6-v2/snapshots/*")
    expected = model.predict(NEW[:5])
    assert model.set_params(encoder=folder).predict(NEW[:5]) == pytest.approx(expected, abs=1e-4)
    assert run_examples("docs/text.md")["model"].was_trained_on(TRAIN, TRAIN["score"])


def test_a_released_model_predicts_as_it_did_and_nothing_imports_torch():
    script = """
import sys
from tests.helpers import check_released_file
from tubeloss import TextPairTubeRegressor
check_released_file("text", target="score", tolerance=1e-3)
TextPairTubeRegressor().fit([[f"item {i}", "an item"] for i in range(30)], range(30))
assert "torch" not in sys.modules and "lightgbm" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_pairs_of_new_queries_are_covered():
    def vectors(texts):
        seeds = (zlib.crc32(text.encode()) for text in texts)
        return np.array([np.random.default_rng(seed).normal(size=32) for seed in seeds])

    def rated(queries, seed):
        rng = np.random.default_rng(seed)
        query = rng.choice(queries, 1000)
        X = pd.DataFrame({"a": query.astype(str), "b": [f"page {seed} {i}" for i in range(1000)]})
        leniency = np.random.default_rng(9).normal(0, 0.7, 600)[query]
        return X, (vectors(X["a"]) * vectors(X["b"])).sum(axis=1) / 6 + rng.normal(leniency, 0.4)

    model = TextPairTubeRegressor(encoder=vectors, n_members=1, random_state=0)
    model.fit(*rated(range(40), 0))
    assert 0.88 < measure(model, *rated(range(40, 600), 1))[0] < 0.97


def test_each_format_still_gives_its_answers():
    check_saved("text.tube", tolerance=1e-3)
