"""Steps without a value: a warning, or a refusal where they may well mean 0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tubeloss.series.panel import Panel
from tubeloss.series.warnings import warn

_MANY_GAPS = 0.1


class Gaps(NamedTuple):
    """``first`` names the first gap. ``are_counts`` if all values are whole and above 0."""

    missing: int
    steps: int
    are_counts: bool
    first: str

    @classmethod
    def of(cls, panel: Panel, name: Callable[[int, int], str]) -> "Gaps":
        y, gaps = panel.y, np.flatnonzero(np.isnan(panel.y))
        first = name(panel.series[gaps[0]], panel.ticks(gaps[:1])[0]) if len(gaps) else ""
        return cls(len(gaps), len(y), not ((y <= 0) | (y > np.floor(y))).any(), first)

    @classmethod
    def joined(cls, parts: list["Gaps"]) -> "Gaps":
        missing, steps, are_counts, firsts = zip(*parts, strict=True)
        return cls(sum(missing), sum(steps), all(are_counts), min(filter(None, firsts), default=""))

    def check(self, meaning: str | None) -> None:
        """``meaning`` is the ``missing`` setting."""
        if not self.missing:
            return
        found = f"{self.missing:,} of {self.steps:,} steps have no value, the first in {self.first}"
        if meaning is None and self.are_counts and self.missing > _MANY_GAPS * self.steps:
            raise ValueError(
                f"{found}. The values are counts and none is 0, so those steps may mean 0. "
                "Choose missing='zero' or missing='gap' (--missing)."
            )
        warn(f"{found}. They are treated as gaps.")
