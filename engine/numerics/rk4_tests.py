"""Whether one RK4 step will do for a tick. k1 to k4 are a value at the step's four stages.

Each `fails_` function gives a mask, and the tick is doubted if any element of any mask holds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .accuracy import Accuracy, larger, smaller

LONGEST_TURN = np.pi / 4 * (1 + 1e-9)
"""No step turns the angle of a sine further, for it could miss whole periods."""
LARGEST_DRIFT = 0.1
"""Within this, Newton's method keeps to the root that it starts from (Kantorovich's theorem)."""
PEAK_TICKS = 16
"""The states' scales are brought up to date on one of so many ticks, and on each doubted one."""
_MANY_STATES = 8
_LEAST_CAUTION, _MOST_CAUTION = 4, 1000
"""How many times the true error the first estimate is, at least; and at most, as far as trusted."""


def tested_scale(stored: Any, end: Any, states: int) -> Any:
    """The size at the step's end counts too, unless the states are so many that it takes time."""
    return larger(abs(end), stored) if states < _MANY_STATES else stored


def fails_error(accuracy: Accuracy, scale: Any, k1: Any, k3: Any, k4: Any) -> Any:
    """The first estimate needs no further slope, but it is often far too large."""
    bound = scale * (_LEAST_CAUTION * accuracy.tolerance / accuracy.tick)
    # After an overflow both sides are infinite.
    return ~(abs(_curvature(k1, k3, k4)) < bound)


def fails_guard(k1: Any, k2: Any, k3: Any, k4: Any) -> Any:
    """A guard must keep clear of 0, or else stay there."""
    low, high = _reach(k1, k3, k4)
    return (low <= 0) & (high >= 0) & (low < high)


def fails_rounding(k1: Any, k2: Any, k3: Any, k4: Any) -> Any:
    """The operand of a `floor` must keep clear of whole numbers, or else stay on one."""
    low, high = _reach(k1, k3, k4)
    return (low <= np.floor(high)) & (low < high)


def fails_phase(k1: Any, k2: Any, k3: Any, k4: Any) -> Any:
    return abs(k3 - k1) + abs(k4 - k3) > LONGEST_TURN


def fails_drift(k1: Any, k2: Any, k3: Any, k4: Any) -> Any:
    return larger(k3, k4) > LARGEST_DRIFT


def fails_check(k1: Any, k2: Any, k3: Any, k4: Any) -> Any:
    """In some stage a jump is due, or a block raises an error, which the solution may not reach."""
    return (k1 + k2) + (k3 + k4) != 0


def closer_error(h: float, x: Any, slope_at: Callable[[Any, float], Any]) -> Any:
    """An estimate of third order, for one more slope: the defect of RK4's dense output at 3/4.

    There that slope also sees how the system depends on time, and for x' = λx the estimate is a
    multiple of (hλ)⁴, which no step makes 0. To keep RK4's own slopes would slow every tick.
    """
    k1 = slope_at(x, 0.0)
    k2 = slope_at(x + (h / 2) * k1, 0.5)
    k3 = slope_at(x + (h / 2) * k2, 0.5)
    k4 = slope_at(x + h * k3, 1.0)
    middle = k2 + k3
    k5 = slope_at(x + (3 / 16 * h) * k1 + (9 / 32 * h) * middle, 0.75)
    defect = k5 + k1 / 8 - 3 / 8 * (middle + k4)
    # The defect passes through 0 where a forcing's third derivative does.
    return h * larger(abs(_curvature(k1, k3, k4)) * (1 / _MOST_CAUTION), 2 / 3 * abs(defect))


def _curvature(k1: Any, k3: Any, k4: Any) -> Any:
    # RK4's own sum has k3 + k3 too, so this costs two additions.
    return (k1 + k4) - (k3 + k3)


def _reach(k1: Any, k3: Any, k4: Any) -> tuple[Any, Any]:
    """Bounds on a value within the step. A parabola passes its samples by half this margin."""
    margin = abs(_curvature(k1, k3, k4)) * 0.25
    return smaller(smaller(k1, k3), k4) - margin, larger(larger(k1, k3), k4) + margin
