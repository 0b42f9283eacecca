"""The stages after a learner, put together."""

from dataclasses import dataclass, replace

import numpy as np

from tubeloss.data.outliers import typing_errors
from tubeloss.data.rows import Rows, sample_of
from tubeloss.learners.base import Learned, as_features
from tubeloss.learners.distribution.regression import Regression, TreeBooster, fit_regression
from tubeloss.learners.distribution.tails import Tails
from tubeloss.learners.distribution.two_part import Mixture, TwoPart, find_point_mass, fit_two_part
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.maths.loss import Tube
from tubeloss.metrics import interval_score
from tubeloss.storage.records import stored
from tubeloss.threads import Workers

# A correction of the mean must gain this many standard errors: the learner's is usually right.
_EVIDENCE = 1.5
_MOST_ROWS = 20_000
# Where most rows are one value, the tube stays only if its interval score is this much better.
_TUBE_LEAD = 0.95


@stored("distribution")
@dataclass(frozen=True)
class Distribution:
    """What turns a learner's tube into bands and a mean.

    ``correction`` predicts the mean's error, in spreads. With ``is_mixture`` the two-part model
    gives the intervals; otherwise it is a feature of the tails. With ``reads_tube`` it has the tube
    among its own features.
    """

    tails: Tails
    two_part: TwoPart | None = None
    reads_tube: bool = False
    is_mixture: bool = False
    has_mixture_mean: bool = False
    correction: Regression | None = None

    def bands(self, X: Floats, tube: Tube) -> Bands:
        inputs = _with_tube(X, tube) if self.reads_tube else X
        bands = self.uncorrected(tube, self.two_part.predict(inputs) if self.two_part else None)
        return self.corrected(X, bands)

    def corrected(self, X: Floats, bands: Bands) -> Bands:
        if self.correction is None:
            return bands
        return bands._replace(
            mean=bands.mean + self.correction.predict(_correction_features(X, bands)) * bands.spread
        )

    def uncorrected(self, tube: Tube, mixture: Mixture | None) -> Bands:
        bands = mixture.bands() if mixture and self.is_mixture else self.tails.bands(tube, mixture)
        if mixture:
            mass = np.full(len(mixture.chance), mixture.mass)
            bands = bands._replace(chance=mixture.chance, size=mixture.size, mass=mass)
        return bands._replace(mean=mixture.mean if mixture and self.has_mixture_mean else tube.mean)


@dataclass(frozen=True)
class DistributionLearner:
    """``tails`` has no slopes yet. ``trees`` is None where LightGBM must not be loaded."""

    tails: Tails
    trees: TreeBooster | None
    fits_intervals: bool
    fits_mean: bool

    def fit(
        self, rows: Rows, fold_groups: Ints, learned: Learned, rng: np.random.Generator
    ) -> tuple[Distribution, Bands]:
        """Return the distribution, and the out-of-fold bands of ``learned.rows``."""
        held, tube = rows.take(learned.rows), learned.tube
        is_typo = typing_errors(rows.y, rows.is_outlier)
        is_counted = ~is_typo[learned.rows]
        model, mixture = Distribution(self.tails), None
        if (mass := find_point_mass(rows.y)) is not None:
            model, mixture = self._with_two_part(mass, rows, fold_groups, learned, is_counted, rng)
        if self.fits_intervals and not model.is_mixture:
            model = replace(model, tails=self.tails.fitted(held.y, tube, mixture, is_counted))
        bands = model.uncorrected(tube, mixture)
        # A two-part mean is a mean already, unless the other values lie on both sides.
        is_done = mixture and model.has_mixture_mean and mixture.shape[0] * mixture.shape[-1] > 0
        if not self.fits_mean or is_done:
            return model, bands
        index = sample_of(np.flatnonzero(is_counted), _MOST_ROWS, rng)
        positions, known = learned.rows[index], bands.take(index)
        if learned.generalises and len(held) < len(rows):  # Then training rows can serve too.
            positions = sample_of(np.flatnonzero(~is_typo), _MOST_ROWS, rng)
            known = model.bands(
                rows.X[positions], learned.model.predict(rows.X[positions], Workers())
            )
        correction = self._correction(rows.take(positions), known, fold_groups[positions], rng)
        model = replace(model, correction=correction)
        return model, model.corrected(held.X, bands)

    def _with_two_part(
        self,
        mass: float,
        rows: Rows,
        fold_groups: Ints,
        learned: Learned,
        is_counted: Mask,
        rng: np.random.Generator,
    ) -> tuple[Distribution, Mixture]:
        y, tube = rows.y[learned.rows], learned.tube
        # If few rows have an out-of-fold tube, it is better to learn from all rows without one.
        reads_tube = len(y) > len(rows) / 2 or not self.fits_mean
        if reads_tube:
            held = rows.take(learned.rows)
            two_part, mixture = fit_two_part(
                mass,
                held.with_numbers(_with_tube(held.X, tube)),
                fold_groups[learned.rows],
                self.trees,
                rng,
            )
        else:
            two_part, whole = fit_two_part(mass, rows, fold_groups, self.trees, rng)
            mixture = two_part.mixture(whole.chance[learned.rows], whole.size[learned.rows])
        level, plain = self.tails.level, self.tails.bands(tube, None)
        bounds = np.clip(plain.at_level(level), y.min(), y.max())
        by_tube, by_mixture = (
            interval_score(y[is_counted], lower[is_counted], upper[is_counted], level)
            for lower, upper in (bounds, mixture.bounds(level))
        )
        is_most = np.mean(rows.y == mass) > 0.5
        is_mixture = (
            self.fits_intervals
            and is_most
            and (not by_tube < _TUBE_LEAD * by_mixture or np.ptp(mixture.shape) == 0)
        )
        tube_error, mixture_error = (
            ((y - mean) ** 2)[is_counted].sum() for mean in (tube.mean, mixture.mean)
        )
        has_mean = self.fits_mean and (mixture_error < tube_error / (_TUBE_LEAD if is_most else 1))
        model = Distribution(self.tails, two_part, reads_tube, bool(is_mixture), bool(has_mean))
        return model, mixture

    def _correction(
        self, rows: Rows, bands: Bands, fold_groups: Ints, rng: np.random.Generator
    ) -> Regression:
        """Regress the mean's errors, in spreads. Weighting by spread keeps the total unbiased."""
        weight = rows.weight * bands.spread
        errors = replace(
            rows, y=(rows.y - bands.mean) / bands.spread, weight=weight / weight.mean()
        )
        return fit_regression(
            "identity",
            errors.with_numbers(_correction_features(rows.X, bands)),
            fold_groups,
            self.trees,
            _EVIDENCE,
            rng,
        )[0]


def _with_tube(X: Floats, tube: Tube) -> Floats:
    return np.hstack([as_features([tube.split, tube.mean]), X])


def _correction_features(X: Floats, bands: Bands) -> Floats:
    """Where the bands are skewed, the mean lies toward their long side."""
    skew = (bands.above - bands.below)[:, [0, -1]].T / bands.spread
    columns = [bands.mean, (bands.mean - bands.pivot) / bands.spread, *skew]
    return np.hstack([as_features(columns), X])
