"""Fitting and training: models from data, and controllers from experience."""
