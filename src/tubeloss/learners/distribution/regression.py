"""A regression for a mean, a chance or a size: an additive model, and then trees on the rest.

Unlike the centre's members it is not robust, because a mean must count the large values.
"""

from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np
import scipy
from scipy.special import expit

from tubeloss.data.folds import Folds
from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.additive import Additive, additive_basis
from tubeloss.learners.crossfit import PointPredictor, is_progress
from tubeloss.learners.objectives import Gradient, Objective
from tubeloss.learners.ridge import best_penalty
from tubeloss.learners.target_encoding import TargetEncoding, fit_target_encoding
from tubeloss.maths.checks import Floats, Ints
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

Link = Literal["identity", "logit", "log"]

_FEWEST_FOLDS, _ADDITIVE_FOLDS = 4, 10
_MOST_CELLS = 3_000_000


class TreeBooster(Protocol):
    """Boosts an objective on rows and folds, and gives a model and its out-of-fold output."""

    def __call__(
        self, rows: Rows, objective: Objective, folds: Folds, /
    ) -> tuple[PointPredictor, Floats]: ...


@dataclass
class Deviance:
    """Squared error, log loss or gamma deviance, of ``offset`` plus an output."""

    link: Link
    y: Floats
    weight: Floats
    offset: Floats
    outputs: int = 1

    def gradient_on(self, index: Ints) -> Gradient:
        y, weight, offset = (part[index, None] for part in (self.y, self.weight, self.offset))

        def gradient(output: Floats) -> tuple[Floats, Floats]:
            mean = _inverse(self.link, offset + output)
            slope = 1 - y / mean if self.link == "log" else mean - y
            curvature = mean * (1 - mean) + 1e-3 if self.link == "logit" else 1
            return weight * slope, weight * curvature

        return gradient

    def losses(self, output: Floats, index: Ints) -> Floats:
        y, linear = self.y[index], self.offset[index] + output[:, 0]
        if self.link == "identity":
            return self.weight[index] * (linear - y) ** 2 / 2
        if self.link == "logit":
            return self.weight[index] * (np.logaddexp(0, linear) - y * linear)
        return self.weight[index] * (linear + y / _inverse("log", linear))


@stored("regression")
@dataclass(frozen=True)
class Regression:
    """A part that gained nothing out of fold is None."""

    link: Link
    intercept: float
    encoding: TargetEncoding | None
    additive: Additive | None
    forest: PointPredictor | None

    def predict(self, X: Floats) -> Floats:
        return _inverse(self.link, Workers().map_rows(self._linear, X))

    def _linear(self, X: Floats) -> Floats:
        parts = [part for part in (self.additive, self.forest) if part]
        X = self.encoding.apply(X) if self.encoding and parts else X
        return sum((part.predict(X)[:, 0] for part in parts), np.full(len(X), self.intercept))


def fit_regression(
    link: Link,
    rows: Rows,
    fold_groups: Ints,
    trees: TreeBooster | None,
    evidence: float,
    rng: np.random.Generator,
) -> tuple[Regression, Floats]:
    """Return the regression and its out-of-fold predictions.

    The additive part stays if it gains ``evidence`` standard errors over a constant.
    """
    mean, everything = float(np.average(rows.y, weights=rows.weight)), np.arange(len(rows))
    intercept = mean if link == "identity" else float(np.log(mean / (1 - mean * (link == "logit"))))
    loss = Deviance(link, rows.y, rows.weight, np.full(len(rows), intercept))
    folds = Folds.at_random(fold_groups, rng)
    if np.ptp(rows.y) == 0 or len(folds.splits(_FEWEST_FOLDS)) < _FEWEST_FOLDS:
        return Regression(link, intercept, None, None, None), _inverse(link, loss.offset)
    encoding, rows = fit_target_encoding(rows, folds, fold_groups, rng)
    additive, output = _fit_additive(loss, rows, folds, rng)
    before, after = (loss.losses(each, everything) for each in (0 * output, output))
    is_kept = is_progress(before, after, evidence)
    loss.offset += output[:, 0] * is_kept
    # If the additive model finds no error in a mean, the trees are skipped, which saves most fits
    # time.
    needs_trees = is_kept or link != "identity"
    forest, output = trees(rows, loss, folds) if trees and needs_trees else (None, 0 * output)
    model = Regression(
        link, intercept, encoding, additive if is_kept else None, forest if output.any() else None
    )
    return model, _inverse(link, loss.offset + output[:, 0])


def _fit_additive(
    loss: Deviance, rows: Rows, folds: Folds, rng: np.random.Generator
) -> tuple[Additive, Floats]:
    index = sample_of(np.arange(len(rows)), 50_000, rng)
    basis = additive_basis(rows, index, rng)
    index = sample_of(index, _MOST_CELLS // len(basis.coefficients), rng)
    design, gradient = basis.features(rows.X[index]), loss.gradient_on(index)
    slope, curvature = gradient(np.zeros((len(index), 1)))
    ridge = best_penalty(design, -(slope / curvature)[:, 0], curvature[:, 0])[0]
    penalty, beta = np.r_[1e-3, np.full(design.shape[1] - 1, ridge)], basis.coefficients
    if loss.link != "identity":
        # In these coordinates the curvature starts as the identity, so few steps are needed.
        root = np.linalg.cholesky((design * curvature).T @ design + np.diag(penalty))

        def cost(point: Floats) -> tuple[float, Floats]:
            beta = scipy.linalg.solve_triangular(root.T, point)
            output = design @ beta[:, None]
            total = loss.losses(output, index).sum() + penalty @ beta**2 / 2
            return total, scipy.linalg.solve_triangular(
                root, gradient(output)[0][:, 0] @ design + penalty * beta, lower=True
            )

        beta = scipy.linalg.solve_triangular(
            root.T, scipy.optimize.minimize(cost, beta, jac=True, method="L-BFGS-B", tol=1e-6).x
        )
    # One Newton step without each fold comes very near to a refit.
    slope, curvature = gradient(design @ beta[:, None])
    is_held, by_fold = folds.masks(_ADDITIVE_FOLDS), []
    parts = [(design[held] * curvature[held]).T @ design[held] for held in is_held[index].T]
    system = sum(parts) + np.diag(penalty + 1e-9)
    for held, part in zip(is_held[index].T, parts, strict=True):
        training_slope = slope[:, 0] * ~held @ design + penalty * beta
        factor = scipy.linalg.cho_factor(system - part)
        by_fold.append(beta - scipy.linalg.cho_solve(factor, training_slope))
    coefficients = np.column_stack(by_fold)
    output = Workers().map_rows(lambda X: basis.features(X) @ coefficients, rows.X)[is_held]
    return replace(basis, coefficients=coefficients.mean(axis=1)), output[:, None]


def _inverse(link: Link, linear: Floats) -> Floats:
    if link == "identity":
        return linear
    return expit(linear) if link == "logit" else np.exp(np.clip(linear, -40, 40))
