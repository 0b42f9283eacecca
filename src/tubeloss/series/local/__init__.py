"""Forecasters that see one window of one series, and nothing else."""
