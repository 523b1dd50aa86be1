"""Finds where the NaN arose in the first runs of a sweep that failed by one."""

from __future__ import annotations

import dataclasses

import numpy as np

from ..engine.runtime.lanes import Lanes
from .ensemble import Ensemble
from .runs import Runs
from .workers import Cause

MOST_RUNS = 8
"""They are run again, and this many go side by side."""
_SLICE_TICKS = 1000


def name_origins(results: Runs, parts: list[tuple[np.ndarray, Ensemble]]) -> None:
    """`parts` are the runs of each ensemble."""
    left = MOST_RUNS
    for runs, ensemble in parts:
        failed = results.failed_by_nan(runs)[:left]
        # A function that the blocks call may have effects, so it must not run twice.
        if failed.size and not ensemble.executable.program.calls:
            _run_again(results, failed, ensemble)
            left -= failed.size


def _run_again(results: Runs, runs: np.ndarray, ensemble: Ensemble) -> None:
    settings, cases = ensemble.settings, results.cases[runs]
    ends = [round(end / settings.step) for end in results.end_time[runs].tolist()]
    lanes, before = ensemble.lanes(cases), {}
    for lane in np.argsort(ends).tolist():
        _advance(lanes, max(ends[lane] - 1, 0))
        before[lane] = lanes.tick, lanes.dump(lane)
    until = min(max(ends) + 1, settings.last_tick)
    lanes.advance(until, last=until == settings.last_tick)
    faults, which, ticks = lanes.endings()
    for lane, run in enumerate(runs.tolist()):
        # A GPU rounds otherwise, so its failure may not come again.
        if which[lane] >= 0 and ticks[lane] == ends[lane]:
            fault = dataclasses.replace(faults[which[lane]], tick=ends[lane])
            found = ensemble.with_origin(fault, cases[[lane]], *before[lane])
            results.set_cause(run, Cause.of(found))


def _advance(lanes: Lanes, until: int) -> None:
    """In slices, which give Ctrl-C its turn."""
    while lanes.tick < until:
        lanes.advance(min(until, lanes.tick + _SLICE_TICKS), last=False)
