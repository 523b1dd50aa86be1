"""Fitting Koopman models."""
