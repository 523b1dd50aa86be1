"""Fitting and training: models from data, and controllers from experience."""

from .koopman import fit_koopman

__all__ = ["fit_koopman"]
