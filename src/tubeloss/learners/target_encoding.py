"""Target encoding: a category with many levels becomes each level's mean target.

Trees learn thousands of levels slowly and badly, and the other members see only the commonest.
"""

from dataclasses import dataclass, replace

import numpy as np

from tubeloss.data.folds import N_FOLDS, Folds
from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.additive import ADDITIVE_LEVELS
from tubeloss.learners.base import Learned, TubeModel
from tubeloss.learners.embedding import Embedding
from tubeloss.learners.ridge import ridge_coefficients
from tubeloss.maths.checks import Floats, Ints
from tubeloss.maths.loss import Tube
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

# Columns with few levels are left as they are. Trees manage more levels than one-hot learners, if
# each level has enough rows to fill leaves of its own.
_MOST_TREE_LEVELS, _ROWS_PER_TREE_LEVEL = 255, 40
_LINEAR_ROWS = 5000


@stored("target_encoding")
@dataclass(frozen=True)
class TargetEncoding:
    """For each of ``columns``, a table with a row for each code and a last one for NaN.

    A row holds the level's shrunken mean, which takes the code's place, and its rough log count.
    """

    columns: Ints
    tables: list[Floats]

    def apply(self, X: Floats) -> Floats:
        encoded = np.empty((len(X), X.shape[1] + len(self.columns)), X.dtype)
        encoded[:, : X.shape[1]] = X
        for i, (column, table) in enumerate(zip(self.columns, self.tables, strict=True)):
            encoded[:, [column, X.shape[1] + i]] = table[_codes(X[:, column], len(table))]
        return encoded


@stored("target_encoded")
@dataclass(frozen=True)
class TargetEncoded:
    encoding: TargetEncoding
    model: TubeModel

    @property
    def r(self) -> float:
        return self.model.r

    def predict(self, X: Floats, workers: Workers) -> Tube:
        return self.model.predict(self.encoding.apply(X), workers)


def with_encoding(encoding: TargetEncoding | None, learned: Learned) -> Learned:
    return learned._replace(model=TargetEncoded(encoding, learned.model)) if encoding else learned


def fit_target_encoding(
    rows: Rows,
    folds: Folds,
    groups: Ints,
    rng: np.random.Generator,
    flags: int | None = None,
) -> tuple[TargetEncoding | None, Rows]:
    """Return the encoding, and the rows encoded without each row's own fold.

    ``flags`` is the number of levels that a learner without trees can read as they are.
    """
    highest = {c: np.fmax.reduce(rows.X[:, c]) for c in np.flatnonzero(rows.categorical)}
    most = flags or np.clip(len(rows) / _ROWS_PER_TREE_LEVEL, ADDITIVE_LEVELS, _MOST_TREE_LEVELS)
    columns = np.array([c for c, code in highest.items() if code >= most], int)
    if len(columns) == 0:
        return None, rows
    train = folds.training
    fold = folds.within_training(groups, rng).ids
    y = np.clip(rows.y[train], *np.quantile(rows.y[train], [0.002, 0.998]))
    weight = (rows.weight * ~rows.is_copy)[train] + 1e-12
    y = _unexplained(rows, train, y, columns, rng)
    y = np.clip(y, *np.quantile(y, [0.01, 0.99]))
    y -= np.average(y, weights=weight)
    tables, crossed = [], []
    for column in columns:
        size = int(highest[column]) + 3
        codes = _codes(rows.X[train, column], size)
        cell = codes * N_FOLDS + fold
        mass, total = (np.bincount(cell, w, size * N_FOLDS) for w in (weight, weight * y))
        level_mass, level_total = (v.reshape(size, N_FOLDS).sum(axis=1) for v in (mass, total))
        prior = _prior_rows(level_mass, level_total, float(weight @ y**2))
        tables.append(_features(level_mass, level_total, prior))
        others = level_mass[codes] - mass[cell], level_total[codes] - total[cell]
        crossed.append(_features(*others, prior))
        # Within a level, the out-of-fold mean is lower where the fold's targets are high. Trees
        # could learn that leak, so noise of half the mean's standard error hides it.
        error = np.std(y - crossed[-1][:, 0]) / np.sqrt(level_mass[codes] + prior)
        crossed[-1][:, 0] += rng.normal(0, error / 2)
    encoding, width = TargetEncoding(columns, tables), rows.X.shape[1]
    X, categorical = encoding.apply(rows.X), np.pad(rows.categorical, (0, len(columns)))
    for i, column in enumerate(columns):
        X[train, column], X[train, width + i] = crossed[i].T
    categorical[columns] = False
    return encoding, replace(rows, X=X, categorical=categorical)


def _unexplained(
    rows: Rows, train: Ints, y: Floats, encoded: Ints, rng: np.random.Generator
) -> Floats:
    """Take the other columns' linear effects out of ``y``: in a level's mean they are noise."""
    some = sample_of(np.arange(len(train)), _LINEAR_ROWS, rng)
    embedding = Embedding.fit(rows.X[train[some]], rows.categorical)
    others = np.flatnonzero(~np.isin(embedding.source, encoded))
    embedding = embedding.select(others[: min(len(some) // 20, 200)])
    Z = embedding.transform(rows.X[train[some]])
    slopes = ridge_coefficients(Z, y[some] - y[some].mean(), 5)
    return y - Workers().map_rows(lambda i: embedding.transform(rows.X[i]) @ slopes, train)


def _codes(values: Floats, size: int) -> Ints:
    """A level that these rows lack gets the table's empty row, the last but one."""
    return np.where(np.isnan(values), size - 1, np.minimum(values, size - 2)).astype(int)


def _features(mass: Floats, total: Floats, prior: float) -> Floats:
    # An exact count would identify the level, whose out-of-fold mean would then leak the fold's.
    rough_size = np.floor(np.log2(np.maximum(mass, 0) + 1.5))
    return np.column_stack([total / (mass + prior), rough_size]).astype(np.float32)


def _prior_rows(mass: Floats, total: Floats, squares: float) -> float:
    """Return the variance within levels over that between them, by the method of moments."""
    mass, total = mass[mass > 1e-6], total[mass > 1e-6]
    explained, n = (total**2 / mass).sum(), mass.sum()
    within = max(squares - explained, 0) / max(n - len(mass), 1)
    between = (explained - (len(mass) - 1) * within) / max(n - mass @ mass / n, 1)
    return float(np.clip(within / max(between, 1e-12), 0.05, 100))
