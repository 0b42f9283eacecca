"""Which parts of the calendar a history is long enough to show."""

from dataclasses import replace

import numpy as np

from tubeloss.maths.checks import Floats
from tubeloss.series.clock import Clock
from tubeloss.series.effects.dates import LONGEST_SHARED_SEASON, DateTerms, Span
from tubeloss.series.frequencies import MONTHLY_TICK, YEAR
from tubeloss.series.history import History, mean_of_known
from tubeloss.series.replay import Replay
from tubeloss.series.running import expected

# Until half of a year has come twice, its season cannot be told from chance or a trend.
_YEARS_FOR_SEASON = 1.5
# A year that many series share needs only a few weeks that have come twice.
_YEARS_FOR_SHARED_SEASON = 1.1


def is_year_by_date(clock: Clock, season: int) -> bool:
    """Say whether a season is a year of days or weeks, which drifts against its dates."""
    days = clock.days_per_tick() if clock.is_calendar else np.inf
    return days < MONTHLY_TICK and abs(season * days - YEAR) < 2 * days


def steady_seasons(clock: Clock, seasons: list[int]) -> list[int]:
    return [season for season in seasons if not is_year_by_date(clock, season)]


def anchor_terms(replay: Replay, seasons: list[int]) -> DateTerms:
    """The year's waves and single dates. The anchor finds each series' own seasons itself."""
    history = replay.query.history
    clock, panel = history.clock, history.panel
    if not clock.is_calendar or clock.days_per_tick() > MONTHLY_TICK:
        return DateTerms()
    span = Span(clock, history.holidays, int(panel.first_ticks.min()), int(panel.last_ticks.max()))
    terms = DateTerms(
        day=seasons[0] if seasons and clock.days_per_tick() < 0.2 else 1,
        has_year=bool(np.ptp(span.days) > _YEARS_FOR_SEASON * YEAR),
    )
    return terms.with_dates(span, _mean_surprise(replay, span, steady_seasons(clock, seasons)))


def shared_terms(history: History, anchor: DateTerms, seasons: list[int]) -> DateTerms | None:
    """The seasons as slopes that series can share; None if they are too long for that."""
    season, longest = [*seasons, 1][0], max(seasons, default=1)
    if season > LONGEST_SHARED_SEASON:
        return None
    if is_year_by_date(history.clock, season):
        first, last = history.panel.first_ticks.min(), history.panel.last_ticks.max(keepdims=True)
        is_long = last[0] - first > _YEARS_FOR_SHARED_SEASON * season
        return anchor.with_weeks(history.days(last)[0]) if is_long else anchor
    if longest > season and longest % season == 0 and longest <= 20 * season:
        return replace(anchor, season=season, week=longest, day=season)
    # Without the year's waves, this member errs in other ways than the anchor.
    return replace(anchor, season=season, has_year=False)


def _mean_surprise(replay: Replay, span: Span, seasons: list[int]) -> Floats:
    """How far the series lie above their level and seasons at each tick, or NaN."""
    history = replay.query.history
    panel, total, count = history.panel, np.zeros(len(span.ticks)), np.zeros(len(span.ticks))
    for _, positions, is_inside in panel.blocks(200_000, np.arange(len(panel)) < replay.n_whole):
        sizes = np.where(is_inside, history.sizes[positions], np.nan)
        surprise = sizes - expected(sizes, ~np.isnan(sizes), seasons, 0.05)
        is_known = ~np.isnan(surprise)
        usual = mean_of_known(np.abs(surprise)) + 1e-12
        places = panel.ticks(positions[is_known]) - span.first
        total += np.bincount(places, (surprise / usual)[is_known], len(total))
        count += np.bincount(places, minlength=len(total))
    return np.where(count > 0, total / np.maximum(count, 1), np.nan)
