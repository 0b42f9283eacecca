"""Recognise the training rows from a bounded sample of their hashes."""

from dataclasses import dataclass

import numpy as np

from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored
from tubeloss.threads import chunks

_SAMPLE_SIZE = 16_384
_TOLERATED_SHARE = 0.05
_CHUNK_CELLS = 100_000


def hash_rows(features: Floats, target: Floats) -> tuple[Ints, Ints]:
    """Return a hash of each row's features, and one of its features and target together."""
    weights = _mix(np.arange(1, features.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    hashes = np.empty((2, len(features)), np.uint64)
    for chunk in chunks(len(features), 1 + _CHUNK_CELLS // features.shape[1]):
        hashes[0, chunk] = _mix(_bits(features[chunk]) @ weights)
        hashes[1, chunk] = _mix(hashes[0, chunk] + _bits(target[chunk]))
    return hashes[0], hashes[1]


@stored("fingerprint")
@dataclass(frozen=True)
class Fingerprint:
    """The smallest hashes of a table. Any row that hashes as low can be looked up for sure."""

    smallest: Ints
    twin_share: float
    total: int

    @classmethod
    def of(cls, hashes: Ints) -> "Fingerprint":
        ordered = np.sort(hashes)
        repeats = np.r_[False, ordered[1:] == ordered[:-1], False]
        twin_share = np.mean(repeats[1:] | repeats[:-1])
        smallest = ordered[~repeats[:-1]][:_SAMPLE_SIZE].copy()
        return cls(smallest, float(twin_share), int(hashes.sum()))

    def widened(self, parts: list["Fingerprint"]) -> "Fingerprint":
        """Turn a sample's fingerprint into its table's, from those of all the table's parts."""
        if not parts:
            return self
        smallest = np.unique(np.concatenate([part.smallest for part in parts]))[:_SAMPLE_SIZE]
        # A row that is single in its part may have a twin in another.
        hashes = np.concatenate([part.smallest[part.smallest <= smallest[-1]] for part in parts])
        across = Fingerprint.of(hashes).twin_share
        within = float(np.mean([part.twin_share for part in parts]))
        twin_share = max(self.twin_share, 1 - (1 - across) * (1 - within))
        return Fingerprint(smallest, twin_share, sum(part.total for part in parts) % 2**64)

    def recognises(self, hashes: Ints) -> bool:
        """Say whether more of these rows are in the table than fresh rows would be."""
        if int(hashes.sum()) == self.total:
            return True
        if len(self.smallest) == _SAMPLE_SIZE:
            hashes = hashes[hashes <= self.smallest[-1]]
        # Fresh rows equal a training row as often as training rows equal each other.
        chance = self.twin_share + _TOLERATED_SHARE * (1 - self.twin_share)
        expected = chance * len(hashes)
        matches = np.isin(hashes, self.smallest).sum()
        return bool(matches > expected + 4 * np.sqrt(expected * (1 - chance)))


def _bits(values: Floats) -> Ints:
    # Single precision hides the last digit, on which CSV parsers disagree.
    with np.errstate(over="ignore"):
        single = np.where(np.isnan(values), np.nan, values + 0.0).astype(np.float32, copy=False)
    return single.view(np.uint32).astype(np.uint64)


def _mix(words: Ints) -> Ints:
    """SplitMix64's finaliser. Model files hold its results, so it must never change."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
