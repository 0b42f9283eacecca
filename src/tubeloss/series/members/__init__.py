"""The forecasters whose forecasts are combined."""
