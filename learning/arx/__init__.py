"""Fitting ARX and quasi-ARX models."""
