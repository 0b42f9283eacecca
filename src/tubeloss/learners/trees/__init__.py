"""Gradient-boosted trees. Only `library` imports LightGBM."""

from tubeloss.learners.trees.boosting import boost
from tubeloss.learners.trees.forest import Forest

__all__ = ["Forest", "boost"]
