"""Numerical methods in plain NumPy, each written once for every back end."""
