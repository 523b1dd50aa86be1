"""Figures of merit of a step response."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..engine import TOLERANCE, DiagramError, Result

_MOST_CROSSINGS = 9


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
    it to the last. Without one before it, a first value that may already hold a jump is refused.
    """
    can_jump = True
    if isinstance(time, Result):
        result, name = time, signal
        time, signal = result.time, result[name]
        can_jump = result.columns.descriptions[result.columns.resolve(name).port].follows_source
    time, y = np.asarray(time, dtype=float), np.asarray(signal, dtype=float)
    if y.ndim != 1 or time.shape != y.shape or not np.all(np.diff(time) > 0):
        raise DiagramError("step_info needs times that rise, and then a number for each")
    first = int(np.searchsorted(time, start - TOLERANCE * abs(start)))
    before, time, y = y[:first], np.maximum(time[first:] - start, 0), y[first:]
    if len(y) < 2 or not np.isfinite(y).all():
        raise DiagramError("step_info needs two or more finite values after `start`")
    final = float(y[-1] if final is None else final)
    if initial is None and not first and can_jump and _may_have_jumped(y):
        raise DiagramError(
            f"the signal is at {y[0]:g} and moving from its first sample, so it may have jumped "
            f"there. Give `initial`: {y[0]:g} if it stood there before the step, else 0"
        )
    if initial is None:
        initial = float(before[-1] if first else y[0])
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

    inside = abs(share - 1) <= settling
    crossings = [
        between(k, 1 + math.copysign(settling, share[k + inside[k]] - 1))
        for k in np.flatnonzero(np.diff(inside))[-_MOST_CROSSINGS:]
    ]
    settled = crossings[-1] if crossings else 0.0
    if not inside[-1] or not _stays(time, share - 1, settled, crossings, settling):
        settled = math.nan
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


def _may_have_jumped(y: np.ndarray) -> bool:
    """Whether y[0] may be where a signal that stood at 0 has jumped to."""
    span = np.ptp(y)
    little = 0.02 * span
    if not little < abs(y[0]) < 10 * span:
        return False
    # From rest, a signal is slower to make its first move than its second.
    first, second = _first_moves(y, 0)
    if first > second:
        return False
    first, second = _first_moves(y, little)
    return first <= 1.5 * second + 1


def _first_moves(y: np.ndarray, distance: float) -> tuple[int, int]:
    """The samples that a signal takes to move by over `distance`, and to do so again, or 0."""
    first = int(np.argmax(abs(y - y[0]) > distance))
    return first, int(np.argmax(abs(y[first:] - y[first]) > distance))


def _stays(
    time: np.ndarray, error: np.ndarray, entry: float, crossings: list[float], band: float
) -> bool:
    """Whether the record shows that an error within the band from `entry` on will stay there."""
    stay = time[-1] - entry
    # An oscillation passes through the band again and again.
    earlier_stays = np.diff(crossings)[::-1][1::2]
    if len(earlier_stays) > 1 and stay < 1.5 * earlier_stays[:2].min():
        return False
    # A drift is followed to its end, as if it went on slowing as it has from third to third.
    times = np.linspace(entry, time[-1], 3 * max(int(np.sum(time >= entry)), 16))
    means = np.interp(times, time, error).reshape(3, -1).mean(axis=1)
    first, second = np.diff(means)
    if first * second <= 0 or abs(first + second) < band / 3:
        return True
    return bool(abs(second) < abs(first) and abs(means[2] + second**2 / (first - second)) <= band)
