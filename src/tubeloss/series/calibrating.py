"""From the replay's held-out errors to the calibration of each step, and of young series."""

from dataclasses import replace

import numpy as np

from tubeloss.calibration.steps import StepCalibrator, signed_scores
from tubeloss.maths.checks import Floats
from tubeloss.maths.conformal import conformal_quantile, rows_needed
from tubeloss.series.distribution import Distribution
from tubeloss.series.members.member import Task
from tubeloss.series.options import ForecastOptions
from tubeloss.series.replay import SHORT_POINTS

# The mix is chosen on the errors that then calibrate it. This is what that saves on one forecast.
_FLATTERY = 0.4
# Series with up to this many values are calibrated together, and so on.
_YOUNG_AGES = [2, 5, 11, SHORT_POINTS]


def calibrate_steps(
    task: Task, held_out: Distribution, errors: Floats, options: ForecastOptions
) -> tuple[StepCalibrator, Floats]:
    """Calibrate on the real series. The excerpts tell how much wider young series must be."""
    replay, query, level = task.replay, task.replay.query, options.settings.level
    scores, real = signed_scores(errors, held_out.tube), ~replay.is_excerpt
    scores *= 1 + _FLATTERY / task.worth
    calibrator = StepCalibrator.fit(
        scores[real],
        query.origins[real],
        replay.times[real, 0],
        replay.weight[real],
        options.is_centred,
    )
    if not options.equal_tails:
        calibrator = replace(
            calibrator, share_below=_share_below(calibrator, held_out, scores, options)
        )
    needed = calibrator.stretch_needed(scores, level)
    groups = np.searchsorted(_YOUNG_AGES, query.n_known(query.history.panel.y))
    stretches = np.ones(len(_YOUNG_AGES))
    for group in range(len(stretches)):
        sample = needed[(groups == group)[:, None] & ~real[:, None] & ~np.isnan(needed)]
        if len(sample) >= 2 * rows_needed(level):
            stretches[group] = max(conformal_quantile(np.sort(sample), level), 1)
    return calibrator, np.repeat(stretches, np.diff(_YOUNG_AGES, prepend=0))


def _share_below(
    calibrator: StepCalibrator, held_out: Distribution, scores: Floats, options: ForecastOptions
) -> float:
    """Return the share of misses below a shifted interval: that of the given r, or the shortest."""
    if options.settings.r is not None:
        return float(((scores < -1).sum() + 1) / ((np.abs(scores) > 1).sum() + 2))
    sample = held_out.take(np.arange(0, len(scores), 1 + scores.size // 20_000))
    shares, widths = np.linspace(0.02, 0.98, 25), []
    for share in shares:
        tails = replace(calibrator, share_below=share).tails(options.settings.level)
        lower, upper = (sample.size_at(calibrator.score_at(np.array(each))) for each in tails)
        widths.append(np.nansum(np.log(upper - lower + 1e-300)))
    # On few misses, the shortest interval is short by luck.
    misses = calibrator.independent.max() * (1 - options.settings.level)
    return float(0.5 + (shares[np.argmin(widths)] - 0.5) * misses / (misses + 3))
