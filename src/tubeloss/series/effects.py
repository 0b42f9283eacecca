"""Linear effects of known-future features, taken out before a series is forecast.

Otherwise last week's promotion would pass for a higher level.
"""

from dataclasses import dataclass, replace

import numpy as np

from tubeloss.learners.embedding import Embedding
from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.series.panel import Panel
from tubeloss.storage.records import stored

# The shared effects count for this many of a series' own rows.
_SHARED_ROWS = 3.0


@stored("effects")
@dataclass(frozen=True)
class Effects:
    """``slopes`` has a row a series; ``shared`` is in units of a series' typical change."""

    embedding: Embedding
    lags: list[int]
    shared: Floats
    slopes: Floats

    @classmethod
    def fit(cls, panel: Panel, categorical: Mask, seasons: list[int]) -> "Effects":
        sample = panel.covariates[panel.observed[:: 1 + len(panel.observed) // 20_000]]
        embedding = Embedding.fit(sample, categorical, is_linear=True)
        d = len(embedding.role)
        # Effects are measured on changes, of the kind that leaves the least unexplained.
        fits = []
        for lags in [[1], *([[seasons[0]], [1, seasons[0]]] if seasons else [])]:
            empty = cls(embedding, lags, np.zeros(d), np.empty((0, d)))
            moments = [
                empty._moments(panel, i) for i in range(0, len(panel), 1 + len(panel) // 500)
            ]
            gram, aligned = (sum(moment[i] for moment in moments) for i in range(2))
            shared = np.linalg.solve(gram + 0.1 * np.eye(d), aligned)
            rows = sum(moment[3] for moment in moments)
            unexplained = max(float(1 - shared @ aligned / max(rows, 1)), 1e-9)
            sizes = [np.log(moment[2]) for moment in moments if moment[3] > 2 * d]
            cost = np.mean(sizes) + np.log(unexplained) / 2 if sizes else np.inf
            fits.append((cost, replace(empty, shared=shared)))
        return min(fits, key=lambda fit: fit[0])[1].covering(panel)

    def covering(self, panel: Panel) -> "Effects":
        """Add slopes for the series that have none yet."""
        prior = _SHARED_ROWS * np.eye(len(self.shared))
        slopes = [
            unit * np.linalg.solve(gram + prior, aligned + prior @ self.shared)
            for series in range(len(self.slopes), len(panel))
            for gram, aligned, unit, _ in [self._moments(panel, series)]
        ]
        return replace(self, slopes=np.vstack([self.slopes, *slopes]))

    def of(self, covariates: Floats, series: Ints) -> Floats:
        result = np.empty(len(series))
        for rows in (slice(start, start + 50_000) for start in range(0, len(series), 50_000)):
            Z = self.embedding.transform(covariates[rows])
            result[rows] = np.einsum("ij,ij->i", Z, self.slopes[series[rows]])
        return result

    def _moments(self, panel: Panel, series: int) -> tuple[Floats, Floats, float, int]:
        rows = slice(*panel.edges[series : series + 2])
        changes = np.column_stack([panel.y[rows], self.embedding.transform(panel.covariates[rows])])
        for lag in self.lags:
            changes = changes[lag:] - changes[: max(len(changes) - lag, 0)]
        changes = changes[~np.isnan(changes[:, 0])]
        if len(changes):
            changes = changes - changes.mean(axis=0)
        y, Z = changes[:, 0], changes[:, 1:]
        unit = float(np.sqrt(y @ y / max(len(y), 1))) + 1e-300
        return Z.T @ Z, Z.T @ y / unit, unit, len(y)
