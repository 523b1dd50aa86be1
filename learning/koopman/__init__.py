"""Fitting Koopman models."""

from .report import score_koopman as score_koopman
