"""The model for rows after the training period, chosen and calibrated on forward folds.

Random folds reward a model for remembering single days, which later rows never share. So this model
sees time only as a smooth effect and in long stretches, or not at all if that did better.
"""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from tubeloss.calibration.forward import Drift, Forward, Period, Remoteness, falls_short
from tubeloss.calibration.quantiles import QuantileCalibrator
from tubeloss.data.columns import DAY
from tubeloss.data.rows import sample_of
from tubeloss.data.sample import Sample
from tubeloss.data.timeline import Timeline, find_clocks, forward_folds
from tubeloss.learners.rough import rough_fit
from tubeloss.learners.time_effect import fit_time_effect
from tubeloss.maths.bands import Bands
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.tables.entities import Entities
from tubeloss.tables.held_out_rows import usual_rows
from tubeloss.tables.routes import Route
from tubeloss.tables.shared_errors import LaterPeriod, error_units
from tubeloss.tables.trainer import Trainer, Trial, is_unshared
from tubeloss.tables.views import View

logger = logging.getLogger(__name__)

_MOST_ROWS, _SCORED_ROWS = 12_000, 4000
# The last stretch is long enough that a few odd days cannot set the future.
_LONG_STRETCHES = 10
# The model's own folds hold out whole stretches of time, as the future will be.
_STRETCHES = 40
# Over less time than this, the day of the year tells the date more than the season.
_SEASONAL_DAYS = 365
# Ignoring time is the riskier choice, and must cut the folds' interval score to this share, and by
# more than chance would on so many rows.
_LEAD, _SCORE_NOISE = 0.97, 1.5
# Nor may it win by a wide interval around a mean whose squared error time would cut to this share.
_ERROR_SHARE = 0.5
# A fold's past must span this share of the range that follows it.
_LEAST_RANGE = 0.1
# Later folds count this much more than the one before. A row counts a third as much when it lies
# this share of the period ahead, since most rows to predict are near.
_RECENCY, _NEAR = 1.3, 0.15
# Time has an effect if chance would show one this rarely, or if the last rows, up to this many, lie
# this many standard errors out.
_CHANCE, _LAST_ROWS, _ODD = 0.003, 50, 3.3


class Fold(NamedTuple):
    past: Sample
    later: Ints
    view: View


class ForwardTest(NamedTuple):
    """The folds' later rows, and how their models did.

    ``scored`` is drawn from them by their weight, and ``bands`` are its, widened by the drift.
    ``deviates`` are its targets' in the distributions of those bands. ``periods`` are the folds'.
    """

    is_covered: Mask
    scored: Sample
    bands: Bands
    deviates: Floats
    periods: list[LaterPeriod]
    drift: Drift
    score: float

    @property
    def error(self) -> float:
        """The mean's squared error."""
        return float(np.mean((self.scored.y - self.bands.mean) ** 2))


@dataclass(frozen=True)
class LaterRows:
    """``quick`` fits the forward folds, and ``trainer`` the final model."""

    trainer: Trainer
    quick: Trainer
    timeline: Timeline
    entities: Entities | None

    def fit(self, sample: Sample, fewest: int) -> tuple[Forward | None, list[Route]]:
        logger.info("Checking forward in time")
        times, rng = self.timeline.times, self.quick.rng
        sample = sample.take(np.flatnonzero(~np.isnan(times(sample.rows.X))))
        some = sample.take(sample_of(np.arange(len(sample.y)), _MOST_ROWS, rng))
        splits = [
            (early, late)
            for early, late in forward_folds(times(some.rows.X), some.fold_groups, fewest)
            if _has_same_scale(some.y[early], some.y[late])
        ]
        if not splits:
            return None, []
        varies = _varies_with_time(some, self.timeline, rng)
        # Where time shows no effect, the latest folds are enough to confirm that.
        splits = splits if varies else splits[-2:]
        folds = [
            Fold(past, late, self._view(past))
            for early, late in splits
            for past in [some.take(early)]
        ]
        use_of_time, best = View.ignoring_time, self._forward_test(some, folds, View.ignoring_time)
        drifts = varies or falls_short(
            best.is_covered, self.trainer.settings.level, len(splits[0][0])
        )
        if drifts and sample.given is None:  # A user's own model reads the dates as it likes.
            for candidate in (View.with_trend, View.at_latest_level):
                other = self._forward_test(some, folds, candidate)
                lead = min(_LEAD, 1 - _SCORE_NOISE / np.sqrt(len(other.scored.y)))
                if lead * other.score < best.score or other.error < _ERROR_SHARE * best.error:
                    use_of_time, best = candidate, other
                    break
        (column, _, calendar), covered = self.timeline, best.is_covered
        forward = Forward(
            column.name, "", np.inf, len(covered), float(covered.mean()), drifts, calendar
        )
        if not drifts:
            return forward, []
        logger.info("Fitting the model for later rows")
        view = use_of_time(self._view(sample))
        return forward, [
            self._route(sample, view, best, new) for new in [False, True][: 1 + bool(self.entities)]
        ]

    def _forward_test(
        self, sample: Sample, folds: list[Fold], use_of_time: Callable[[View], View]
    ) -> ForwardTest:
        (level, _, _), limits, period = self.quick.settings, self.quick.limits, self._period(sample)
        # The folds test the kind of entity, known or new, that is the more common later on.
        is_new = [self._is_new(sample.take(fold.later), fold.past) for fold in folds]
        on_new, results = bool(np.concatenate(is_new).mean() > 0.5), []
        for i, (past, late, view) in enumerate(folds):
            later, view = sample.take(late), use_of_time(view)
            trial = self._trial(self.quick, past, view, on_new)
            predictor = trial.predictor
            novelty = self.quick.novelty(later, predictor.view, past, is_cross=False)
            kept = usual_rows(novelty.any(axis=1) | (is_new[i] != on_new))
            features = later.features.take(kept)
            bands = predictor.bands_despite(
                novelty[kept], features, sample.schema, self.quick.workers
            )
            days, doubt = view.remoteness(features.encoded, bands)
            weight = _RECENCY**i * np.exp(-np.minimum(days / period.days / _NEAR, 5))
            results.append((trial, bands, late[kept], days, doubt, weight))
        _, by_fold, *columns = zip(*results, strict=True)
        bands, (index, days, doubt, weight) = (
            Bands.joined(list(by_fold)),
            map(np.concatenate, columns),
        )
        lower, upper = np.clip(bands.at_level(level), *limits)
        is_covered = (lower <= sample.y[index]) & (sample.y[index] <= upper)
        count = min(_SCORED_ROWS, int(weight.sum() ** 2 / (weight @ weight)))
        drawn = np.searchsorted(np.cumsum(weight), (np.arange(count) + 0.5) / count * weight.sum())
        scored, bands, remoteness = (
            sample.repeated(index[drawn]),
            bands.take(drawn),
            Remoteness(days[drawn], doubt[drawn]),
        )
        drift, score = Drift.fit(period, scored.y, bands, remoteness, level, limits)
        deviates, periods = [], []
        for trial, own, rows, *fold_remoteness, _ in results:
            wider, y = drift.applied(own, Remoteness(*fold_remoteness)), sample.y[rows]
            calibrator = QuantileCalibrator(np.empty(0), trial.values.allowing(y, limits))
            distributions = trial.predictor.distributions(sample.rows.X[rows], wider)
            deviates.append(calibrator.score(y, distributions))
            periods.append(LaterPeriod(sample.rows.X[rows], y - wider.mean, error_units(wider)))
        return ForwardTest(
            is_covered,
            scored,
            drift.applied(bands, remoteness),
            np.concatenate(deviates)[drawn],
            periods,
            drift,
            score,
        )

    def _route(self, sample: Sample, view: View, test: ForwardTest, for_new: bool) -> Route:
        trial, level = self._trial(self.trainer, sample, view, for_new), self.trainer.settings.level
        route = self.trainer.route(
            trial._replace(predictor=replace(trial.predictor, drift=test.drift))
        )
        scores = np.array([route.calibrators[0].score(test.scored.y, test.bands), test.deviates])
        scores /= route.group_ratios(test.scored.calibration_group, level)
        assert route.shared_errors
        return replace(
            route,
            shared_errors=route.shared_errors.with_periods(test.periods),
            for_new_entities=for_new,
            for_later_rows=True,
            harder=np.sort(scores),
        )

    def _trial(self, trainer: Trainer, sample: Sample, view: View, for_new: bool) -> Trial:
        times = self.timeline.times(sample.rows.X)
        groups: Ints = np.searchsorted(_ends(times, _STRETCHES), times)
        if groups.max() < _LONG_STRETCHES:
            groups = sample.fold_groups
        if self.entities and for_new:
            groups = self.entities.groups(sample)
            view = replace(view, hidden=np.r_[view.hidden, self.entities.hidden])
        return trainer.trial(replace(sample, fold_groups=groups), view)

    def _view(self, sample: Sample) -> View:
        period, X = self._period(sample), sample.rows.X
        clocks, seasons = find_clocks(sample.schema, X, self.timeline)
        timeless = View(np.r_[clocks, seasons])
        effect = fit_time_effect(
            timeless.of_sample(sample).rows, sample.y, period.days_after(X), self.quick.rng
        )
        hidden = timeless.hidden if period.days < _SEASONAL_DAYS else clocks
        return View(hidden, period, effect, False, _ends(period.times(X), _LONG_STRETCHES))

    def _period(self, sample: Sample) -> Period:
        (column, place, calendar), times = self.timeline, self.timeline.times(sample.rows.X)
        return Period(place, float(times.min()), float(times.max()), column.spread / DAY, calendar)

    def _is_new(self, later: Sample, past: Sample) -> Mask:
        return (
            is_unshared(later, past, self.entities.keys, False)
            if self.entities
            else np.zeros(len(later.y), bool)
        )


def _has_same_scale(early: Floats, late: Floats) -> bool:
    """A model of the zeros before a launch errs by any number of its widths, and tells nothing."""
    return bool(
        np.ptp(early) > _LEAST_RANGE * np.ptp(np.quantile(np.r_[early, late], [0.05, 0.95]))
    )


def _ends(times: Floats, count: int) -> Floats:
    """Return the ends of all but the last of up to ``count`` periods, with as many rows in each."""
    ends = np.unique(np.quantile(times, np.arange(1, count) / count, method="lower"))
    return ends[ends < times.max()]


def _varies_with_time(sample: Sample, timeline: Timeline, rng: np.random.Generator) -> bool:
    """Say whether the errors of a model without dates, or their sizes, differ between stretches."""
    times = timeline.times(sample.rows.X)
    ranks = scipy.stats.rankdata(sample.y) / len(sample.y)
    view = View(np.r_[*find_clocks(sample.schema, sample.rows.X, timeline)])
    errors = ranks - rough_fit(view.of_sample(sample).rows, ranks[:, None], rng)[:, 0]
    with warnings.catch_warnings(action="ignore"):  # Constant errors give NaN, which means no.
        chances = [
            scipy.stats.f_oneway(*(values[stretch == i] for i in np.unique(stretch))).pvalue
            for count in (4, min(_STRETCHES, len(times) // 10))
            for stretch in [np.searchsorted(_ends(times, count), times)]
            for values in (errors, np.abs(errors))
            if stretch.any()
        ]
    # The main model would carry even a few odd last rows into the future.
    latest = errors[np.argsort(-times, kind="stable")][:_LAST_ROWS]
    oddness = np.abs(np.cumsum(latest) / np.sqrt(1 + np.arange(len(latest))))[2:].max()
    return bool(np.any(np.array(chances) < _CHANCE) or oddness > _ODD * errors.std())
