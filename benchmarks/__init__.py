"""Benchmarks against peers and baselines. They are not part of the package."""
