"""A calibration for each group of a column, so that each is covered (Mondrian conformal)."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from tubeloss.caching import cached_property
from tubeloss.data.columns import Column
from tubeloss.maths.checks import Floats, Ints, first_few
from tubeloss.maths.conformal import rows_needed
from tubeloss.storage.records import require, stored


class SmallGroupWarning(UserWarning):
    """A group of ``calibrate_by`` has too few calibration rows for the level that was asked for."""


def fewest_rows(level: float) -> int:
    """Return the rows that a group needs, so that its worst error does not set its interval."""
    return max(20, 2 * rows_needed(level) + 2)


@stored("group_scores")
@dataclass(frozen=True)
class GroupScores:
    """Each calibration group's sorted scores, stored end to end and divided at ``edges``.

    There is a *run* of scores for each of ``labels``, and a last one that the ``pooled`` small
    groups and any new group share.
    """

    column: Column
    labels: list[str]
    pooled: list[str]
    scores: Floats
    edges: Ints

    @classmethod
    def fit(
        cls, column: Column, labels: pd.Categorical, scores: Floats, level: float
    ) -> "GroupScores":
        names = labels.categories
        is_own = np.bincount(labels.codes, minlength=len(names)) >= fewest_rows(level)
        run = np.where(is_own, np.cumsum(is_own) - 1, is_own.sum())[labels.codes]
        if np.count_nonzero(run == is_own.sum()) < fewest_rows(level):
            # Even together the small groups are too few, so they get the scores of all rows.
            own = run < is_own.sum()
            run, scores = (
                np.r_[run[own], np.full(len(run), is_own.sum())],
                np.r_[scores[own], scores],
            )
        edges = np.r_[0, np.cumsum(np.bincount(run))]
        ordered = scores[np.lexsort((scores, run))]
        return cls(column, list(names[is_own]), list(names[~is_own]), ordered, edges)

    def check(self) -> None:
        is_whole = self.edges[0] == 0 and self.edges[-1] == len(self.scores)
        require(is_whole and len(self.runs) == len(self.labels) + 1, "a calibration by group")

    @property
    def sizes(self) -> dict[str, int]:
        """The calibration rows of each group that has a calibration of its own."""
        return dict(zip(self.labels, np.diff(self.edges).tolist(), strict=False))

    def by_row(
        self, labels: pd.Categorical, level: float, threshold: Callable[[Floats], float]
    ) -> Floats:
        """Return for each row the ``threshold`` of its group's scores."""
        scores, place = self.runs_of(labels, level)
        return np.array(list(map(threshold, scores)))[place]

    def run_numbers(self, labels: pd.Categorical) -> Ints:
        return self._index.get_indexer(labels.categories)[labels.codes] % len(self.runs)

    def with_runs(self, runs: list[Floats]) -> "GroupScores":
        edges = np.cumsum([0, *map(len, runs)])
        return replace(self, scores=np.concatenate(runs), edges=edges)

    def runs_of(self, labels: pd.Categorical, level: float) -> tuple[list[Floats], Ints]:
        """Return the scores of these rows' groups, and each row's place among them."""
        runs, place = np.unique(self.run_numbers(labels), return_inverse=True)
        scores = [self.runs[run] for run in runs]
        names = [*self.labels, "the pooled groups"]
        short = [names[run] for run in runs if len(self.runs[run]) < rows_needed(level)]
        if short:
            warnings.warn(
                f"A {level * 100:g}% interval needs {rows_needed(level)} calibration rows in each "
                f"{self.column.name}. Coverage is not promised for {first_few(short)}.",
                SmallGroupWarning,
                stacklevel=2,
            )
        return scores, place

    @cached_property
    def reading_column(self) -> Column:
        """The column with every group's label as a level, for reading new rows."""
        return replace(self.column, levels=self.labels + self.pooled)

    @cached_property
    def runs(self) -> list[Floats]:
        return [self.scores[start:end] for start, end in pairwise(self.edges)]

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.labels, dtype=object)
