"""How much work each preset puts into a fit. More gave no narrower intervals for its time."""

from typing import NamedTuple


class Effort(NamedTuple):
    """Cases are replayed steps: ``cases_per_point`` of the table, between two limits."""

    fewest_cases: int
    cases_per_point: float
    most_cases: int
    # Of each series, and of all together, the latest points that are learned from.
    longest: int
    most_points: int
    folds: int
    # Operations for one round of learning the effects' prior.
    prior_work: float
    # On longer series, each one's own season is nearly as good as a shared one.
    longest_for_shared_season: int
    # Whether all series are replayed from the same dates, which shows how they err together.
    shares_dates: bool = False

    def cases(self, n_points: int) -> int:
        return int(min(max(self.cases_per_point * n_points, self.fewest_cases), self.most_cases))


# No more of a series is read before an origin: a little over two years of hours.
LONGEST_HISTORY = 18_000
EFFORTS = {
    "default": Effort(60_000, 3, 1_000_000, LONGEST_HISTORY, 500_000, 6, 8e6, LONGEST_HISTORY),
    "fast": Effort(20_000, 0.5, 200_000, 3000, 100_000, 3, 2e6, 400),
}
# For the replay that shows how errors go together. It is made when paths are first asked for.
DEPENDENCE_EFFORT = Effort(100_000, 0.5, 400_000, 9000, 300_000, 4, 2e6, 400, shares_dates=True)
