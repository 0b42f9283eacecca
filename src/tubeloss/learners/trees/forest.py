"""Trained trees, as they are stored and predict."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tubeloss.learners.trees.library import Booster, open_booster, raw_output
from tubeloss.learners.trees.scorer import Scorer
from tubeloss.maths.checks import Floats, Ints
from tubeloss.parts.archive import stored


@stored("forest")
@dataclass(frozen=True)
class Forest:
    """The mean of the folds' boosters. With none, it predicts zero.

    On a wide table each booster was given only its own ``columns``.
    """

    texts: list[str]
    outputs: int
    columns: list[Ints] | None = None

    def predict(self, X: Floats) -> Floats:
        if not (self.texts and len(X)):
            return np.zeros((len(X), self.outputs))
        if self._scorers:
            return np.mean([scorer.predict(X) for scorer in self._scorers], axis=0)
        inputs = [X[:, columns] for columns in self.columns or []] or [X] * len(self.texts)
        return np.mean(list(map(raw_output, self._boosters, inputs)), axis=0)

    @cached_property
    def _scorers(self) -> list[Scorer]:
        """Boosters that read different columns get a table each, as a shared one is mostly idle."""
        if self.columns is None:
            built = [Scorer.build(self.texts, None, self.outputs)]
        else:
            pairs = zip(self.texts, self.columns, strict=True)
            built = [Scorer.build([text], columns, self.outputs) for text, columns in pairs]
        scorers = [scorer for scorer in built if scorer]
        return scorers if len(scorers) == len(built) else []

    @cached_property
    def _boosters(self) -> list[Booster]:
        return list(map(open_booster, self.texts))

    def __getstate__(self) -> dict[str, Any]:
        return {"texts": self.texts, "outputs": self.outputs, "columns": self.columns}
