"""The scikit-learn estimators: parts composed with a learner."""
