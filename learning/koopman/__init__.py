"""Fitting Koopman models."""

import sys

from . import report

# Models that 0.1.0 pickled name this module as `koopman_report`.
sys.modules[f"{__name__}_report"] = report
