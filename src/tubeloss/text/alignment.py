"""Match each token of a text with the most similar token of the other, and describe the result."""

import numpy as np
from scipy.special import expit

from tubeloss.maths.checks import Floats

# A token counts as unmatched, softly, below each of these similarities.
_THRESHOLDS, _SOFTNESS = np.array([0.3, 0.5, 0.7, 0.9], np.float32), 0.05
# A token's importance is its vector's length to this power: rare, informative words are only a
# little longer.
_LENGTH_POWER = 4
# The opening and the ending of a text are this many tokens.
_END_TOKENS = 4
N_ALIGNMENT_SUMMARIES = 2 * (len(_THRESHOLDS) + 9)


def align(first: list[Floats], second: list[Floats]) -> tuple[Floats, Floats]:
    """Return summaries and details for pairs of texts, each given as its token vectors.

    The details are how far matched tokens differ in each dimension, and what the poorly matched
    tokens are about. A model can learn from those which differences matter.
    """
    a, b = _Texts(first), _Texts(second)
    similarity = a.directions @ b.directions.mT
    similarity[~(a.is_token[:, :, None] & b.is_token[:, None])] = -1
    forward, backward = a.matched(b, similarity), b.matched(a, similarity.mT)
    summaries = np.hstack(
        [np.minimum(forward[0], backward[0]), np.maximum(forward[0], backward[0])]
    )
    return summaries, forward[1] + backward[1]


class _Texts:
    """Token vectors, padded to (texts, tokens, dimensions)."""

    def __init__(self, texts: list[Floats]) -> None:
        self.counts = np.array([[len(tokens)] for tokens in texts])
        self.is_token = np.arange(self.counts.max()) < self.counts
        self.vectors = np.zeros((*self.is_token.shape, texts[0].shape[1]), np.float32)
        self.vectors[self.is_token] = np.concatenate(texts)
        self.lengths = np.sqrt(np.vecdot(self.vectors, self.vectors)) + 1e-12
        self.directions = self.vectors / self.lengths[..., None]
        self.shares = (self.is_token / self.counts).astype(np.float32)

    def matched(self, other: "_Texts", similarity: Floats) -> tuple[Floats, Floats]:
        partner, best = similarity.argmax(axis=2), similarity.max(axis=2)
        place, gap = np.arange(best.shape[1]), (1 - best) * self.is_token
        importance = (self.lengths / self.lengths.max(axis=1, keepdims=True)) ** _LENGTH_POWER
        importance /= importance.sum(axis=1, keepdims=True)
        is_mutual = np.take_along_axis(similarity.argmax(axis=1), partner, axis=1) == place
        moved = np.abs((place + 0.5) / self.counts - (partner + 0.5) / other.counts)
        summaries = [
            np.vecdot(importance, gap),
            np.log1p(np.vecdot(importance, gap) * self.counts[:, 0]),
            *np.vecdot(importance, expit((_THRESHOLDS[:, None, None] - best) / _SOFTNESS)),
            gap.max(axis=1),
            gap[:, :_END_TOKENS].sum(axis=1),
            np.vecdot(gap, place >= self.counts - _END_TOKENS),
            np.vecdot(self.shares, is_mutual),
            np.vecdot(importance, moved),
            np.vecdot(self.shares[:, 1:], np.diff(partner) == 1),
            np.linalg.norm(_summed(self.shares, self.vectors), axis=1),
        ]
        differences = np.abs(self.vectors - other.vectors[np.arange(len(best))[:, None], partner])
        # Every token carries its whole text's meaning too, which taking out the mean removes.
        excess = gap - np.vecdot(self.shares, gap)[:, None]
        details = _summed(self.shares, differences), _summed(self.shares * excess, self.vectors)
        return np.column_stack(summaries), np.hstack(details)


def _summed(weights: Floats, vectors: Floats) -> Floats:
    return (weights[:, None] @ vectors)[:, 0]
