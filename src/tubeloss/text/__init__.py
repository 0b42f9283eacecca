"""Text pairs: embedding, pair features, and their learner."""
