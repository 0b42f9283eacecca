"""Intervals beside the true values, and a verdict on their coverage."""

from tubeloss.evaluation.columns import parts_of
from tubeloss.evaluation.dependence import coverage_range
from tubeloss.evaluation.result import CURVE_LEVELS, Evaluation

__all__ = ["CURVE_LEVELS", "Evaluation", "coverage_range", "parts_of"]
