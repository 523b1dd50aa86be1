"""Finds where the NaN arose in the first runs of a sweep that failed by one."""

from __future__ import annotations

import numpy as np

from ..engine import Ensemble
from .runs import Runs
from .workers import Cause

MOST_RUNS = 8
"""They are run again, and this many go side by side."""


def name_origins(results: Runs, parts: list[tuple[np.ndarray, Ensemble]]) -> None:
    """`parts` are the runs of each ensemble."""
    left = MOST_RUNS
    for runs, ensemble in parts:
        failed = results.failed_by_nan(runs)[:left]
        # A function that the blocks call may have effects, so it must not run twice.
        if failed.size and not ensemble.calls_python:
            ends = [
                round(end / ensemble.settings.step) for end in results.end_time[failed].tolist()
            ]
            for number, fault in ensemble.nan_origins(results.cases[failed], ends).items():
                results.set_cause(failed[number], Cause.of(fault))
            left -= failed.size
