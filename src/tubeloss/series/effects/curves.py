"""Future features as regressors: a bent line for each number, and a flag for each label."""

from dataclasses import dataclass

import numpy as np

from tubeloss.maths.checks import Floats, Ints, Mask
from tubeloss.storage.records import stored

_BENDS = [0.05, 0.25, 0.5, 0.75, 0.95]
_MOST_LABELS, _MOST_REGRESSORS = 24, 120
# A curve is followed this many standard deviations beyond the values that it was fitted on.
_FARTHEST = 2.0
_LINE, _BEND, _FLAG = range(3)


@stored("curves")
@dataclass(frozen=True)
class Curves:
    """Positive features are taken in logs, so that a price acts by its ratio to the usual one.

    ``source``, ``kind`` and ``place`` have an entry a regressor, and the others one a feature.
    """

    categorical: Mask
    is_logged: Mask
    spread: Floats
    lowest: Floats
    highest: Floats
    source: Ints
    kind: Ints
    place: Floats

    @classmethod
    def fit(cls, covariates: Floats, series: Ints, categorical: Mask) -> "Curves":
        is_logged = ~categorical & ~(covariates <= 1e-5).any(axis=0)
        nothing, zero = np.empty(0, int), np.zeros(len(categorical))
        plain = cls(categorical, is_logged, zero, zero, zero, nothing, nothing, np.empty(0))
        values = (
            plain._logged(covariates) - plain.centres(covariates, series, series.max() + 1)[series]
        )
        entries, spread, lowest, highest = [], zero + 1, zero.copy(), zero.copy()
        for i, column in enumerate(values.T):
            column = column[~np.isnan(column)]
            if len(column) == 0 or np.ptp(column) < 1e-6 * np.abs(column).max() + 1e-30:
                continue
            if categorical[i]:  # Codes are in order of frequency, and the commonest needs no flag.
                entries += [(i, _FLAG, code) for code in np.unique(column)[1:_MOST_LABELS]]
                continue
            spread[i] = column.std()
            lowest[i], highest[i] = column.min() / spread[i], column.max() / spread[i]
            entries.append((i, _LINE, 0.0))
            if len(np.unique(covariates[:, i])) > len(_BENDS):
                bends = np.unique((np.quantile(column, _BENDS) / spread[i]).round(1))
                entries += [(i, _BEND, bend) for bend in bends]
        if len(entries) > _MOST_REGRESSORS:  # The trees still see every feature and its curve.
            lines = [entry for entry in entries if entry[1] != _BEND]
            entries = sorted(lines, key=lambda entry: entry[2])[:_MOST_REGRESSORS]
        source, kind, place = np.reshape(entries, (-1, 3)).T
        ends = lowest - _FARTHEST, highest + _FARTHEST
        return cls(
            categorical, is_logged, spread, *ends, source.astype(int), kind.astype(int), place
        )

    @property
    def groups(self) -> Ints:
        """Regressors of one group are expected to have slopes of about one size."""
        return self.source * 3 + self.kind

    def centres(self, covariates: Floats, series: Ints, count: int) -> Floats:
        """Return each series' usual value of each number."""
        logged = self._logged(covariates)
        result = np.zeros((count, len(self.categorical)))
        for i in np.flatnonzero(~self.categorical):
            values = logged[:, i]
            is_known = ~np.isnan(values)
            total, rows = (
                np.bincount(series[is_known], w, count) for w in (values[is_known], None)
            )
            result[:, i] = total / np.maximum(rows, 1)
        return result

    def regressors(self, covariates: Floats, centres: Floats) -> Floats:
        """Turn (series, times, features) into (series, regressors, times)."""
        values = (self._logged(covariates) - centres[:, None]) / self.spread
        values = np.where(self.categorical, values, values.clip(self.lowest, self.highest))
        rows = np.nan_to_num(values.astype(np.float32)).swapaxes(1, 2)[:, self.source]
        kind, place = self.kind[:, None], self.place[:, None].astype(np.float32)
        # Each bend acts outward, so that a rare extreme leaves the middle of the curve alone.
        bends = np.maximum((rows - place) * np.where(place < 0, -1, 1).astype(np.float32), 0)
        return np.where(kind == _LINE, rows, np.where(kind == _BEND, bends, rows == place))

    def _logged(self, covariates: Floats) -> Floats:
        return np.where(self.is_logged, np.log(np.maximum(covariates, 1e-30)), covariates)
