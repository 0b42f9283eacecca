"""Pieces that estimators compose. Each has one job and can be stored in a model file."""
