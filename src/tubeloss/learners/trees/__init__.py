"""Gradient-boosted trees. Only `library` imports LightGBM."""

from tubeloss.learners.trees.boosting import boost
from tubeloss.learners.trees.forest import Forest
from tubeloss.learners.trees.library import Job

__all__ = ["Forest", "Job", "boost"]
