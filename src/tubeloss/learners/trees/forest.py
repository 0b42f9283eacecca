"""Trained trees, as they are stored and predict."""

from dataclasses import dataclass

import numpy as np

from tubeloss.caching import cached_property
from tubeloss.learners.trees.library import Booster, open_booster, raw_output
from tubeloss.learners.trees.scorer import Scorer
from tubeloss.learners.trees.structure import Trees
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import require, stored


@stored("forest")
@dataclass(frozen=True)
class Forest:
    """The mean of the folds' boosters. With none, it predicts zero.

    On a wide table each booster was given only its own ``columns``.
    """

    texts: list[str]
    outputs: int
    columns: list[Ints] | None = None

    def check(self) -> None:
        is_whole = all(len(trees.leaves) % self.outputs == 0 for trees in self._trees)
        require(self.outputs in (1, 2) and is_whole, "a forest's number of outputs")

    def predict(self, X: Floats) -> Floats:
        if not (self.texts and len(X)):
            return np.zeros((len(X), self.outputs))
        if self._scorers:
            return np.mean([scorer.predict(X) for scorer in self._scorers], axis=0)
        inputs = [X[:, columns] for columns in self.columns or []] or [X] * len(self.texts)
        if not self._boosters:
            pairs = zip(self._trees, inputs, strict=True)
            self._boosters[:] = [open_booster(t.text(x.shape[1], self.outputs)) for t, x in pairs]
        return np.mean(list(map(raw_output, self._boosters, inputs)), axis=0)

    def by_fold(self) -> list["Forest"]:
        return [
            Forest([text], self.outputs, self.columns and [self.columns[i]])
            for i, text in enumerate(self.texts)
        ]

    def split_counts(self, n_features: int) -> Ints:
        """Return how often the trees split on each feature."""
        counts = np.zeros(n_features, int)
        for i, trees in enumerate(self._trees):
            features = self.columns[i][trees.split_feature] if self.columns else trees.split_feature
            counts += np.bincount(features, minlength=n_features)
        return counts

    @cached_property
    def _trees(self) -> list[Trees]:
        return list(map(Trees.parse, self.texts))

    @cached_property
    def _boosters(self) -> list[Booster]:
        """Filled at the first prediction, which tells the number of features."""
        return []

    @cached_property
    def _scorers(self) -> list[Scorer]:
        """Boosters that read different columns get a table each, as a shared one is mostly idle."""
        if self.columns is None:
            built = [Scorer.build(self._trees, None, self.outputs)]
        else:
            pairs = zip(self._trees, self.columns, strict=True)
            built = [Scorer.build([trees], columns, self.outputs) for trees, columns in pairs]
        scorers = [scorer for scorer in built if scorer]
        return scorers if len(scorers) == len(built) else []
