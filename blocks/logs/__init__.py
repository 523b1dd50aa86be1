"""Measured data in files."""
