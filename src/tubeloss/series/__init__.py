"""Forecasting: series on a regular grid, their forecasts, and calibration for each step."""
