"""All that a fitted table model offers. It needs no scikit-learn, which is slow to import."""

import os
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from tubeloss.calibration.forward import Forward
from tubeloss.calibration.held_out import HeldOut
from tubeloss.data.sample import Features
from tubeloss.maths.checks import Floats
from tubeloss.storage.models import estimator_of, load_with, restored
from tubeloss.tables.decisions import TableDecisions
from tubeloss.tables.fitted import Summary, held_out_for_new_values
from tubeloss.tables.monitoring import TableMonitoring
from tubeloss.tables.recalibration import TableRecalibration
from tubeloss.threads import Workers, start_workers


class TableModel(TableDecisions, TableMonitoring, TableRecalibration):
    @property
    def r_(self) -> float:
        """The Tube loss's shift that was used: ``r``, or what "auto" chose."""
        return float(self.fitted_.model.r)

    @property
    def delta_(self) -> float:
        """The penalty on width that was used: ``delta``, or what "auto" chose."""
        return self.fitted_.delta

    @property
    def held_out_(self) -> HeldOut | None:
        """The ``rows``, ``coverage`` and ``mean_width`` of `fit`'s own check.

        Each half of the held-out rows is scored with a calibration made on the other half. It is
        None if there were too few rows, and after `conformalize`.
        """
        return self.fitted_.routes[0].held_out

    @property
    def held_out_new_(self) -> dict[str, HeldOut]:
        """The same check as `held_out_` for rows with a value that training never saw, by column.

        It covers the column that identifies customers, patients or the like, if `fit` found one,
        and each category with 30 labels or more.
        """
        with start_workers(self.n_jobs) as workers:
            return held_out_for_new_values(self.fitted_, workers)

    @property
    def forward_(self) -> Forward | None:
        """How models fitted on earlier rows did on later ones; None if that was not checked.

        It has the date ``column``, the last training date ``until``, and the later ``rows`` with
        their ``coverage`` before any widening. If ``is_applied``, the table drifts, and rows
        after ``until`` get a model and a calibration of their own.
        """
        return self.fitted_.forward

    @property
    def pooled_groups_(self) -> list[str]:
        """The groups of ``calibrate_by`` that were too small for a calibration of their own.

        They share one, and have no promise of their own. A group needs 20 calibration rows at
        90%, and 40 at 95%.
        """
        return self.fitted_.calibration_groups.pooled if self.fitted_.calibration_groups else []

    @property
    def summary_(self) -> Summary:
        """What the model was fitted on, and how it is calibrated.

        A named tuple of the ``target``'s name, the number of ``rows``, the ``limits``, the
        ``columns``, the ``needed_columns`` that rows to predict must have, the ``calibration``
        method, its ``calibration_rows``, the ``calibrate_by`` column, its ``groups`` with the
        calibration rows of each, and the ``updated_rows`` that `update` has taken in.
        """
        return self.fitted_.summary()

    @property
    def file_conventions_(self) -> dict[str, Any]:
        """How the training file wrote numbers, dates and blanks, if the command line read it."""
        return self.fitted_.conventions or {}

    @file_conventions_.setter
    def file_conventions_(self, conventions: dict[str, Any]) -> None:
        self.fitted_ = replace(self.fitted_, conventions=conventions)

    @property
    def n_features_in_(self) -> int:
        """The number of columns that `fit` was given."""
        return len(self.fitted_.schema.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns that `fit` was given, if they had names."""
        if not self.fitted_.schema.is_named:
            raise AttributeError("The model was fitted without column names.")
        return np.array(self.fitted_.schema.names, dtype=object)

    def _encoded_width(self) -> int:
        return len(self.fitted_.schema.categorical)

    def _trial_prediction(self) -> Floats:
        fitted, rows = self.fitted_, Features(np.zeros((3, self._encoded_width()), np.float32))
        fitted.summary()
        results = []
        routed = zip(fitted.updated_routes, fitted.by_route(rows.encoded), strict=True)
        for route, (_, predictor, _, _) in routed:
            bands = predictor.bands(rows, Workers())
            medians = predictor.distributions(rows.encoded, bands).value_at(np.zeros(1)).T
            results += [*bands.at_level(0.5), *medians]
            if route.shared_errors:
                group, X = np.arange(len(rows)), rows.encoded
                results += route.shared_errors.of_sums(X, X, np.ones(len(X)), group, len(X))
        return np.array(results)


def open_for_answers(path: str | os.PathLike[str]) -> Any:
    """Open any model as `load` does, but a `TubeRegressor` as its `TableModel` alone."""

    def build(state: dict[str, Any]) -> Any:
        if state["kind"] != "table":
            return estimator_of(state)
        import_module("tubeloss.learners.default")  # Importing a stored class registers it.
        model, params = TableModel(), state["params"]
        model.confidence_level, model.limits = params["confidence_level"], params["limits"]
        model.n_jobs, model.fitted_ = None, restored(state["fitted"], state["format_version"])
        return model

    return load_with(build, path)
