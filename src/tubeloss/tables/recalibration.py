"""The two ways in which labelled rows change a fitted table model."""

from dataclasses import replace
from typing import Any, Self

from tubeloss.calibration.limits import resolve_limits
from tubeloss.data.fingerprint import Fingerprint
from tubeloss.data.groups import as_calibration_groups
from tubeloss.data.inputs import as_target
from tubeloss.tables.fresh import recalibrated_routes
from tubeloss.tables.intervals import TableIntervals
from tubeloss.tables.updating import updated
from tubeloss.threads import start_workers


class TableRecalibration(TableIntervals):
    def conformalize(self, X: Any, y: Any, calibrate_by: Any = None) -> Self:
        """Replace the calibration with a split-conformal one on fresh rows.

        Use it for one large sample of the rows that the model will meet. The model is not trained
        again, and what `update` has learned is forgotten.

        Parameters
        ----------
        X, y
            Rows with their true values, as in `evaluate`. Training rows are refused.
        calibrate_by : column name or named series, optional
            As in `fit`. By default it stays what it was.

        Returns
        -------
        self : estimator
            The model, recalibrated in place.
        """
        fitted, features = self._fitted, self._features(X, with_groups=calibrate_by is None)
        values, _ = as_target(y, len(features.encoded))
        hashes = self._hashes(features, values)
        if fitted.fingerprint.recognises(hashes):
            raise ValueError(
                "These rows include training rows, which would make the intervals too narrow. "
                "Calibrate on rows that the model has never seen."
            )
        by = fitted.calibration_groups.column if fitted.calibration_groups else None
        if calibrate_by is not None:
            by, labels = as_calibration_groups(calibrate_by, self._frame(X), fitted.schema.is_named)
            features = replace(features, calibration_group=labels)
        limits = resolve_limits(self.limits, min(fitted.target.lowest, values.min()))
        with start_workers(self.n_jobs) as workers:
            routes = recalibrated_routes(
                replace(fitted, recent=None), features, values, limits, by, workers
            )
        self.fitted_ = replace(
            fitted,
            limits=limits,
            method="fresh",
            routes=routes,
            fresh_fingerprint=Fingerprint.of(hashes),
            recent=None,
        )
        return self

    def update(self, X: Any, y: Any) -> Self:
        """Adapt the intervals to later rows, once their true values are known.

        Call it with each new batch: a week's rows, a day's, or one. Recent errors are pooled with
        the calibration, and a lasting bias is taken out, of `predict` too. The model is not
        trained again, so it cannot learn that a feature's effect has changed.

        Each batch gets up to a fifth of the calibration's weight, less under 250 rows, and earlier
        batches count for more if they resemble it. If the target moves from batch to batch, misses
        are spread more evenly over both sides.

        Parameters
        ----------
        X, y
            Rows with their true values, as in `evaluate`. Rows that the model has already had
            are refused.

        Returns
        -------
        self : estimator
            The model, updated in place.
        """
        fitted, features = self._fitted, self._features(X)
        if fitted.method == "none":
            raise ValueError(
                "This model has calibration='none', so it has no calibration to update. Call "
                "conformalize on fresh rows first."
            )
        values, _ = as_target(y, len(features))
        if fitted.has_seen(hashes := self._hashes(features, values)):
            raise ValueError(
                "These rows include some that the model was already fitted, calibrated or "
                "updated on. Leave those out, so that it gets each row once."
            )
        # A floor at 0 that an earlier update has dropped must not come back.
        lowest = min(fitted.target.lowest, values.min(), fitted.limits[0])
        with start_workers(self.n_jobs) as workers:
            limits = resolve_limits(self.limits, lowest)
            self.fitted_ = updated(fitted, features, values, hashes, limits, workers)
        return self
