"""Figures of merit of a step response."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..engine.errors import DiagramError
from ..engine.result import Result


class StepInfo(NamedTuple):
    """Times are in seconds from the step, and NaN for what never happens."""

    rise_time: float
    settling_time: float
    overshoot: float
    """In percent of the step."""
    undershoot: float
    peak: float
    """The largest distance from the initial value."""
    peak_time: float
    final: float


def step_info(
    time: Any,
    signal: Any,
    *,
    start: float = 0,
    initial: float | None = None,
    final: float | None = None,
    settling: float = 0.02,
    rise: tuple[float, float] = (0.1, 0.9),
) -> StepInfo:
    """MATLAB's `stepinfo`, of times and values, or of a result and a signal's name.

    The step comes at `start`, and goes from `initial` to `final`: by default from the value before
    it, or else the first, to the last.
    """
    if isinstance(time, Result):
        time, signal = time.time, time[signal]
    time, y = np.asarray(time, dtype=float), np.asarray(signal, dtype=float)
    if y.ndim != 1 or time.shape != y.shape or not np.all(np.diff(time) > 0):
        raise DiagramError("step_info needs times that rise, and then a number for each")
    if initial is None and len(y):
        initial = float(y[max(int(np.searchsorted(time, start)) - 1, 0)])
    time, y = time[time >= start] - start, y[time >= start]
    if initial is None or len(y) < 2 or not np.isfinite(y).all():
        raise DiagramError("step_info needs two or more finite values after `start`")
    final = float(y[-1] if final is None else final)
    if final == initial:
        raise DiagramError(
            f"the signal ends where it began, at {final:g}. Give `initial` or `final`"
        )
    share = (y - initial) / (final - initial)

    def between(before: int, level: float) -> float:
        part = (level - share[before]) / (share[before + 1] - share[before])
        return float(time[before] + part * (time[before + 1] - time[before]))

    def reaches(level: float) -> float:
        first = int(np.argmax(share >= level))
        return math.nan if share[first] < level else between(first - 1, level) if first else time[0]

    outside = np.flatnonzero(abs(share - 1) > settling)
    settled = 0.0 if not outside.size else math.nan
    if outside.size and outside[-1] < len(y) - 1:
        settled = between(outside[-1], 1 + math.copysign(settling, share[outside[-1]] - 1))
    peak = int(np.argmax(abs(share)))
    over, under = max(float(share.max()) - 1, 0), max(0.0, -float(share.min()))
    rise_time = float(reaches(rise[1]) - reaches(rise[0]))
    return StepInfo(
        rise_time,
        settled,
        100 * over,
        100 * under,
        float(abs(y[peak] - initial)),
        float(time[peak]),
        final,
    )
